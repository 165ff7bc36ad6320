"""A hand-written loop on the scripted model, with no framework."""

from itertools import count
from typing import Any

from agentguard.demo.script import TOOLS, Script
from agentguard.guard import Guard


def run(guard: Guard, script: Script) -> None:
    tools = {tool.__name__: tool for tool in TOOLS}
    messages: list[Any] = [script.question]
    with guard.run("hand-written loop") as scope:
        for turn in count():
            with scope.model_call(script.model, messages) as model:
                text, calls = script.reply(turn)
                model.record(text=text, tool_calls=calls)
            if not calls:
                return
            messages.append({"role": "assistant", "content": text, "tool_calls": calls})
            for call in calls:
                arguments: Any = call.args
                with scope.tool(call.name, arguments, call_id=call.id) as tool:
                    tool.record(result := tools[call.name](**arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})

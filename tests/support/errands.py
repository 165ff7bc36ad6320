"""Small runs with no framework."""

import random
from contextlib import suppress

from agentguard.engine.trips import CircuitBreakerException

PROSE = "the parcel left our depot on time and will reach its customer after one more stop"


def errand(guard, question="Where is order 7?", result="Sent.", **about):
    """A model call, the tool call that it proposed, and the answer."""
    messages = [{"role": "user", "content": question}]
    call = {"id": "c1", "name": "find", "args": {"order": 7}}
    with guard.run("errand", **about) as run:
        with run.model_call("gpt-4o", messages, provider="openai") as model:
            model.record(
                tool_calls=[call], input_tokens=100, output_tokens=10, cache_read_tokens=40
            )
        with run.tool("find", call["args"], call_id="c1") as tool:
            tool.record(result)
        messages = [
            *messages,
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "content": result, "tool_call_id": "c1"},
        ]
        with run.model_call("gpt-4o", messages, provider="openai") as model:
            model.record(text="It was sent.", input_tokens=200, output_tokens=20)
    return run


def runaway(guard, tool="fetch", name="runaway", **about):
    """Three identical tool calls."""
    with suppress(CircuitBreakerException), guard.run(name, **about) as run:
        for _ in range(3):
            with run.tool(tool, {"to": "maria@example.com"}) as call:
                call.record("no answer from Maria")
    return run


def overspend(guard, **about):
    """One call that may cost about four cents."""
    with suppress(CircuitBreakerException), guard.run("big", **about) as run:
        with run.model_call("gpt-4o", "Hi", max_tokens=4000) as model:
            model.record(text="Hi", input_tokens=10, output_tokens=4000)
    return run


def tool_result(number, size=2048):
    words = random.Random(number).choices(PROSE.split(), k=size // 3)
    return f"Order {number}: {' '.join(words)}"[:size]


def long_run(guard, steps):
    """Each step is a model call and a tool call with a 2 KB result."""
    history = [{"role": "user", "content": tool_result(-1, 200)}]
    with guard.run() as run:
        for n in range(steps):
            call = {"id": f"call_{random.Random(n).randbytes(12).hex()}", "name": "find"}
            calls = [call | {"args": {"order": n}}]
            with run.model_call("gpt-4o", history) as model:
                model.record(tool_calls=calls, input_tokens=500 * n, output_tokens=20)
            with run.tool("find", {"order": n}, call_id=call["id"]) as tool:
                tool.record(tool_result(n))
            history.append({"role": "assistant", "tool_calls": calls})
            history.append({"role": "tool", "content": tool_result(n), "tool_call_id": call["id"]})
    return run

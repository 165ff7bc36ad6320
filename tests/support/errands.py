"""Small runs with no framework."""

from contextlib import suppress

from agentguard.engine.trips import CircuitBreakerException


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
    with suppress(CircuitBreakerException), guard.run("big", **about) as run:  # noqa: SIM117
        with run.model_call("gpt-4o", "Hi", max_tokens=4000) as model:
            model.record(text="Hi", input_tokens=10, output_tokens=4000)
    return run

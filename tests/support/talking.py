"""Hand-written loops on `run.model_call`, whose replies the test chooses."""

from agentguard import CircuitBreakerException, Guard


class Talk:
    def __init__(self, run):
        self.run, self.requests = run, 0

    def ask(self, prompt, reply="", *, calls=None, role=None):
        """`prompt` is a text or a list of messages, and `role` a system prompt."""
        messages = [user(prompt)] if isinstance(prompt, str) else list(prompt)
        system = [{"role": "system", "content": role}] if role else []
        with self.run.model_call("gpt-4o-mini", system + messages) as call:
            self.requests += 1
            call.record(text=reply, tool_calls=calls, input_tokens=10, output_tokens=10)
        return reply

    def work(self, task, steps, tool=lambda: None):
        """An agent that makes a new call at each step but its last."""
        messages = [user(task)]
        for step in range(steps - 1):
            call = {"id": f"call_{self.requests}", "name": "act", "args": {"on": task, "n": step}}
            self.ask(messages, calls=[call])
            with self.run.tool("act", call["args"], call_id=call["id"]):
                tool()
            messages.append({"role": "assistant", "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": f"Did {step}."})
        return self.ask(messages, f"Finished after request {self.requests}.")


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def ending(program, **settings):
    """Run `program(talk)` in one scope. Gives the trip's reason or None, and the requests."""
    try:
        with Guard(payloads=False, **settings).run() as run:
            program(talk := Talk(run))
    except CircuitBreakerException as trip:
        return trip.reason, talk.requests
    return None, talk.requests

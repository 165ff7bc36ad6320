from datetime import timedelta

import pytest

from agentguard import Guard
from agentguard.engine.sinks import Sink


class Listener(Sink):
    def __init__(self):
        self.heard = []

    def text(self, run, span, part, value):
        self.heard.append(value)


def guard_that_keeps_text_for(days):
    guard = Guard()
    guard.policy.text_sink = Listener() if days else None
    guard.policy.text_seconds = timedelta(days=days).total_seconds()
    return guard


@pytest.mark.parametrize("days", [(7, 1), (1, 7), (7, 0), (0, 7)])
def test_under_two_guards_text_goes_only_where_the_stricter_one_allows(days):
    outer, inner = map(guard_that_keeps_text_for, days)
    with outer.run(), inner.run() as run, run.tool("find", "Maria"):
        pass
    for guard, kept in zip((outer, inner), days, strict=True):
        if kept:
            assert guard.policy.text_sink.heard == (["Maria"] if kept == min(days) else [])

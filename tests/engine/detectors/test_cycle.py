import pytest

from agentguard.engine.rules import ToolRule
from tests.support.watching import Did, each, watch


def lap(period):
    return [Did("step", {"n": n}) for n in range(period)]


@pytest.mark.parametrize("period", [2, 3, 6, 7, 13, 20])
def test_the_turn_that_would_end_a_third_lap_is_refused(period):
    reason, requests, verdict = watch([Did("start", {}), *lap(period) * 5])
    assert (reason, requests) == ("cycle", 1 + 3 * period)
    assert verdict.span_ids == tuple(range(2, requests + 1))


def test_a_lap_may_hold_a_call_twice_or_parallel_calls():
    a, b, c = lap(3)
    assert watch([a, a, b] * 5)[:2] == ("cycle", 9)
    assert watch([[a, b], c, [b, a], c, [a, b], c])[:2] == ("cycle", 6)


def test_new_ids_and_numbers_do_not_excuse_a_cycle():
    turns = each(9, lambda n: [Did("create", {}, f"id {n}"), Did("check", {}, f"{n} rows")])
    assert watch(turns)[:2] == ("cycle", 6)


def test_one_new_call_in_each_lap_is_no_cycle():
    turns = each(50, lambda n: [Did("edit", {"line": n}), Did("test", {}, "1 failed", True)])
    assert watch(turns) is None


def test_the_limit_can_be_changed_or_lifted():
    assert watch(lap(2) * 30, max_cycles=2)[:2] == ("cycle", 4)
    assert watch(lap(2) * 30, max_cycles=20)[:2] == ("cycle", 40)
    assert watch(lap(2) * 30, tools={"step": ToolRule(max_cycles=5)})[:2] == ("cycle", 10)
    assert watch(lap(2) * 30, max_cycles=None) is None


@pytest.mark.parametrize(
    "reply",
    [lap(2) * 3, lap(30) * 3, [*lap(9), *lap(2) * 3], [*lap(3), *lap(3)[::-1], *lap(3)]],
    ids=["short", "long", "after other calls", "in any order"],
)
def test_a_reply_that_repeats_a_batch_is_refused_whole(reply):
    assert watch([reply])[:2] == ("cycle", 1)


def test_a_reply_may_look_after_each_new_call():
    assert watch([each(9, lambda n: [Did("click", {"n": n}), Did("look", {})])]) is None

import pytest

from agentguard.engine.rules import LoopLimits, ToolRule
from tests.support.watching import ALL_OFF, Did, Hears, Says, each, watch

POLL_REPEATS = LoopLimits().max_polls
FETCH = Did("fetch", {"url": "secret.example"})
OTHER = Did("fetch", {"url": "other.example"})


@pytest.mark.parametrize("failed", [False, True])
def test_the_third_identical_call_is_refused(failed):
    reason, requests, verdict = watch([FETCH._replace(failed=failed)] * 9)
    assert (reason, requests, verdict.tool, verdict.limit) == ("repeat", 3, "fetch", 3)
    assert verdict.span_ids == (1, 2, 3)
    assert "secret" not in repr(verdict)


def test_identical_calls_count_within_a_turn_and_across_turns():
    assert watch([[FETCH] * 3])[:2] == ("repeat", 1)
    assert watch([OTHER, [OTHER, FETCH], [FETCH, FETCH]]).verdict.span_ids == (2, 3)
    assert watch([FETCH, FETCH, OTHER, FETCH, FETCH]) is None


def test_the_same_parallel_calls_trip_in_any_order():
    third = Did("list", {})
    turns = [[FETCH, OTHER, third], [OTHER, third, FETCH], [third, FETCH, OTHER]]
    assert watch(turns)[:2] == ("repeat", 3)


def test_the_spelling_of_json_makes_no_difference():
    spellings = [{"a": 1, "b": [0.5]}, '{"b":[0.50001],"a":1.0}', ' { "a" : 1, "b" : [ 0.5 ] }']
    assert watch([Did("f", args) for args in spellings])[:2] == ("repeat", 3)


def test_long_ids_in_json_text_stay_apart():
    assert watch([Did("f", f'{{"id": {10**25 + n}}}', n) for n in range(5)]) is None


def test_an_invented_name_is_never_shown_but_tells_calls_apart():
    assert "Ada" not in repr(watch([Did("call Ada", {}, known=False)] * 3))
    assert watch([Did(name, {}, known=False) for name in "abc"]) is None


def test_ignored_arguments_make_no_difference():
    calls = [Did("f", {"q": "x", "id": n, "meta": {"at": n, "by": "me"}}, n) for n in range(3)]
    assert watch(calls, tools={"f": ToolRule(ignore=["id"])}) is None
    assert watch(calls, tools={"f": ToolRule(ignore=["id", "meta.at"])})[:2] == ("repeat", 3)
    assert calls[0].args["meta"] == {"at": 0, "by": "me"}


@pytest.mark.parametrize("limit", [2, 30])
def test_a_raised_or_lowered_limit_is_the_one_that_trips(limit):
    assert watch([FETCH] * 40, max_repeats=limit)[:2] == ("repeat", limit)
    assert watch([FETCH] * 40, tools={"fetch": ToolRule(max_repeats=limit)})[:2] == (
        "repeat",
        limit,
    )


def test_no_other_rule_takes_the_place_of_a_lifted_limit():
    assert watch([FETCH] * 40, max_repeats=None) is None
    assert watch([FETCH._replace(failed=True)] * 40, **ALL_OFF) is None


@pytest.mark.parametrize("failed", [False, True])
@pytest.mark.parametrize(
    "lap",
    [
        lambda poll: [poll],
        lambda poll: [poll, Did("sleep", {"seconds": 5})],
        lambda poll: [[poll, Did("sleep", {"seconds": 5})]],
        lambda poll: [poll, poll._replace(args={"job": 2})],
    ],
    ids=["alone", "then sleep", "with sleep", "two jobs"],
)
class TestPolling:
    def polls(self, lap, failed, results, **rule):
        events = [e for r in results for e in lap(Did("status", {"job": 1}, r, failed))]
        return watch(events, tools={"status": ToolRule(polls=True, **rule)})

    def test_it_passes_while_its_result_changes(self, lap, failed):
        assert self.polls(lap, failed, [f"{n}%" for n in range(100)], max_repeats=2) is None
        assert self.polls(lap, failed, [f"{n // 7}%" for n in range(100)]) is None

    def test_it_passes_up_to_its_own_limit_while_it_does_not(self, lap, failed):
        assert self.polls(lap, failed, ["pending"] * 49, max_repeats=50) is None
        assert self.polls(lap, failed, ["pending"] * 53, max_repeats=50)

    def test_it_has_a_limit_even_if_none_is_given(self, lap, failed):
        assert self.polls(lap, failed, ["pending"] * (POLL_REPEATS - 1)) is None
        assert self.polls(lap, failed, ["pending"] * (POLL_REPEATS + 3))


def test_a_poll_is_refused_at_exactly_its_limit():
    stop = watch([FETCH] * 9, tools={"fetch": ToolRule(polls=True, max_repeats=5)})
    assert stop[:2] == ("repeat", 5)
    assert "no change in the result" in stop.verdict.what


@pytest.mark.parametrize(
    "lap",
    [
        lambda n: [Hears(f"the prompt, rebuilt {n} times"), Says(f"Thought {n}"), FETCH],
        lambda n: [FETCH, Hears(f"Try again ({n}).")],
        lambda n: [Hears("Try again."), FETCH, Says(f"Sorry {n}")],
    ],
    ids=["react", "nudge after a result", "same nudge after an answer"],
)
def test_replies_and_nudges_do_not_hide_a_loop(lap):
    assert watch(each(3, lap)).reason == "repeat"


def test_the_same_lookup_for_each_of_many_questions_is_healthy():
    assert watch(each(100, lambda n: [Hears(f"Question {n}"), FETCH, Says("Yes.")])) is None

from agentguard.engine.rules import LoopLimits, ToolRule
from tests.support.watching import Did, Hears, Says, Watched, each, watch


def test_the_same_reply_to_the_same_nudge_is_stopped():
    turns = each(50, lambda n: [Hears("Continue."), Says("I am on it.")])
    assert watch(turns)[:2] == ("no_progress", 18)
    assert watch(turns, max_no_progress=None) is None


def test_sampling_one_prompt_ten_times_is_healthy():
    assert watch([Hears("2 + 2?"), *[Says("4")] * 10]) is None


def test_the_same_label_for_many_inputs_is_healthy():
    assert watch(each(200, lambda n: [Hears(f"Review {n}"), Says("positive")])) is None


def test_a_batch_of_equal_replies_is_one_step():
    loops = Watched(LoopLimits(), 0)
    for span_id in range(200):
        loops.propose([], "positive", span_id, 1)
    assert loops.review() is None


def test_a_react_agent_may_word_each_poll_alike():
    turns = each(50, lambda n: [Says("Action: status"), Did("status", "", f"{n}%")])
    assert watch(turns, tools={"status": ToolRule(polls=True)}) is None

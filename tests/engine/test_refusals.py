from agentguard.engine.refusals import Refusals
from agentguard.engine.trips import Verdict
from agentguard.engine.turns import Action, Turn

LOOP = Verdict("cycle", "it went round", "Raise max_cycles.")


def turn(calls, agent=0):
    return Turn(agent, 0, 0, [Action(name, name.encode()) for name in calls])


def test_a_first_refusal_lets_the_run_go_on():
    refusals = Refusals()
    assert refusals.judge(turn("a"), None) is None
    assert refusals.judge(turn("a"), LOOP) == (LOOP, False)
    assert refusals.judge(turn("b"), None) is None


def test_insisting_lands_even_if_no_rule_objects():
    refusals = Refusals()
    refusals.judge(turn("a"), LOOP)
    assert refusals.judge(turn("a"), None) == (LOOP, True)


def test_a_refused_call_may_run_after_other_work_but_lands_if_it_loops_again():
    refusals = Refusals()
    refusals.judge(turn("a"), LOOP)
    assert [refusals.judge(turn(calls), None) for calls in "ba"] == [None, None]
    assert refusals.judge(turn("a"), LOOP).lands


def test_a_call_that_only_shared_the_refused_turn_may_be_made_alone():
    refusals = Refusals()
    refusals.judge(turn("ab"), LOOP)
    assert refusals.judge(turn("b"), None) is None


def test_another_agent_may_make_the_refused_call():
    refusals = Refusals()
    refusals.judge(turn("a"), LOOP)
    assert refusals.judge(turn("a", agent=1), None) is None


def test_the_third_refusal_lands():
    refusals = Refusals()
    assert [refusals.judge(turn(calls), LOOP).lands for calls in "abc"] == [False, False, True]

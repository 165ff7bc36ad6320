import random

import pytest

from agentguard.engine.detectors.panel import Panel
from agentguard.engine.detectors.screen import Screen
from agentguard.engine.rules import LoopLimits, ToolRule
from agentguard.engine.turns import Action, Turn


def turns(dice):
    """Healthy stretches, some longer than the rules remember, between troubled ones."""
    step, answered = 0, False
    for _ in range(6):
        healthy = dice.random() < 0.5
        variety = 10**9 if healthy else dice.choice([1, 2, 4, 10**9])
        sizes = [1] if healthy else dice.choice([[0], [1], [0, 1, 1, 2, 9]])
        trouble = 0 if healthy else dice.choice([0, 0.5, 1])
        for _ in range(dice.choice([1, 3, 8, 40])):
            keys = [b"%d" % dice.randrange(variety) for _ in range(dice.choice(sizes))]
            actions = [Action(dice.choice("ab"), key) for key in keys]
            step += dice.random() < 0.9
            fresh = answered and dice.random() < 0.05
            rehash = bool(actions) and dice.random() < trouble
            yield Turn(0, step, step, actions, fresh, rehash, None if actions else b"Done"), trouble
            answered = not actions


@pytest.mark.parametrize("tools", [{}, {"a": ToolRule(polls=True)}])
def test_it_gives_the_verdicts_of_the_panel(tools):
    reasons = set()
    for seed in range(1500):
        dice, limits = random.Random(seed), LoopLimits(tools=tools)
        screen, panel = Screen(limits), Panel(limits)
        for turn, trouble in turns(dice):
            verdict = panel.propose(turn)
            assert screen.propose(turn) == verdict
            for action in turn.actions:
                action.result, action.failed = dice.choice([b"x", b"y"]), dice.random() < trouble
            if dice.random() < 0.8:
                assert screen.review() == panel.review()
                verdict = verdict or panel.review()
            reasons.add(verdict and verdict.reason)
    assert reasons == {None, "repeat", "cycle", "error_streak", "no_progress"}

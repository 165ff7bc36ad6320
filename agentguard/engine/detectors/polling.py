"""When results excuse a repeat: the agent is waiting for work, or reading on."""

from collections.abc import Sequence

from agentguard.engine.messages import UNKNOWN_TOOL
from agentguard.engine.rules import LoopLimits
from agentguard.engine.tool_names import is_handoff, purpose
from agentguard.engine.turns import Action, LastTime


def excused(lap: Sequence[Action], limits: LoopLimits) -> bool:
    """Whether one of these calls has a reason to be made again, and none is plainly a loop."""
    found = False
    for action in lap:
        last, rule = action.last_time, limits.rule(action.tool)
        polls = rule.polls or purpose(action.tool) == "polls"
        if rule.polls is False or last & (LastTime.FAILED | LastTime.CALLED_A_MODEL):
            return False
        if last & LastTime.NEW_CONTENT or (polls and last & LastTime.CHANGED):
            found = True
        elif last & (LastTime.NEW_ID | LastTime.UNSEEN) and not polls:  # A sleep has no result.
            return False
        elif last & LastTime.WAITING:
            found = True
    return found


def advice(lap: Sequence[Action], limits: LoopLimits, setting: str) -> str:
    """What to do about repeats that reached `setting`, by what the calls are."""
    rules = [limits.rule(action.tool) for action in lap]
    if any(action.tool == UNKNOWN_TOOL for action in lap):
        return "The model asked for a tool that it does not have: check its prompt and its tools."
    if any(is_handoff(action.tool) for action in lap):
        return f"Tell the agents which of them must answer, or raise {setting}."
    if any(rule.max_repeats for rule in rules):
        return "To allow more, raise max_repeats in its ToolRule."
    if any(rule.polls for rule in rules):
        return "To wait longer, raise max_polls, or max_repeats in its ToolRule."
    if excused(lap, limits):
        return "To allow more, raise max_polls, or set ToolRule(polls=True)."
    if any(rule.polls is False for rule in rules) or any(
        action.last_time & LastTime.CALLED_A_MODEL for action in lap
    ):
        return f"To allow more, raise {setting}."
    subject = "it" if len({action.tool for action in lap}) == 1 else "one of these tools"
    return f"If {subject} polls, set ToolRule(polls=True); otherwise raise {setting}."

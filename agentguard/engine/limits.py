"""The caps on a run's length."""

from agentguard.engine.trips import Verdict

_SPAWNED_PER_STEP = 1.8


def check_steps(step: int, max_steps: int | None) -> Verdict | None:
    """Judge a step before it starts."""
    if max_steps is None or step <= max_steps:
        return None
    return Verdict(
        "max_steps",
        f"it reached its limit of {max_steps} steps",
        "If it needs more, raise max_steps.",
        max_steps,
    )


def check_spawning(spawned: int, max_steps: int | None) -> Verdict | None:
    """Judge a step of a sub-agent inside one of its own kind, by its `Cue.spawned`.

    Such a tree takes few steps in any one line, since it grows by its width.
    """
    if max_steps is None or spawned <= max_steps * _SPAWNED_PER_STEP:
        return None
    return Verdict(
        "max_steps",
        f"its sub-agents kept starting more of their own kind, and had taken {spawned - 1} steps "
        "without finishing",
        "Limit how deeply they may delegate or, if the work needs so many, raise max_steps.",
        max_steps,
    )


def check_seconds(elapsed_ns: int, max_seconds: float) -> Verdict | None:
    if elapsed_ns <= max_seconds * 1e9:
        return None
    return Verdict(
        "max_seconds",
        f"it ran past its limit of {max_seconds:g} seconds",
        "If it needs longer, raise max_seconds.",
        max_seconds,
    )

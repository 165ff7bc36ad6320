"""The caps on a run's length."""

from agentguard.engine.trips import Verdict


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


def check_seconds(elapsed_ns: int, max_seconds: float) -> Verdict | None:
    if elapsed_ns <= max_seconds * 1e9:
        return None
    return Verdict(
        "max_seconds",
        f"it ran past its limit of {max_seconds:g} seconds",
        "If it needs longer, raise max_seconds.",
        max_seconds,
    )

"""Past runs from the store. Only metadata is read, so their text may have expired."""

from collections.abc import Iterator

from agentguard.engine.actions import ignore_mark
from agentguard.engine.limits import check_seconds
from agentguard.engine.rules import LoopLimits
from agentguard.engine.trips import Verdict
from agentguard.engine.turns import LastTime, Turn
from agentguard.replay.stops import PastRun
from agentguard.runtime.errors import UserError
from agentguard.store.filters import RunFilter
from agentguard.store.queries import Store
from agentguard.store.rows import Recording

_DEAREST_RUNS = 20


def stored_runs(
    store: Store, where: RunFilter, limits: LoopLimits, max_seconds: float | None = None
) -> Iterator[PastRun]:
    """Raises `UserError` for a tool rule that only the arguments or results could answer."""
    overtime = dict(_overtime(store, where, max_seconds)) if max_seconds else {}
    for recording in store.recordings(where):
        _check_replayable(recording, limits)
        run, turns = recording.run, recording.turns
        _mark_changes([turn for turn in turns if not turn.cue.step])
        undecided = run.success is None and run.outcome in ("running", "interrupted")
        yield PastRun(
            run.id,
            None if undecided else run.succeeded,
            run.steps,
            turns,
            [sum(action.result is not None for action in turn.actions) for turn in turns],
            recording.step_nanos,
            cut_short=run.outcome == "tripped",
            overtime=overtime.get(run.id),
        )


def output_rate(store: Store, where: RunFilter) -> float:
    """The highest price of an output token in the dearest runs, in nano-dollars."""
    runs = store.runs(where, limit=_DEAREST_RUNS, order="cost")
    spans = (span for run in runs for span in store.trace(run.id).spans)
    rates = (
        (span.nanos - span.input_nanos) / span.usage.output_tokens
        for span in spans
        if span.usage.output_tokens
    )
    return max(rates, default=0)


def _mark_changes(turns: list[Turn]) -> None:
    """The first format kept only a hash of each result, so any change in one counts."""
    results: dict[tuple[int, bytes], list[bytes | None]] = {}
    for turn in turns:
        for action in turn.actions:
            earlier = results.setdefault((turn.agent, action.key), [])
            if len(set(earlier[-2:])) == 2:
                action.last_time = LastTime.CHANGED
            earlier.append(action.result)


def _check_replayable(recording: Recording, limits: LoopLimits) -> None:
    for action in (a for turn in recording.turns for a in turn.actions if a.tool in limits.tools):
        rule = limits.tools[action.tool]
        if rule.is_error:
            setting, needs = "is_error", "results"
        elif rule.ignore and ignore_mark(rule) != action.ignored:
            setting, needs = "ignore", "arguments"
        else:
            continue
        raise UserError(
            f"Cannot replay {setting} for {action.tool}: it needs the text of the {needs}, and run "
            f"{recording.run.id} keeps only hashes made without it. Leave {setting} out, select "
            "later runs with --since, or replay a JSON Lines file."
        )


def _overtime(
    store: Store, where: RunFilter, max_seconds: float
) -> Iterator[tuple[str, tuple[int, Verdict]]]:
    for run in store.runs(where, limit=None):
        if not check_seconds((run.ended_ns or run.seen_ns) - run.started_ns, max_seconds):
            continue
        for span in store.trace(run.id).spans:
            verdict = check_seconds(span.started_ns - run.started_ns, max_seconds)
            if verdict and span.step:
                yield run.id, (span.step, verdict)
                break

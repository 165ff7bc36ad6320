"""A supervisor that reads a report, and gives out the same task again."""

from agentguard.engine.detectors.base import Detector, Laps, RecentTurns
from agentguard.engine.trips import Verdict
from agentguard.engine.turns import Turn


class Delegation(Detector):
    """Each worker is a new agent, so only the run sees the repeat. Its reports may all differ."""

    scope = "run"

    def __init__(self, recent: RecentTurns) -> None:
        super().__init__(recent)
        self._laps = Laps()
        self._worker: int | None = None
        self._work = 0
        """A hash of the calls that the latest worker has made."""

    def on_turn(self, turn: Turn) -> Verdict | None:
        given, verdict = turn.assignment, None
        if given is not None:
            if not given.after_report:
                self._laps = Laps()
            if given.spelt_out:
                self._laps.add(given.task)
            else:  # Choosing one worker again is a repeat only if that worker does the same again.
                calls = [action.key for action in turn.actions]
                self._laps.add((given.task, self._work, calls or object()))
            self._worker, self._work, verdict = turn.agent, 0, self._judge(turn)
        if turn.agent == self._worker:
            self._work = hash((self._work, *[action.key for action in turn.actions]))
        return verdict

    def _judge(self, turn: Turn) -> Verdict | None:
        limits = self.recent.limits
        for period, laps in self._laps.cycles():
            setting = "max_repeats" if period == 1 else "max_cycles"
            limit = limits.max_repeats if period == 1 else limits.max_cycles
            if limit and laps >= limit:
                tasks = "task was" if period == 1 else f"{period} tasks were"
                return Verdict(
                    "repeat" if period == 1 else "cycle",
                    f"the same {tasks} delegated {laps} times in a row",
                    f"Tell the supervisor when to give up, or raise {setting}.",
                    limit,
                    span_ids=(turn.span_id,),
                )
        return None

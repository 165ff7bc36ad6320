"""A supervisor that reads a report, and gives out the same task again."""

from agentguard.engine.detectors.base import Detector, Laps, RecentTurns
from agentguard.engine.tool_names import is_handoff
from agentguard.engine.trips import Verdict
from agentguard.engine.turns import Turn


class Delegation(Detector):
    """Each worker is a new agent, so only the run sees the repeat. Its reports may all differ."""

    scope = "run"

    def __init__(self, recent: RecentTurns) -> None:
        super().__init__(recent)
        self._laps, self._reworded = Laps(), Laps()
        self._worker: int | None = None
        self._work = 0
        """A hash of the calls that the latest worker has made, and of their results."""

    def on_turn(self, turn: Turn) -> Verdict | None:
        if (given := turn.assignment) is None:
            return None
        if not given.after_report:
            self._laps, self._reworded = Laps(), Laps()
        # Choosing one worker again is a repeat only if that worker does the same again.
        work = self._work, [action.key for action in turn.actions] or turn.reply
        self._laps.add(given.task if given.spelt_out else (given.task, work))
        self._reworded.add((given.gist or object(), given.spelt_out or work))
        self._worker, self._work = turn.agent, 0
        return self._judge(turn, self._laps, 0) or self._judge(
            turn, self._reworded, given.spelt_out
        )

    def on_results(self, turn: Turn) -> None:
        if turn.agent == self._worker:
            done = [(each.key, each.result) for each in turn.actions if not is_handoff(each.tool)]
            self._work = hash((self._work, *done)) if done else self._work

    def _judge(self, turn: Turn, tasks_given: Laps, more: int) -> Verdict | None:
        limits = self.recent.limits
        for period, laps in tasks_given.cycles():
            setting = "max_repeats" if period == 1 else "max_cycles"
            limit = limits.max_repeats if period == 1 else limits.max_cycles
            if limit and laps >= limit + more:
                tasks = "task was" if period == 1 else f"{period} tasks were"
                return Verdict(
                    "repeat" if period == 1 else "cycle",
                    f"the same {tasks} delegated {laps} times in a row",
                    f"Tell the supervisor when to give up, or raise {setting}.",
                    limit,
                    span_ids=(turn.span_id,),
                )
        return None

"""Real agent runs, played back through the scripted server, and where the repeat rule stops each.

    for trajectory in sample(200):
        playback = Playback(trajectory)
        server.script = playback.reply
        tools = [make_tool(name, playback.tool(name)) for name in trajectory.tools]
        ...  # Run the agent with the settings in REPEAT_RULE_ONLY.
        assert playback.outcome(tripped) == trajectory.expected

The stops are worked out here from the rule's wording, with none of the engine's code.
"""

import functools
import gzip
import itertools
import json
import random
from dataclasses import dataclass
from typing import NamedTuple

from tests.support.needs import shared_data
from tests.support.server import Call, Reply

REPEAT_RULE_ONLY = dict.fromkeys(
    ["max_cycles", "max_error_streak", "max_no_progress", "max_steps", "max_cost"]
)
ANY_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": True}


class Outcome(NamedTuple):
    tripped: bool
    requests: int
    tool_runs: int


@dataclass(frozen=True)
class Trajectory:
    id: str
    turns: list[list[dict]]
    """The steps that were proposed together, each with `tool`, `args`, `result` and `error`."""

    @property
    def tools(self):
        return sorted({step["tool"] for turn in self.turns for step in turn})

    @functools.cached_property
    def stop(self):
        """The first turn with a third identical call in a row, or a third identical set."""
        calls, sets = [], []
        for index, turn in enumerate(self.turns):
            proposed = [(step["tool"], step["args"]) for step in turn]
            for call in proposed:
                calls.append(call)
                if calls[-3:] == [call] * 3:
                    return index
            sets.append(sorted(proposed, key=lambda call: json.dumps(call, sort_keys=True)))
            if sets[-3:] == [sets[-1]] * 3:
                return index
        return None

    @property
    def expected(self):
        """The turn that trips is requested, and none of its tools runs."""
        played = self.turns[: self.stop]
        return Outcome(self.stop is not None, len(played) + 1, sum(map(len, played)))


def sample(count, *, max_turns=6):
    """A seeded choice of short runs, half of which the repeat rule stops.

    The others favour near misses: runs that make some call twice.
    """
    with gzip.open(shared_data("trajectories/dev.jsonl.gz"), "rt", encoding="utf-8") as lines:
        runs = [_trajectory(json.loads(line)) for line in lines]
    random.Random(0).shuffle(runs)
    short = [run for run in runs if run.turns and run.expected.requests <= max_turns + 1]
    stopped = [run for run in short if run.stop is not None][: count // 2]
    spared = [run for run in short if run.stop is None]
    near = [run for run in spared if _calls_twice(run)][: count // 4]
    plain = [run for run in spared if not _calls_twice(run)]
    chosen = [*stopped, *near, *plain][:count]
    assert (len(stopped), len(chosen)) == (count // 2, count)
    return chosen


def _trajectory(run):
    turns = itertools.groupby(run["steps"], key=lambda step: step["turn"])
    return Trajectory(run["id"], [list(steps) for _, steps in turns])


def _calls_twice(run):
    calls = [json.dumps([step["tool"], step["args"]]) for turn in run.turns for step in turn]
    return len(set(calls)) < len(calls)


class Playback:
    """The model and the tools of one run of a trajectory."""

    def __init__(self, trajectory):
        self._turns = trajectory.turns
        self._requests = 0
        self._ran = []

    def reply(self, request):
        self._requests += 1
        if self._requests > len(self._turns):
            return Reply("Done.")
        turn = self._turns[self._requests - 1]
        return Reply(calls=[Call(step["tool"], step["args"]) for step in turn])

    def tool(self, name):
        """A function of any keywords that returns the recorded result."""

        def run(**args):
            turn = self._turns[self._requests - 1]
            step = next(s for s in turn if (s["tool"], s["args"]) == (name, args))
            self._ran.append(step)
            return step["result"]

        return run

    def outcome(self, tripped):
        return Outcome(tripped, self._requests, len(self._ran))

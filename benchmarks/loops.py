"""What the loop rules save and cost on real agent runs.

    python -m benchmarks.loops [FILE ...] [--every N]

Each recorded run is played to `create_agent` under the LangChain handler with default settings: a
scripted model proposes the recorded calls, and the tools return the recorded results. Where the
user spoke again, the model answers and the agent is invoked once more. The tables for other
settings come from `replay`, once it has agreed with the handler on every run.
"""

import argparse
import gzip
import itertools
import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import BaseTool, ToolException

from agentguard import CircuitBreakerException, Guard
from agentguard.cli.output import Column, print_table, say
from agentguard.engine.rules import LoopLimits
from agentguard.replay.files import read_runs
from agentguard.replay.report import replay
from agentguard.replay.stops import Limits, replay_run
from agentguard_langchain import AgentGuardHandler

DATA = Path(__file__).resolve().parents[2] / "shared/data/trajectories"
DEFAULTS = LoopLimits()
STRIKES = (6, 7, 8, 9, 10, 12, 16)
POLLS = (3, 5, 10, 20, 40)


class Playback:
    """One recorded run at a time."""

    def start(self, steps):
        self.turns = []
        for _, (*turn,) in itertools.groupby(steps, lambda step: step["turn"]):
            if self.turns and any(step.get("asked") for step in turn):
                self.turns.append([])
            self.turns.append(turn)
        self.turns.append([])
        self.requests, self.ran, self.open = 0, [], {}

    def reply(self):
        self.requests += 1
        turn = self.turns[self.requests - 1]
        self.open = {f"call_{self.requests}_{n}": step for n, step in enumerate(turn)}
        calls = [{"id": id_, "name": s["tool"], "args": s["args"]} for id_, s in self.open.items()]
        return AIMessage("" if calls else f"Answer {self.requests}.", tool_calls=calls)

    def result(self, call_id):
        step = self.open[call_id]
        self.ran.append(call_id)
        if step["error"]:
            raise ToolException(step["result"])
        return step["result"]


PLAYBACK = Playback()


class RecordedModel(BaseChatModel):
    model: str = "gpt-4o-mini"

    @property
    def _llm_type(self):
        return "recorded"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return ChatResult(generations=[ChatGeneration(message=PLAYBACK.reply())])


class RecordedTool(BaseTool):
    description: str = "Returns the recorded result."
    handle_tool_error: bool = True

    def _to_args_and_kwargs(self, tool_input, tool_call_id):
        return (tool_call_id,), {}

    def _run(self, call_id):
        return PLAYBACK.result(call_id)


def converse(agent, name, config):
    messages = []
    while PLAYBACK.requests < len(PLAYBACK.turns):
        question = ("user", f"{name}, question {PLAYBACK.requests}")
        messages = agent.invoke({"messages": [*messages, question]}, config)["messages"]


def through_handler(records):
    """For each run: why it was stopped, the requests that were sent, and the calls that ran."""
    names = {step["tool"] for record in records for step in record["steps"]}
    agent = create_agent(RecordedModel(), [RecordedTool(name=name) for name in sorted(names)])
    with tempfile.TemporaryDirectory() as home:
        guard = Guard(home=home, payloads=False, max_cost=None)
        config = {"callbacks": [AgentGuardHandler(guard)], "recursion_limit": 1000}
        for record in records:
            PLAYBACK.start(record["steps"])
            reason = None
            try:
                with guard.run():
                    converse(agent, record["id"], config)
            except CircuitBreakerException as trip:
                reason = trip.reason
            yield reason, PLAYBACK.requests, len(PLAYBACK.ran)
        guard.flush()


def through_replay(run):
    stop = replay_run(run, Limits(DEFAULTS, 150, None)).stop
    if stop is None:
        return None, run.steps, sum(run.calls)
    return stop.reason, stop.after_step, sum(run.calls) - stop.tool_calls_saved


def score(runs, land=False, **changes):
    return replay(runs, Limits(replace(DEFAULTS, **changes), None, None, land))


def figures(report):
    good, bad = report.successful, report.failed
    lost = f"{good.stopped.runs} of {good.total.runs} ({good.share_stopped or 0:.2%})"
    return [lost, f"{bad.share_of_calls_saved or 0:.1%}"]


def table(title, heads, rows):
    say()
    print_table([heads[0], *(Column(h, numeric=True) for h in heads[1:])], rows, title=title)


def print_rules(runs):
    off = dict.fromkeys(["max_repeats", "max_cycles", "max_error_streak", "max_no_progress"])
    names, rows = list(off), []
    for index, name in enumerate(names):
        alone = score(runs, **{other: None for other in names if other != name})
        so_far = score(runs, **dict.fromkeys(names[index + 1 :]))
        rows.append([f"{name}={getattr(DEFAULTS, name)}", *figures(alone), *figures(so_far)])
    table("Each rule", ["Rule", "Alone: lost", "saved", "With those above: lost", "saved"], rows)


def print_curves(runs):
    rows = [["defaults, landing", *figures(score(runs, land=True))]]
    for setting, values in ("max_polls", POLLS), ("max_no_progress", STRIKES):
        rows += [[f"{setting}={n}", *figures(score(runs, **{setting: n}))] for n in values]
    table("The trade-offs", ["Settings", "Lost", "Saved"], rows)


def print_sources(runs, sources):
    rows = []
    for left_out in sorted(set(sources)):
        own, others = [], []
        for run, source in zip(runs, sources, strict=True):
            (own if source == left_out else others).append(run)
        rows.append([left_out, *figures(score(own)), *figures(score(others))])
    table("Each source", ["Source", "Lost", "Saved", "Without it: lost", "saved"], rows)


def measure(file, every):
    with gzip.open(file, "rt", encoding="utf-8") as lines:
        records = [json.loads(line) for line in lines]
    runs = list(read_runs(file, DEFAULTS))
    played = runs[::every]
    differing = [
        f"{run.id}: handler {seen}, replay {through_replay(run)}"
        for seen, run in zip(through_handler(records[::every]), played, strict=True)
        if seen != through_replay(run)
    ]
    if differing:
        sys.exit("\n".join([*differing[:20], f"{len(differing)} runs differ."]))
    say(f"\n{file.name}", "bold")
    say(f"The handler and replay agree on the reason, step and calls of all {len(played):,} runs.")
    print_rules(runs)
    print_curves(runs)
    print_sources(runs, [record["source"] for record in records])


def main():
    parser = argparse.ArgumentParser(description="What the loop rules save and cost.")
    both = [DATA / "dev.jsonl.gz", DATA / "modern.jsonl.gz"]
    parser.add_argument("files", nargs="*", type=Path, default=both, help="gzipped JSON Lines")
    parser.add_argument("--every", type=int, default=1, help="play every Nth run to the handler")
    options = parser.parse_args()
    for file in options.files:
        if file.exists():
            measure(file, options.every)
        else:
            say(f"Skipped: {file} is not part of the repository.")


if __name__ == "__main__":
    main()

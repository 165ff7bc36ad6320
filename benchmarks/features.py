"""The CPU that agentguard adds to a step through each interface, on usual and on large inputs.

python -m benchmarks.features [WORD ...]    # only the rows whose name has all of the words
"""

import statistics
import sys

from benchmarks import tracers
from benchmarks.arena import Contender, added, in_own_process, shuffled, warmed
from benchmarks.workloads import LangChain, LangChainOnOpenAI, LlamaIndex, RawHttp, Scopes, Shape


def with_middleware(workload, url):
    from agentguard import Guard

    guard = Guard(max_steps=100_000, max_cost=10_000)
    if isinstance(workload, LangChain):
        from agentguard_langchain.middleware import AgentGuardMiddleware

        workload.use_middleware(AgentGuardMiddleware(guard))
    else:
        from agentguard_llamaindex.middleware import guard_agent

        workload.wrap_agents(lambda agent: guard_agent(agent, guard))
    return lambda: guard.flush(600)


def without_http(workload, url):
    return tracers.agentguard(workload, url, watch_http=False)


MB = 2**20
# Each row: its name, the workloads that it applies to, how we attach, the shape, and the rounds.
ALL, FRAMEWORKS = (LangChain, LlamaIndex, Scopes, RawHttp), (LangChain, LlamaIndex)
OVER_HTTP = (LangChainOnOpenAI, RawHttp)
ROWS = [
    ("20 steps", [*ALL, LangChainOnOpenAI], tracers.agentguard, Shape(), 30),
    ("1 step", ALL, tracers.agentguard, Shape(steps=1), 60),
    ("200 steps", OVER_HTTP, tracers.agentguard, Shape(steps=200), 5),
    ("20 steps, watch_http=False", [LangChainOnOpenAI], without_http, Shape(), 30),
    ("the middleware", FRAMEWORKS, with_middleware, Shape(), 30),
    ("the middleware, 200 steps", FRAMEWORKS, with_middleware, Shape(steps=200), 5),
    ("2,000 steps", [*FRAMEWORKS, Scopes], tracers.agentguard, Shape(steps=2_000), 3),
    ("async", [LangChain], tracers.agentguard, Shape(asynchronous=True), 30),
    ("AGENTGUARD=1", FRAMEWORKS, tracers.by_variable, Shape(), 30),
    ("payloads=False", ALL, tracers.without_text, Shape(), 30),
    ("a daily budget in SQLite", ALL, tracers.with_budget, Shape(), 30),
    ("OpenTelemetry on", ALL, tracers.with_otlp, Shape(), 30),
    ("no usage reported", FRAMEWORKS, tracers.agentguard, Shape(reports_usage=False), 30),
    ("200 streamed tokens a step", ALL, tracers.agentguard, Shape(pieces=200), 15),
    (
        "a new system prompt at each of 200 steps",
        [LangChain],
        tracers.agentguard,
        Shape(steps=200, new_system_prompt=True),
        5,
    ),
    ("1 MB results", ALL, tracers.agentguard, Shape(steps=4, result_bytes=MB), 3),
    ("1 MB images", FRAMEWORKS, tracers.agentguard, Shape(steps=10, image_bytes=MB), 8),
    ("500 parallel calls a step", ALL, tracers.agentguard, Shape(steps=3, parallel=500), 4),
]


def measure(workload_class, rows):
    workload = warmed(workload_class)
    for name, _, attach, shape, rounds in rows:
        field = [Contender(workload, tracers.nothing), Contender(workload, attach)]
        samples = {contender: [] for contender in field}
        for contender in field:
            contender.run(Shape(steps=3, pieces=shape.pieces, reports_usage=shape.reports_usage))
        for _ in range(rounds):
            for contender in shuffled(field):
                samples[contender].append(contender.run(shape))
        bare, ours = samples.values()
        cpu, error = added(ours, bare)
        alone = statistics.median(sample.cpu for sample in bare)
        cells = f"{cpu * 1e3:.2f} ± {error * 1e3:.2f} | {alone * 1e3:.2f}"
        print(f"| {workload_class.__name__} | {name} | {cells} |", flush=True)
        for contender in field:
            contender.close()


if __name__ == "__main__":
    print("| Interface | Case | Added, ms a step | The agent alone, ms |\n|---|---|--:|--:|")
    for each in (*ALL, LangChainOnOpenAI):
        chosen = [
            row
            for row in ROWS
            if each in row[1] and all(word in f"{each.__name__} {row[0]}" for word in sys.argv[1:])
        ]
        if chosen:
            in_own_process(measure, each, chosen)

"""What agentguard and its peers add to each step of a scripted agent with 2 KB tool results.

    python -m benchmarks.overhead [--quick] [--paced | --busy] [WORKLOAD ...]

The workloads are `langchain`, `llamaindex` and `openai` (LangChain with OpenAI's client), on JSON
results dense with names, and LangChain on `anonymous` JSON and on `prose`. With `--paced` the model
takes a second to answer. With `--busy` ten runs share a flush. The peers are in the `peers`
dependency group. Every endpoint is on loopback.
"""

import statistics
import sys
from dataclasses import replace

from benchmarks import tracers
from benchmarks.arena import Contender, added, in_own_process, shuffled, warmed
from benchmarks.results import anonymous_orders, orders, prose
from benchmarks.workloads import LangChain, LangChainOnOpenAI, LlamaIndex, Shape

LANGCHAIN_PEERS = [tracers.langsmith, tracers.langfuse, tracers.openinference]
WORKLOADS = {
    "langchain": (LangChain, orders, LANGCHAIN_PEERS),
    # Only our cost depends on what the text says, so the lightest peer is enough for these two.
    "anonymous": (LangChain, anonymous_orders, [tracers.langsmith]),
    "prose": (LangChain, prose, [tracers.langsmith]),
    "llamaindex": (LlamaIndex, orders, [tracers.openinference]),
    "openai": (LangChainOnOpenAI, orders, LANGCHAIN_PEERS),
}
# Our rounds, and a peer's. Its cost stands far enough out of the noise to need few.
ROUNDS = {Shape(steps=20): (40, 10), Shape(steps=200): (6, 2)}
OTHER_ROUNDS = {
    "--paced": {Shape(steps=20, pause=1): (3, 3)},
    "--busy": {Shape(steps=20, runs=10): (30, 5)},
}
_WARM_UP = 40


def p99(samples):
    return statistics.quantiles([gap for each in samples for gap in each.gaps], n=100)[-1]


def worker_cpu(contender):
    worker = contender.worker()
    return sum(worker.cpu_times()[:2]) if worker else 0


def measure(workload, peers, shape, rounds, peer_rounds):
    steps, runs = shape.steps, shape.runs
    field = {
        attach: Contender(workload, attach)
        for attach in [tracers.nothing, tracers.agentguard, *peers]
    }
    for contender in field.values():
        contender.run(Shape(steps=_WARM_UP, result=shape.result))
    before = {attach: (each.written(), worker_cpu(each)) for attach, each in field.items()}
    samples = {attach: [] for attach in field}
    for round_ in range(rounds):
        playing = list(field) if round_ < peer_rounds else list(field)[:2]
        for attach in shuffled(playing):
            samples[attach].append(field[attach].run(shape))
    bare = samples.pop(tracers.nothing)
    cpu = {attach: added(own, bare) for attach, own in samples.items()}
    host = {}
    for attach, own in samples.items():
        contender, (written, worked) = field[attach], before[attach]
        worker = contender.worker()
        worker_seconds = (worker_cpu(contender) - worked) / len(own) / runs / steps
        host[attach] = cpu[attach][0] + worker_seconds
        cells = [
            attach.__name__,
            steps,
            "{:.2f} ± {:.2f}".format(*(1e3 * seconds for seconds in cpu[attach])),
            f"{host[attach] * 1e3:.2f}",
            f"{(p99(own) - p99(bare)) * 1e3:.1f}",
            f"{(own[-1].peak_bytes - bare[-1].peak_bytes) / 1e6:.0f}",
            f"{(contender.written() - written) / len(own) / runs / 1e6:.2f}",
            f"{worker.memory_info().rss / 1e6:.0f}" if worker else "",
        ]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
    for contender in field.values():
        contender.close()
    return cpu, host, statistics.median(each.cpu for each in bare)


def compare(name, quick, plan):
    workload_class, result, peers = WORKLOADS[name]
    workload = warmed(workload_class)
    print(f"\n{workload_class.__name__}, {result.__name__}\n")
    print(
        "| Tracer | Steps | Agent's process, ms a step | Whole host, ms a step | p99 latency, ms "
        "| Peak memory, MB | Written, MB a run | Worker memory, MB |\n|---|" + "--:|" * 7
    )
    results = {
        shape.steps: measure(
            workload,
            peers,
            replace(shape, result=result),
            *(max(2, n // 4) if quick else n for n in ns),
        )
        for shape, ns in plan.items()
    }
    print()
    for steps, (cpu, host, bare) in results.items():
        ours, error = cpu[tracers.agentguard]
        fastest = min(peers, key=lambda peer: cpu[peer][0])
        ratio = cpu[fastest][0] / max(ours, error)
        print(
            f"{steps} steps: the agent's process takes 1/{ratio:.1f} of {fastest.__name__}'s CPU, "
            f"and the whole host {host[tracers.agentguard] / host[fastest]:.2f} times it. "
            f"The agent alone takes {bare * 1e3:.1f} ms a step."
        )


if __name__ == "__main__":
    plan = next((plan for flag, plan in OTHER_ROUNDS.items() if flag in sys.argv), ROUNDS)
    for name in [each for each in WORKLOADS if each in sys.argv] or WORKLOADS:
        in_own_process(compare, name, "--quick" in sys.argv, plan)

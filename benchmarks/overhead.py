"""What agentguard and its peers add to each step of a scripted agent with 2 KB tool results.

    python -m benchmarks.overhead [--quick] [--paced | --busy] [langchain] [llamaindex] [openai]

With `--paced` the model takes a second to answer. With `--busy` ten runs share a flush. `openai`,
which runs only when named, is LangChain with OpenAI's client. The peers are in the `peers`
dependency group. Every endpoint is on loopback.
"""

import statistics
import sys

from benchmarks import tracers
from benchmarks.arena import Contender, added, in_own_process, shuffled, warmed
from benchmarks.workloads import LangChain, LangChainOnOpenAI, LlamaIndex, Shape

LANGCHAIN_PEERS = [tracers.langsmith, tracers.langfuse, tracers.openinference]
WORKLOADS = {
    "langchain": (LangChain, LANGCHAIN_PEERS),
    "llamaindex": (LlamaIndex, [tracers.openinference]),
    "openai": (LangChainOnOpenAI, LANGCHAIN_PEERS),
}
# Our rounds, and a peer's. Its cost stands far enough out of the noise to need few.
ROUNDS = {Shape(steps=20): (60, 10), Shape(steps=200): (16, 3)}
OTHER_ROUNDS = {
    "--paced": {Shape(steps=20, pause=1): (3, 3)},
    "--busy": {Shape(steps=20, runs=10): (30, 5)},
}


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
        contender.run(Shape(steps=20))
    before = {attach: (each.written(), worker_cpu(each)) for attach, each in field.items()}
    samples = {attach: [] for attach in field}
    for round_ in range(rounds):
        playing = list(field) if round_ < peer_rounds else list(field)[:2]
        for attach in shuffled(playing):
            samples[attach].append(field[attach].run(shape))
    bare = samples.pop(tracers.nothing)
    cpu = {attach: added(own, bare) for attach, own in samples.items()}
    for attach, own in samples.items():
        contender, (written, worked) = field[attach], before[attach]
        worker, worker_seconds = contender.worker(), worker_cpu(contender) - worked
        cells = [
            attach.__name__,
            steps,
            "{:.2f} ± {:.2f}".format(*(1e3 * seconds for seconds in cpu[attach])),
            f"{(p99(own) - p99(bare)) * 1e3:.1f}",
            f"{(own[-1].peak_bytes - bare[-1].peak_bytes) / 1e6:.0f}",
            f"{(contender.written() - written) / len(own) / runs / 1e6:.2f}",
            f"{worker_seconds / len(own) / runs / steps * 1e3:.1f}" if worker else "",
            f"{worker.memory_info().rss / 1e6:.0f}" if worker else "",
        ]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
    for contender in field.values():
        contender.close()
    return cpu, statistics.median(each.cpu for each in bare)


def compare(name, quick, plan):
    workload_class, peers = WORKLOADS[name]
    workload = warmed(workload_class)
    print(f"\n{workload_class.__name__}\n")
    print(
        "| Tracer | Steps | CPU, ms a step | p99 latency, ms | Peak memory, MB | Written, MB a run "
        "| Worker CPU, ms a step | Worker memory, MB |\n|---|" + "--:|" * 7
    )
    results = {
        shape.steps: measure(workload, peers, shape, *(max(2, n // 4) if quick else n for n in ns))
        for shape, ns in plan.items()
    }
    print()
    for steps, (cpu, bare) in results.items():
        ours, error = cpu[tracers.agentguard]
        fastest = min(peers, key=lambda peer: cpu[peer][0])
        ratio = cpu[fastest][0] / max(ours, error)
        print(
            f"{steps} steps: 1/{ratio:.1f} of {fastest.__name__}'s CPU. "
            f"The agent alone takes {bare * 1e3:.1f} ms a step."
        )


if __name__ == "__main__":
    plan = next((plan for flag, plan in OTHER_ROUNDS.items() if flag in sys.argv), ROUNDS)
    for name in [each for each in WORKLOADS if each in sys.argv] or ["langchain", "llamaindex"]:
        in_own_process(compare, name, "--quick" in sys.argv, plan)

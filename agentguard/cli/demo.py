"""`agentguard demo`."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module

import click

from agentguard.cli.output import say
from agentguard.cli.show import print_run
from agentguard.demo import plain, script
from agentguard.engine.rules import ToolRule
from agentguard.engine.trips import CircuitBreakerException
from agentguard.guard import Guard
from agentguard.reports import trace
from agentguard.runtime.extras import MissingExtra
from agentguard.settings import Settings, load

Agent = Callable[[Guard, script.Script], None]

_FRAMEWORKS = {"LangChain": "langchain", "LlamaIndex": "llamaindex"}
_SHOWN = {"recovers from a 404 and finishes": script.RECOVERS, "loops on a 404": script.LOOPS}
_CUSTOMERS = ("acme", "globex", "initech")
_FILLER = [
    *[script.ORDER_STATUS, script.REFUND, script.RECOVERS, script.ORDER_STATUS] * 9,
    *[script.LOOPS, script.DITHERS] * 2,
]


@click.command("demo")
def command() -> None:
    """Run real agents on a scripted model: one recovers, one loops and is stopped.

    It needs no key and no network. The runs are stored with the label demo=true.
    """
    guard, agents = _guard(), _agents()
    say("The agents are real. The model is scripted: no request is sent and nothing is spent.")
    say("Costs are what the same tokens would cost at the named model's list price.", "dim")
    for framework, agent in agents.items():
        for story, plan in _SHOWN.items():
            say(f"\n{framework}: an agent that {story}", "bold underline")
            stored = trace(_play(guard, agent, plan, _CUSTOMERS[0]))
            print_run(stored, list(stored.tree()))
    cast = list(agents.values())
    with ThreadPoolExecutor(4) as pool:
        played = [
            pool.submit(_play, guard, cast[n // 4 % len(cast)], plan, _CUSTOMERS[n % 3])
            for n, plan in enumerate(_FILLER)
        ]
    more = len([each.result() for each in played])
    say(f"\nStored these and {more} more runs, labelled demo=true, in {guard.settings.home}.")
    say("Next: agentguard runs | agentguard show | agentguard stats | agentguard dashboard")


def _guard() -> Guard:
    """The user's store, but not their limits, budgets or alerts: scripted runs page nobody."""
    own = load()
    kept = ("home", "payloads", "payload_ttl", "ner_model")
    tools = {"search_docs": ToolRule(fee="0.001")}
    return Guard.from_settings(Settings(tools=tools, **{key: getattr(own, key) for key in kept}))


def _agents() -> dict[str, Agent]:
    agents: dict[str, Agent] = {}
    for framework, module in _FRAMEWORKS.items():
        try:
            agents[framework] = import_module(f"agentguard.demo.{module}").run
        except MissingExtra as missing:
            say(f"Leaving out {framework}. {missing}", "dim")
    return agents or {"No framework": plain.run}


def _play(guard: Guard, agent: Agent, plan: script.Script, customer: str) -> str:
    labels = {"demo": "true", "customer": customer}
    with (
        suppress(CircuitBreakerException),
        guard.run(plan.name, labels=labels, revenue="0.05") as run,
    ):
        agent(guard, plan)
    return run.id

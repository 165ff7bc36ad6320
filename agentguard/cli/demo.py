"""`agentguard demo`."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module
from types import ModuleType

import click

from agentguard.cli.output import say
from agentguard.cli.show import print_run
from agentguard.cost import vocabularies
from agentguard.demo import plain, script
from agentguard.engine.rules import ToolRule
from agentguard.engine.trips import CircuitBreakerException
from agentguard.guard import Guard
from agentguard.payloads import waiter
from agentguard.reports import trace
from agentguard.runtime.extras import MissingExtra
from agentguard.settings import Settings, load
from agentguard.store.demo import demo_home
from agentguard.views.shell import runnable

Agent = Callable[[Guard, script.Script], object]

_FRAMEWORKS = {"LangChain": "langchain", "LlamaIndex": "llamaindex"}
_SHOWN = [
    ("recovers from a 404 and finishes", "run", script.RECOVERS),
    ("loops on a 404", "run", script.LOOPS),
    ("is told of its loop, and finds another way", "run_softly", script.TAKES_THE_HINT),
    ("ignores that, and lands with an answer", "run_softly", script.LOOPS),
]
_CUSTOMERS = ("acme", "globex", "initech")
_FILLER = [
    *[script.ORDER_STATUS, script.REFUND, script.RECOVERS, script.ORDER_STATUS] * 9,
    *[script.LOOPS, script.DITHERS] * 2,
]


@click.command("demo")
def command() -> None:
    """Run real agents on a scripted model: they recover, are stopped, or land with an answer.

    It needs no key and no network. The runs go to a store of their own, which other commands
    show while yours is empty, or with --demo.
    """
    own = load()
    guard, agents = _guard(own), _agents()
    say("The agents are real. The model is scripted: no request is sent and nothing is spent.")
    say("Costs are what the same tokens would cost at the named model's list price.", "dim")
    for framework, module in agents.items():
        for story, function, plan in _SHOWN:
            if (agent := getattr(module, function, None)) is None:  # Landing needs a framework.
                continue
            say(f"\n{framework}: an agent that {story}", "bold underline")
            stored = trace(_play(guard, agent, plan, _CUSTOMERS[0]), home=guard.settings.home)
            print_run(stored, list(stored.tree()))
    cast = [module.run for module in agents.values()]
    with ThreadPoolExecutor(4) as pool:
        played = [
            pool.submit(_play, guard, cast[n // 4 % len(cast)], plan, _CUSTOMERS[n % 3])
            for n, plan in enumerate(_FILLER)
        ]
    more = len([each.result() for each in played])
    say(f"\nStored these and {more} more runs, apart from your own, in {guard.settings.home}.")
    say("Next:")
    for name in ("runs", "show", "stats", "dashboard"):
        say(f"  {runnable(f'agentguard {name} --demo')}")


def _guard(own: Settings) -> Guard:
    """Not the user's store, limits, budgets or alerts: scripted runs page nobody."""
    home = demo_home(own.home)
    with suppress(OSError):  # The recorder says what is wrong with a home that cannot be written.
        own.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        waiter.forgo(home)
    vocabularies.look_in(own.home)
    kept = {key: getattr(own, key) for key in ("payloads", "payload_ttl", "ner_model")}
    tools = {"search_docs": ToolRule(fee="0.001")}
    return Guard.from_settings(Settings(home=home, service="demo", tools=tools, **kept))


def _agents() -> dict[str, ModuleType]:
    agents = {}
    for framework, module in _FRAMEWORKS.items():
        try:
            agents[framework] = import_module(f"agentguard.demo.{module}")
        except MissingExtra as missing:
            say(f"Leaving out {framework}. {missing}", "dim")
    return agents or {"No framework": plain}


def _play(guard: Guard, agent: Agent, plan: script.Script, customer: str) -> str:
    labels = {"demo": "true", "customer": customer}
    with (
        suppress(CircuitBreakerException),
        guard.run(plan.name, labels=labels, revenue="0.05") as run,
    ):
        if answer := agent(guard, plan):
            say(f"Its answer: {answer}")
    return run.id

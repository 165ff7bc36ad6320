"""The agents that `benchmarks.caps` runs under each guard, in that guard's Python.

agentguard47 also installs a module named `agentguard`, so each guard imports its own on need.
"""

import contextvars
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

CALLS_FOR_A_DOLLAR = 16  # What $1 buys the agent of the first scenario.

SCENARIOS = {
    "One agent": {},
    "Streamed": {"streamed": True},
    "One large prompt": {"words": 900_000},
    "32 threads": {"threads": 32},
    "4 processes of 8 threads": {"processes": 4, "threads": 8},
    "Long replies": {"threads": 32, "max_tokens": None},
}


def ours():
    from agentguard_langchain import AgentGuardHandler

    loop_rules_off = {"max_no_progress": None, "max_cycles": None}
    handler = AgentGuardHandler(daily_budget=1, home=Path("home"), payloads=False, **loop_rules_off)
    return [handler], []


def agentguard47_parts():
    from agentguard import BudgetGuard, JsonFileStateStore, JsonlFileSink, Tracer

    budget = BudgetGuard(max_cost_usd=1, store=JsonFileStateStore("budget.json"), key="all")
    return Tracer(sink=JsonlFileSink("trace.jsonl")), budget


def agentguard47_callback():
    from agentguard.integrations.langchain import AgentGuardCallbackHandler

    tracer, budget = agentguard47_parts()
    return [AgentGuardCallbackHandler(tracer, budget_guard=budget)], []


def agentguard47_patch():
    from agentguard import patch_openai

    patch_openai(*agentguard47_parts())
    return [], []


def agentbudget_callback():
    from agentbudget import AgentBudget
    from agentbudget.integrations.langchain import LangChainBudgetCallback

    return [LangChainBudgetCallback(1, AgentBudget(1, max_repeated_calls=10**6).session())], []


def agentbudget_patch():
    import agentbudget

    agentbudget.init(1, max_repeated_calls=10**6)
    return [], []


def call_limit():
    from langchain.agents.middleware import ModelCallLimitMiddleware

    return [], [ModelCallLimitMiddleware(run_limit=CALLS_FOR_A_DOLLAR, exit_behavior="error")]


GUARDS = {
    "agentguard": ours,
    "agentguard47 callback": agentguard47_callback,
    "agentguard47 client patch": agentguard47_patch,
    "agentbudget callback": agentbudget_callback,
    "agentbudget client patch": agentbudget_patch,
    "LangChain's call limit": call_limit,
}


def search(query: str) -> str:
    """Search the web."""
    return query + " word" * 1000


def run_agents(guard, url, threads=1, words=20_000, streamed=False, max_tokens=500):
    """Run until stopped, and name the errors that did it."""
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    callbacks, middleware = GUARDS[guard]()
    options = {"streaming": True, "stream_usage": True} if streamed else {}
    if guard == "agentguard47 callback":  # Given to the agent, it fails on the graph's events.
        options["callbacks"], callbacks = callbacks, []
    model = ChatOpenAI(
        model="gpt-4.1", base_url=url, api_key="x", max_retries=0, max_tokens=max_tokens, **options
    )
    agent = create_agent(model, [search], middleware=middleware)
    question, config = {"messages": "word " * words}, {"callbacks": callbacks}
    with ThreadPoolExecutor(threads) as pool:
        runs = [
            pool.submit(contextvars.copy_context().run, agent.invoke, question, config)
            for _ in range(threads)
        ]
    return {type(run.exception()).__name__ for run in runs}


def main(guard, scenario, url):
    shape = dict(SCENARIOS[scenario])
    processes = shape.pop("processes", 1)
    if processes == 1:
        endings = run_agents(guard, url, **shape)
    else:
        with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
            jobs = [pool.submit(run_agents, guard, url, **shape) for _ in range(processes)]
            endings = set().union(*(job.result() for job in jobs))
    print(",".join(sorted(endings)))


if __name__ == "__main__":
    main(*sys.argv[1:])

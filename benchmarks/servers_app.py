"""The FastAPI app and the Celery task that `benchmarks.servers` deploys.

HANDLER says where the handler is built: at `import`, in each `request`, or nowhere (`variable`).
"""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from celery import Celery
from fastapi import FastAPI
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

from agentguard import CircuitBreakerException, Guard

WHERE = os.environ["HANDLER"]
if WHERE != "variable":
    from agentguard_langchain import AgentGuardHandler


def fetch(url: str) -> str:
    """Fetch a page."""
    return "Refunds are paid within 14 days."


def build_agent(**options: Any) -> Any:
    url = os.environ["MODEL_URL"]
    model = ChatOpenAI(model="gpt-4o", base_url=url, api_key="x", max_tokens=100, **options)
    return create_agent(model, [fetch])


def arguments(question: str, customer: str) -> tuple[Any, Any]:
    callbacks = [AgentGuardHandler()] if WHERE == "request" else shared
    config = {"callbacks": callbacks, "metadata": {"customer": customer}}
    return {"messages": [("user", question)]}, config


@contextmanager
def answering() -> Iterator[dict[str, object]]:
    answer: dict[str, object] = {"pid": os.getpid(), "outcome": "ok"}
    try:
        yield answer
    except CircuitBreakerException as trip:
        answer["outcome"] = trip.reason


agent = build_agent()
shared = [AgentGuardHandler()] if WHERE == "import" else []
if shared:
    import httpx2

    # So the workers are forked from a process with open files, live threads and a full queue.
    with httpx2.Client() as client:
        build_agent(http_client=client).invoke(*arguments("warm up", "internal"))


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    yield
    Guard().flush(timeout=20)  # uvicorn then ends by the signal, which skips Python's exit hooks.


app = FastAPI(lifespan=lifespan)


@app.get("/sync")
def ask_in_a_thread(question: str, customer: str) -> dict[str, object]:
    with answering() as answer:
        agent.invoke(*arguments(question, customer))
    return answer


@app.get("/async")
async def ask_on_the_loop(question: str, customer: str) -> dict[str, object]:
    with answering() as answer:
        await agent.ainvoke(*arguments(question, customer))
    return answer


queue = Celery(broker=os.environ.get("BROKER_URL"), backend=os.environ.get("BROKER_URL"))


@queue.task(name="ask", autoretry_for=(Exception,), dont_autoretry_for=(CircuitBreakerException,))
def ask_in_a_task(question: str, customer: str) -> dict[str, object]:
    agent.invoke(*arguments(question, customer))
    return {"pid": os.getpid(), "outcome": "ok"}

"""Values planted wherever text can enter reach no file, log, alert, export or exception of ours."""

import json
import logging
import traceback
from contextlib import suppress

import pytest
from click.testing import CliRunner

from agentguard.cli.main import main
from agentguard.engine.trips import CircuitBreakerException
from agentguard.export.finetune import write_finetune
from agentguard.guard import Guard
from agentguard.payloads.texts import Texts
from agentguard.store.queries import Store
from tests.support.receiver import Receiver
from tests.support.server import Call, ModelServer, Reply
from tests.support.worker import files_holding

KEY = "sk-proj-" + "Zq8vT2mXw4Rk7Lp1" * 3
CARD = 4111111111111111
SECRETS = ("planted.example", KEY, str(CARD), "Gonzalez", "hunter22")


def at(place):
    """A harmless word that shows the place was stored, and a value that must not be."""
    return f"{place}_marker {place}@planted.example"


def replies(*calls):
    return [Reply(at("thought"), [call]) for call in calls]


def lookup(note: str, card: int = 0, password: str = "") -> str:
    """Finds an order. schema_marker schema@planted.example"""
    if note.startswith("fail"):
        raise ValueError(at("exception"))
    return json.dumps({at("key"): f"{at('result')}\nCustomer Maria Gonzalez uses {KEY}"})


GOOD = Call("lookup", {"note": at("argument"), "card": CARD, "password": "hunter22"})
SCRIPT = replies(
    Call(GOOD.name, GOOD.args, id=at("callid")),
    Call(at("invented")),
    Call("lookup", {"note": "fail"}),
    GOOD,
)
PLACES = ["system", "question", "schema", "thought", "argument", "callid", "invented", "key"]
PLACES += ["result", "exception", "query", "document"]


def by_hand(guard, server):
    import openai

    client = openai.OpenAI(base_url=server.url, api_key="x")
    tools = [{"type": "function", "function": {"name": "lookup", "description": lookup.__doc__}}]
    messages = [
        {"role": "system", "content": at("system")},
        {"role": "user", "content": at("question")},
    ]
    with guard.run() as run:
        with run.tool("search", at("query")) as tool:
            tool.record([at("document")])
        while True:
            with run.model_call("gpt-4o", messages, tools=tools) as model:
                response = client.chat.completions.create(model="gpt-4o", messages=messages)
                model.record(response)
            messages.append(reply := response.choices[0].message.model_dump(exclude_none=True))
            [call] = reply["tool_calls"]
            result, args = "failed", json.loads(call["function"]["arguments"])
            if call["function"]["name"] == "lookup":
                with suppress(ValueError), run.tool("lookup", args, call_id=call["id"]) as tool:
                    tool.record(result := lookup(**args))
            messages.append({"role": "tool", "content": result, "tool_call_id": call["id"]})


def langchain(guard, server):
    from langchain.agents import create_agent
    from langchain.agents.middleware import ToolRetryMiddleware
    from langchain_core.documents import Document
    from langchain_core.retrievers import BaseRetriever
    from langchain_openai import ChatOpenAI

    from agentguard_langchain import AgentGuardHandler

    class Shelf(BaseRetriever):
        def _get_relevant_documents(self, query):
            return [Document(at("document"), metadata={"owner": at("metadata")})]

    config = {"callbacks": [AgentGuardHandler(guard)], "metadata": {"who": at("config")}}
    Shelf().invoke(at("query"), config)
    agent = create_agent(
        ChatOpenAI(model="gpt-4o", base_url=server.url, api_key=KEY),
        [lookup],
        system_prompt=at("system"),
        middleware=[ToolRetryMiddleware(max_retries=0)],
    )
    agent.invoke({"messages": [at("question")]}, config)


def llamaindex(guard, server):
    import asyncio

    from llama_index.core.agent.workflow import FunctionAgent
    from llama_index.core.callbacks import CallbackManager
    from llama_index.core.retrievers import BaseRetriever
    from llama_index.core.schema import NodeWithScore, TextNode
    from llama_index.llms.openai import OpenAI

    from agentguard_llamaindex import AgentGuardHandler

    class Shelf(BaseRetriever):
        def _retrieve(self, query_bundle):
            node = TextNode(text=at("document"), metadata={"owner": at("metadata")})
            return [NodeWithScore(node=node)]

    async def ask():
        await FunctionAgent(llm=llm, tools=[lookup], system_prompt=at("system")).run(at("question"))

    manager = CallbackManager([AgentGuardHandler(guard)])
    llm = OpenAI(model="gpt-4o", api_base=server.url, api_key=KEY, callback_manager=manager)
    Shelf(callback_manager=manager).retrieve(at("query"))
    asyncio.run(ask())


@pytest.mark.parametrize("drive", [by_hand, langchain, llamaindex])
def test_no_planted_value_is_kept_or_sent(drive, warm, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG, "agentguard")
    labels = {"case": drive.__name__, "customer": at("label")}
    with Receiver() as outside, ModelServer(SCRIPT) as server:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", outside.url)
        guard = Guard(webhook=outside.url, otlp=True, otlp_text=True)
        with pytest.raises(CircuitBreakerException) as trip, guard.run(at("name"), labels=labels):
            drive(guard, server)
        assert guard.flush(120)

    run_id = trip.value.run_id
    stored = b"".join(Texts(warm).contents(run_id)).decode()
    assert [place for place in PLACES if f"{place}_marker" not in stored] == []
    assert not files_holding(warm, *SECRETS)
    shown = CliRunner().invoke(main, ["show", run_id, "--full"]).output
    ours = [record.getMessage() for record in caplog.records if record.name == "agentguard"]
    raised = traceback.format_exception_only(trip.value), repr(trip.value.trip)
    everything = str([shown, ours, raised, [request.body for request in outside.requests]])
    assert "result_marker" in shown
    assert [secret for secret in SECRETS if secret in everything] == []

    trace = Store(warm).trace(run_id)
    Texts(warm).erase([run_id])
    assert not files_holding(warm, "_marker")
    assert Store(warm).trace(run_id) == trace


@pytest.mark.parametrize("drive", [langchain, llamaindex])
def test_an_agents_run_becomes_one_scrubbed_training_example(drive, warm, tmp_path):
    guard, file = Guard(), tmp_path / "train.jsonl"
    with (
        ModelServer([*replies(GOOD), f"Sent, says {drive.__name__}."]) as server,
        guard.run() as run,
    ):
        drive(guard, server)
    assert guard.flush(120)
    write_finetune(warm, file)
    Texts(warm).erase([run.id])
    [example] = map(json.loads, file.read_text().splitlines())
    system, _, asking, result, answer = example["messages"]
    assert (system["role"], answer["content"]) == ("system", f"Sent, says {drive.__name__}.")
    assert asking["tool_calls"][0]["id"] == result["tool_call_id"]
    [tool] = example["tools"]
    assert (
        tool["function"]["parameters"]
        == server.requests[0].body["tools"][0]["function"]["parameters"]
    )
    assert not files_holding(tmp_path, *SECRETS)

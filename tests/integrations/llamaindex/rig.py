"""LlamaIndex's real OpenAI client on the scripted server, and a tool that counts its runs."""

import json
from contextlib import contextmanager

import httpx2
import pytest
from llama_index.core import Settings, VectorStoreIndex
from llama_index.core.agent.workflow import CodeActAgent, FunctionAgent, ReActAgent
from llama_index.core.llms import ChatMessage
from llama_index.core.schema import TextNode
from llama_index.core.tools import FunctionTool
from llama_index.embeddings.openai import OpenAIEmbedding
from llama_index.llms.openai import OpenAI

from agentguard import CircuitBreakerException, Guard
from agentguard.engine.sinks import Sink
from agentguard_llamaindex import AgentGuardHandler
from tests.support.server import Call, Reply

URL = "https://example.com/a"
FETCH = Reply(calls=[Call("fetch", {"url": URL})])
REACT = Reply(f"Thought: I need it.\nAction: fetch\nAction Input: {json.dumps({'url': URL})}")
CODE = Reply(f"<execute>fetch({URL!r})</execute>")

_TLS = httpx2.create_ssl_context()  # Each new client would spend 20 ms on loading its own.


def turns(*replies):
    """A script that follows each conversation's own length, so that runs can share a server."""
    return lambda request: replies[min(request.turn, len(replies) - 1)]


@contextmanager
def stopped(reason="repeat"):
    with pytest.raises(CircuitBreakerException) as caught:
        yield caught
    assert caught.value.reason == reason


class _Runs(Sink):
    def __init__(self):
        self.by_id = {}

    def run_changed(self, run):
        self.by_id[run.id] = run


class _ToLoopback(httpx2.HTTPTransport):
    """Lets a client that believes it talks to OpenAI talk to the scripted server."""

    def __init__(self, server):
        super().__init__(verify=_TLS)
        self._origin = server.origin

    def handle_request(self, request):
        request.url = httpx2.URL(self._origin + request.url.path)
        return super().handle_request(request)


class Rig:
    def __init__(self, server):
        self.server = server
        self.ran = []
        self.result = lambda: "404 Not Found"
        self._runs = _Runs()
        server.script = [FETCH]

        def fetch(url: str) -> str:
            """Fetch a page."""
            self.ran.append(url)
            return self.result()

        self.fetch = FunctionTool.from_defaults(fetch)

    @property
    def counts(self):
        """Requests that reached the server, and tool bodies that ran."""
        return len(self.server.requests), len(self.ran)

    @property
    def runs(self):
        return list(self._runs.by_id.values())

    @property
    def run(self):
        (only,) = self.runs
        return only

    def tree(self, run=None):
        """Each span as `kind name`, indented by its depth."""
        depths, lines = {None: -1}, []
        for span in (run or self.run).spans:
            depths[span.id] = depths[span.parent_id] + 1
            lines.append(f"{'  ' * depths[span.id]}{span.kind} {span.name}")
        return lines

    def watched(self, **settings):
        """A Guard whose runs show in `runs`."""
        guard = Guard(**settings)
        guard.policy.sinks = [*guard.policy.sinks, self._runs]
        return guard

    def guard(self, **settings):
        """Guard every run."""
        guard = self.watched(**settings)
        Settings.callback_manager.add_handler(AgentGuardHandler(guard))
        return guard

    def _client_options(self):
        return {
            "api_base": self.server.url,
            "api_key": "x",
            "max_retries": 0,
            "http_client": httpx2.Client(verify=_TLS),
            "async_http_client": httpx2.AsyncClient(verify=_TLS),
        }

    def llm(self, kind=OpenAI, **options):
        return kind(**{"model": "gpt-4o", **self._client_options(), **options})

    def llm_at_openai(self):
        client = httpx2.Client(transport=_ToLoopback(self.server))
        return self.llm(api_base="https://api.openai.com/v1", http_client=client)

    def embedder(self, **options):
        return OpenAIEmbedding(model="text-embedding-3-small", **self._client_options(), **options)

    def index(self):
        """Its nodes come embedded, so building it makes no call."""
        nodes = [TextNode(text=text, embedding=[1.0] * 8) for text in ("Sky is blue.", "Sea too.")]
        return VectorStoreIndex(nodes, embed_model=self.embedder())

    def agent(self, kind=FunctionAgent, llm=None, tools=None, **options):
        llm = llm or self.llm()
        if kind is CodeActAgent:
            return kind(code_execute_fn=lambda code: self.fetch.fn(code), llm=llm, **options)
        return kind(tools=tools or [self.fetch], llm=llm, **options)

    def looping(self, kind, **options):
        self.server.script = [{ReActAgent: REACT, CodeActAgent: CODE}.get(kind, FETCH)]
        return self.agent(kind, **options)

    def by_hand(self, llm=None, ask=None, question="Read the page."):
        """The loop that people write themselves."""
        llm = llm or self.llm()
        ask = ask or llm.chat_with_tools
        history = [ChatMessage(question)]
        while True:
            response = ask([self.fetch], chat_history=history)
            history.append(response.message)
            calls = llm.get_tool_calls_from_response(response, error_on_no_tool_call=False)
            if not calls:
                return response
            history += [answer(call, self.fetch(**call.tool_kwargs)) for call in calls]


def answer(call, output):
    return ChatMessage(str(output), role="tool", additional_kwargs={"tool_call_id": call.tool_id})

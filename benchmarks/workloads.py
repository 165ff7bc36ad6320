"""Scripted agents for the speed benchmarks. The model runs in-process, so only callbacks differ."""

import asyncio
import json
import random
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import orjson

from benchmarks.results import orders, prose


@dataclass(frozen=True)
class Shape:
    steps: int = 20
    result_bytes: int = 2_048
    result: Callable = orders
    """Makes a tool's result."""
    parallel: int = 1
    """Calls in each turn."""
    pieces: int = 0
    """If set, each reply is streamed in this many tokens."""
    reports_usage: bool = True
    image_bytes: int = 0
    """A PNG of this size rides on each result."""
    new_system_prompt: bool = False
    """The system prompt changes at every turn, as one with the time in it does."""
    asynchronous: bool = False
    pause: float = 0
    """Seconds that the model takes to answer."""
    runs: int = 1
    """Runs between one flush and the next."""


class Play:
    """What the model and the tool say in one run. All of its text is new."""

    def __init__(self, shape):
        self.shape, self.ticks = shape, []
        dice = random.Random()
        self._tag = dice.getrandbits(32)
        self._results = [
            shape.result(dice, shape.result_bytes) for _ in range(shape.steps * shape.parallel)
        ]
        words = prose(dice, shape.pieces * 10).split()
        self.pieces = [f" {word}" for word in words[: shape.pieces]]

    def turn(self):
        """The next reply's calls as (id, arguments), and its input and output tokens."""
        step, shape = len(self.ticks), self.shape
        if shape.pause:
            time.sleep(shape.pause)
        self.ticks.append(time.perf_counter())
        calls = [
            (f"call_{self._tag}_{step}_{n}", {"page": step * shape.parallel + n})
            for n in range(shape.parallel if step < shape.steps - 1 else 0)
        ]
        return calls, 100 + step * shape.parallel * (shape.result_bytes // 5), 20 + shape.pieces

    def result(self, page):
        return self._results[page]


def _png(size):
    header = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\x04\0\0\0\x03\0"
    return header + random.randbytes(size)


class LangChain:
    def __init__(self):
        import base64

        from langchain.agents import create_agent, middleware
        from langchain_core.language_models import BaseChatModel
        from langchain_core.messages import AIMessage, AIMessageChunk
        from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
        from langchain_core.utils.function_calling import convert_to_openai_tool

        self.callbacks, self.play, owner = [], None, self

        def reply(kind):
            calls, sent, got = self.play.turn()
            usage = {"input_tokens": sent, "output_tokens": got, "total_tokens": sent + got}
            return kind(
                "" if calls else "Done.",
                tool_calls=[{"id": id_, "name": "read", "args": args} for id_, args in calls],
                usage_metadata=usage if self.play.shape.reports_usage else None,
            )

        class Model(BaseChatModel):
            model: str = "gpt-4o-mini"
            _llm_type = "scripted"

            def bind_tools(self, tools, **kwargs):
                return self.bind(tools=list(map(convert_to_openai_tool, tools)))

            def _should_stream(self, **kwargs):
                return bool(owner.play.pieces)

            def _generate(self, *args, **kwargs):
                return ChatResult(generations=[ChatGeneration(message=reply(AIMessage))])

            def _stream(self, *args, **kwargs):
                for piece in owner.play.pieces:
                    yield ChatGenerationChunk(message=AIMessageChunk(piece))
                yield ChatGenerationChunk(message=reply(AIMessageChunk))

        def read(page: int):
            """Read a page."""
            text = self.play.result(page)
            if not (size := self.play.shape.image_bytes):
                return text
            image = {"base64": base64.b64encode(_png(size)).decode(), "mime_type": "image/png"}
            return [{"type": "text", "text": text}, {"type": "image", **image}]

        clock = middleware.dynamic_prompt(lambda request: f"It is {time.time()}.")
        self._create_agent = partial(create_agent, Model(), [read])
        self._agents = {True: self._create_agent(middleware=[clock])}
        self.use_middleware()

    def use_middleware(self, *middleware):
        prompt = "You are a careful reader."
        self._agents[False] = self._create_agent(system_prompt=prompt, middleware=middleware)

    def run(self, play):
        self.play, agent = play, self._agents[play.shape.new_system_prompt]
        arguments = {"messages": [("user", "Read it all.")]}, {"callbacks": self.callbacks}
        if play.shape.asynchronous:
            asyncio.run(agent.ainvoke(*arguments))
        else:
            agent.invoke(*arguments)


class LangChainOnOpenAI(LangChain):
    """OpenAI's client over a scripted transport, with nested arguments and labels."""

    def __init__(self):
        import httpx2
        from langchain.agents import create_agent
        from langchain_openai import ChatOpenAI

        self.callbacks, self.play = [], None

        def search(page: int, query: str, filters: dict):
            """Search the orders."""
            return self.play.result(page)

        transport = httpx2.MockTransport(lambda _: httpx2.Response(200, json=self._completion()))
        model = ChatOpenAI(
            model="gpt-4o-mini",
            max_tokens=1000,
            api_key="none",
            base_url="http://127.0.0.1:9",
            http_client=httpx2.Client(transport=transport),
        )
        self._agent = create_agent(model, [search], system_prompt="You are a careful reader.")

    def _completion(self):
        calls, sent, got = self.play.turn()
        more = {"query": "late orders in the north", "filters": {"tags": ["paid"], "least": 0.5}}
        proposed = [
            {
                "id": id_,
                "type": "function",
                "function": {"name": "search", "arguments": json.dumps(args | more)},
            }
            for id_, args in calls
        ]
        message = {"role": "assistant", "content": "" if calls else "Done.", "tool_calls": proposed}
        return {
            "model": "gpt-4o-mini-2024-07-18",
            "service_tier": "default",
            "choices": [{"index": 0, "finish_reason": "stop", "message": message}],
            "usage": {
                "prompt_tokens": sent,
                "completion_tokens": got,
                "total_tokens": sent + got,
                "prompt_tokens_details": {"cached_tokens": sent // 2},
            },
        }

    def run(self, play):
        self.play = play
        labels = {"customer": "acme", "thread_id": str(id(play))}
        config = {"callbacks": self.callbacks, "metadata": labels}
        self._agent.invoke({"messages": [("user", "Read it all.")]}, config)


class LlamaIndex:
    def __init__(self):
        from llama_index.core.agent.workflow import FunctionAgent
        from llama_index.core.base.llms import types
        from llama_index.core.llms.callbacks import llm_chat_callback
        from llama_index.core.llms.mock import MockFunctionCallingLLM

        self.play, owner = None, self

        def reply():
            calls, sent, got = self.play.turn()
            blocks = [
                types.ToolCallBlock(tool_call_id=id_, tool_name="read", tool_kwargs=args)
                for id_, args in calls
            ]
            text = types.TextBlock(text="".join(self.play.pieces) or "Done.")
            usage = {"prompt_tokens": sent, "completion_tokens": got}
            return types.ChatResponse(
                message=types.ChatMessage(role="assistant", blocks=[text, *blocks]),
                raw={"usage": usage} if self.play.shape.reports_usage else None,
            )

        class Model(MockFunctionCallingLLM):
            @property
            def metadata(self):
                return types.LLMMetadata(
                    model_name="gpt-4o-mini", is_function_calling_model=True, context_window=10**9
                )

            @llm_chat_callback()
            async def achat(self, messages, **kwargs):
                return reply()

            @llm_chat_callback()
            async def astream_chat(self, messages, **kwargs):
                async def pieces():
                    so_far = types.ChatMessage(role="assistant", content="")
                    for piece in owner.play.pieces:
                        yield types.ChatResponse(message=so_far, delta=piece)
                    yield reply()

                return pieces()

        async def read(page: int):
            """Read a page."""
            text = self.play.result(page)
            if not (size := self.play.shape.image_bytes):
                return text
            return [types.TextBlock(text=text), types.ImageBlock(image=_png(size))]

        self._agent = lambda streaming: FunctionAgent(
            llm=Model(),
            tools=[read],
            system_prompt="You are a careful reader.",
            streaming=streaming,
        )
        self._agents = {}

    def wrap_agents(self, wrap):
        self._agents = {streaming: wrap(self._agent(streaming)) for streaming in (False, True)}

    def run(self, play):
        self.play, streaming = play, bool(play.pieces)
        if streaming not in self._agents:  # Built late, so that a tracer is in place first.
            self._agents[streaming] = self._agent(streaming)

        async def ask():
            await self._agents[streaming].run(user_msg="Read it all.", max_iterations=10**6)

        asyncio.run(ask())


class Scopes:
    """A hand-written loop. `guard` is None for the loop alone."""

    guard = None

    def run(self, play):
        messages = [{"role": "user", "content": "Read it all."}]
        if self.guard is None:
            while calls := self._answer(play, messages)["choices"][0]["message"]["tool_calls"]:
                messages += [self._result(play, call) for call in calls]
            return
        with self.guard.run() as run:
            while True:
                with run.model_call("gpt-4o-mini", messages) as model:
                    for piece in play.pieces:
                        model.stream(piece)
                    model.record(response := self._answer(play, messages))
                if not (calls := response["choices"][0]["message"]["tool_calls"]):
                    return
                for call in calls:
                    with run.tool(
                        "read", call["function"]["arguments"], call_id=call["id"]
                    ) as tool:
                        messages.append(self._result(play, call))
                        tool.record(messages[-1]["content"])

    def _answer(self, play, messages):
        calls, sent, got = play.turn()
        proposed = [
            {"id": id_, "function": {"name": "read", "arguments": json.dumps(args)}}
            for id_, args in calls
        ]
        messages.append({"role": "assistant", "content": None, "tool_calls": proposed})
        usage = {"prompt_tokens": sent, "completion_tokens": got}
        return {"choices": [{"message": messages[-1]}], "usage": usage}

    def _result(self, play, call):
        text = play.result(json.loads(call["function"]["arguments"])["page"])
        return {"role": "tool", "tool_call_id": call["id"], "content": text}


class RawHttp(Scopes):
    """The same loop with no scopes, posting to a scripted transport. The HTTP adapter sees it."""

    def __init__(self):
        import httpx2

        self._pieces = []
        transport = httpx2.MockTransport(lambda _: httpx2.Response(200, content=iter(self._pieces)))
        self._client = httpx2.Client(transport=transport, base_url="http://127.0.0.1:9/v1")

    def run(self, play):
        messages = [{"role": "user", "content": "Read it all."}]
        with self.guard.run() if self.guard else nullcontext():
            while True:
                body = {
                    "model": "gpt-4o-mini",
                    "messages": [*messages],
                    "stream": bool(play.pieces),
                }
                response = self._answer(play, messages)
                self._pieces = _events(play, response) if play.pieces else [orjson.dumps(response)]
                self._client.post("/chat/completions", content=orjson.dumps(body))
                if not (calls := messages[-1]["tool_calls"]):
                    return
                messages += [self._result(play, call) for call in calls]


def _events(play, response):
    calls = response["choices"][0]["message"]["tool_calls"]
    deltas = [{"content": piece} for piece in play.pieces]
    deltas.append({"tool_calls": [{"index": n, **call} for n, call in enumerate(calls)]})
    events = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    events.append({"choices": [], "usage": response["usage"]})
    return [*(b"data: %b\n\n" % orjson.dumps(event) for event in events), b"data: [DONE]\n\n"]

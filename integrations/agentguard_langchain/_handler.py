"""The callback handler. It translates events, and holds no state of any run."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Unpack
from uuid import UUID
from weakref import ref

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult

from agentguard.engine import trips
from agentguard.guard import Guard
from agentguard.providers.usage import pick
from agentguard.registry import guard_for
from agentguard.runtime.faults import contain
from agentguard.settings import Options
from agentguard.tracking.continuation import Clue
from agentguard.tracking.model import ModelCall
from agentguard.tracking.span import NO_LABELS, Frame
from agentguard.tracking.tool import ToolRun
from agentguard_langchain import _frames, _translate
from agentguard_langchain._chains import Chain, control_flow, is_branch, open_chain

try:
    from langchain_core.exceptions import ModelError
except ImportError:  # Before 1.6. The retry middleware then tries again, and the latch refuses it.
    from langchain_core.exceptions import LangChainException as ModelError  # type: ignore[assignment]

Json = Mapping[str, Any]

last_root: ContextVar["ref[Frame] | None"] = ContextVar("agentguard_last_root", default=None)
"""A handler in a chain's constructor hears only that chain: the hook follows what it calls."""

_last_call: ContextVar["ref[ModelCall] | None"] = ContextVar("agentguard_last_call", default=None)
"""LangChain does not name a model as the parent of one that it wraps."""


class CircuitBreakerException(trips.CircuitBreakerException, ModelError):
    """As a `ModelError` that is not retryable, it passes through the retry middleware."""


def _contain(error: Exception, event: str) -> None:
    # Each callback catches for itself: a decorator would pack and unpack its arguments again.
    contain(error, event, CircuitBreakerException)


class AgentGuardHandler(BaseCallbackHandler):
    """Pass it in `callbacks`. It takes a Guard, or a Guard's settings, or nothing."""

    raise_error = True
    run_inline = True
    ignore_retry = ignore_custom_event = True
    ignore_chain = ignore_chat_model = ignore_llm = ignore_agent = False  # Not as properties.

    def __init__(self, guard: Guard | None = None, **settings: Unpack[Options]) -> None:
        self.guard = guard_for(guard, settings)
        _frames.silence.expect()

    def __deepcopy__(self, memo: object) -> "AgentGuardHandler":
        return self  # A copied model or agent stays under the same Guard.

    def on_chain_start(
        self,
        serialized: Json | None,
        inputs: Any,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        tags: list[str] | None = None,
        metadata: Json | None = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        try:
            if place := _frames.place(self.guard.policy, run_id, parent_run_id):
                parent, policy, entry = place
                name = name or pick(serialized, "name") or "chain"
                chain = open_chain(parent, policy, name, entry, tags or (), metadata or {})
                _frames.put(run_id, chain)
                if chain.entry:
                    last_root.set(ref(chain))
                    if chain.parent is None and metadata and "thread_id" in metadata:
                        chain.join_thread(metadata["thread_id"], inputs)
        except Exception as error:
            _contain(error, "on_chain_start")

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        try:
            if type(chain := _frames.get(run_id)) is Chain and chain.is_open:
                chain.leave_thread(outputs)
                chain.close()
        except Exception as error:
            _contain(error, "on_chain_end")

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        try:
            if type(chain := _frames.get(run_id)) is Chain and chain.is_open:
                chain.fail(error)
        except Exception as ours:
            _contain(ours, "on_chain_error")

    def on_chat_model_start(
        self,
        serialized: Json | None,
        messages: Sequence[Sequence[BaseMessage | str]],
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        tags: list[str] | None = None,
        metadata: Json | None = None,
        invocation_params: Json | None = None,
        options: Json | None = None,
        batch_size: int | None = None,
        **kwargs: Any,
    ) -> None:
        try:
            if place := _frames.place(self.guard.policy, run_id, parent_run_id):
                parent, policy, entry = place
                outer = (reference := _last_call.get()) and reference()
                if outer and outer.is_waiting and (parent is None or outer.order > parent.order):
                    parent, policy, entry = outer, self.guard.policy, False
                call = ModelCall(
                    parent,
                    policy,
                    entry=entry,
                    branch=is_branch(tags) if tags else False,
                    labels=_translate.labels(metadata) if metadata else NO_LABELS,
                    request=_translate.request(
                        serialized, messages[0], metadata or {}, invocation_params or {}, options
                    ),
                )
                _frames.put(run_id, call)
                _last_call.set(ref(call) if batch_size == 1 else None)
        except Exception as error:
            _contain(error, "on_chat_model_start")

    def on_llm_start(self, serialized: Json | None, prompts: list[str], **kwargs: Any) -> None:
        self.on_chat_model_start(serialized, [prompts], **kwargs)

    def on_llm_new_token(
        self, token: Any, *, chunk: Any = None, run_id: UUID, **kwargs: Any
    ) -> None:
        try:
            if type(call := _frames.get(run_id)) is ModelCall:
                call.stream(_translate.piece(token, chunk), self)
        except Exception as error:
            _contain(error, "on_llm_new_token")

    def on_stream_event(self, event: Any, *, run_id: UUID, **kwargs: Any) -> None:
        try:
            if type(call := _frames.get(run_id)) is ModelCall:
                call.stream(_translate.delta(event), (self, "blocks"))
        except Exception as error:
            _contain(error, "on_stream_event")

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        try:
            if type(call := _frames.get(run_id)) is ModelCall and call.is_open:
                reply, usage, model, free = _translate.reply(response)
                call.finish(reply, usage, model, free)
        except Exception as error:
            _contain(error, "on_llm_end")

    def on_tool_start(
        self,
        serialized: Json | None,
        input_str: str,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        tags: list[str] | None = None,
        metadata: Json | None = None,
        inputs: Json | None = None,
        tool_call_id: str | None = None,
        **kwargs: Any,
    ) -> None:
        try:
            proposed = tool_call_id is not None
            if place := _frames.place(self.guard.policy, run_id, parent_run_id, proposed):
                parent, policy, entry = place
                tool = ToolRun(
                    parent,
                    policy,
                    entry=entry,
                    branch=is_branch(tags) if tags else False,
                    labels=_translate.labels(metadata) if metadata else NO_LABELS,
                    call=_translate.tool(serialized or {}, input_str, inputs, tool_call_id or ""),
                )
                _frames.put(run_id, tool)
        except Exception as error:
            _contain(error, "on_tool_start")

    def on_tool_end(self, output: Any, *, run_id: UUID, **kwargs: Any) -> None:
        try:
            if type(tool := _frames.get(run_id)) is ToolRun and tool.is_open:
                result, failed = _translate.result(output)
                tool.finish(result, failed)
        except Exception as error:
            _contain(error, "on_tool_end")

    def on_retriever_start(
        self,
        serialized: Json | None,
        query: str,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        metadata: Json | None = None,
        **kwargs: Any,
    ) -> None:
        try:
            if place := _frames.place(self.guard.policy, run_id, parent_run_id):
                parent, policy, entry = place
                name, labels = kwargs.get("name") or "retriever", _translate.labels(metadata or {})
                frame = Frame(parent, policy, name, "retrieval", entry, labels=labels)
                _frames.put(run_id, frame)
                frame.bind(Clue((name, query)))
                frame.note("input", query)
        except Exception as error:
            _contain(error, "on_retriever_start")

    def on_retriever_end(
        self, documents: Sequence[Document], *, run_id: UUID, **kwargs: Any
    ) -> None:
        try:
            if frame := _frames.get(run_id):
                frame.note("output", _translate.documents(documents))
                frame.close()
        except Exception as error:
            _contain(error, "on_retriever_end")

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        try:
            if (frame := _frames.get(run_id)) and frame.is_open:
                frame.close(error, control_flow(error))
        except Exception as ours:
            _contain(ours, "on_llm_error")

    on_tool_error = on_retriever_error = on_llm_error

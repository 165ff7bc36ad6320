"""The callback handler. It translates events, and holds no state of any run."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar, Unpack
from uuid import UUID
from weakref import ref

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult

import agentguard
from agentguard import Guard
from agentguard.adapter import (
    Clue,
    ModelSpan,
    Options,
    Span,
    ToolSpan,
    contained,
    guard_for,
    pending_model,
    pick,
    set_pending_model,
    start_model,
    start_span,
    start_tool,
)
from agentguard_langchain import _internals, _spans, _translate
from agentguard_langchain._chains import Chain, control_flow, is_branch, open_chain

try:
    from langchain_core.exceptions import ModelError
except ImportError:  # Before 1.6. The retry middleware then tries again, and is refused.
    from langchain_core.exceptions import LangChainException as ModelError  # type: ignore[assignment]

P = ParamSpec("P")
T = TypeVar("T")
Json = Mapping[str, Any]

last_root: ContextVar["ref[Span] | None"] = ContextVar("agentguard_last_root", default=None)
"""A handler in a chain's constructor hears only that chain: the hook follows what it calls."""


class CircuitBreakerException(agentguard.CircuitBreakerException, ModelError):
    """As a `ModelError` that is not retryable, it passes through the retry middleware."""


def reporting(callback: Callable[P, T]) -> Callable[P, T | None]:
    """`contained`, with trips raised in the form that LangChain does not retry."""
    return contained(callback, CircuitBreakerException)


class AgentGuardHandler(BaseCallbackHandler):
    """Pass it in `callbacks`. It takes a Guard, or a Guard's settings, or nothing."""

    raise_error = True
    run_inline = True
    ignore_retry = ignore_custom_event = True
    ignore_chain = ignore_chat_model = ignore_llm = ignore_agent = False  # Not as properties.

    def __init__(self, guard: Guard | None = None, **settings: Unpack[Options]) -> None:
        self.guard = guard_for(guard, settings)
        self._guard: Guard | None = self.guard
        """None in the handler that only follows a run which is guarded already."""
        _spans.unused.expect()

    def __deepcopy__(self, memo: object) -> "AgentGuardHandler":
        return self  # A copied model or agent stays under the same Guard.

    @reporting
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
        guard = self._guard
        if guard is None and _spans.get(parent_run_id) is None:
            guard = _internals.guard_of_starting_graph()
        if place := _spans.place(guard, run_id, parent_run_id):
            parent, guard, entry = place
            name = name or pick(serialized, "name") or "chain"
            chain = open_chain(parent, guard, name, entry, tags or (), metadata or {})
            _spans.put(run_id, chain)
            if chain.entry:
                last_root.set(ref(chain))
                if metadata and "thread_id" in metadata:
                    chain.join_thread(metadata["thread_id"], inputs)

    @reporting
    def on_chain_end(self, outputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if type(chain := _spans.get(run_id)) is Chain and chain.is_open:
            chain.leave_thread(outputs)
            chain.close()

    @reporting
    def on_chain_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        if type(chain := _spans.get(run_id)) is Chain and chain.is_open:
            chain.fail(error)

    @reporting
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
        if place := _spans.place(self._guard, run_id, parent_run_id):
            parent, guard, entry = place
            # LangChain does not name a model as the parent of one that it wraps.
            if (outer := pending_model()) and (parent is None or outer.order > parent.order):
                parent, guard, entry = outer, self._guard, False
            request = _translate.request(
                serialized, messages[0], metadata or {}, invocation_params or {}, options
            )
            branch, labels = is_branch(tags), _translate.labels(metadata or {})
            try:
                span = start_model(
                    parent, guard, request, entry=entry, branch=branch, labels=labels
                )
            except BaseException:
                _internals.close_unsent_events()
                raise
            _spans.put(run_id, span)
            set_pending_model(span, batch_size)

    def on_llm_start(self, serialized: Json | None, prompts: list[str], **kwargs: Any) -> None:
        self.on_chat_model_start(serialized, [prompts], **kwargs)

    @reporting
    def on_llm_new_token(
        self, token: Any, *, chunk: Any = None, run_id: UUID, **kwargs: Any
    ) -> None:
        if type(call := _spans.get(run_id)) is ModelSpan:
            call.stream(_translate.piece(token, chunk), self)

    @reporting
    def on_stream_event(self, event: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if type(call := _spans.get(run_id)) is ModelSpan:
            call.stream(_translate.delta(event), (self, "blocks"))

    @reporting
    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        if type(call := _spans.get(run_id)) is ModelSpan and call.is_open:
            call.finish(_translate.reply(response))

    @reporting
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
        proposed = tool_call_id is not None
        if place := _spans.place(self._guard, run_id, parent_run_id, proposed):
            parent, guard, entry = place
            call = _translate.tool(serialized or {}, input_str, inputs, tool_call_id or "")
            branch, labels = is_branch(tags), _translate.labels(metadata or {})
            tool = start_tool(parent, guard, call, entry=entry, branch=branch, labels=labels)
            _spans.put(run_id, tool)

    @reporting
    def on_tool_end(self, output: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if type(tool := _spans.get(run_id)) is ToolSpan and tool.is_open:
            tool.finish(*_translate.result(output))

    @reporting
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
        if place := _spans.place(self._guard, run_id, parent_run_id):
            parent, guard, entry = place
            name, labels = kwargs.get("name") or "retriever", _translate.labels(metadata or {})
            span = start_span(parent, guard, name, "retrieval", entry=entry, labels=labels)
            _spans.put(run_id, span)
            _spans.last_retrieval.set(ref(span))
            span.bind(Clue((name, query)))
            span.note("input", query)

    @reporting
    def on_retriever_end(
        self, documents: Sequence[Document], *, run_id: UUID, **kwargs: Any
    ) -> None:
        if span := _spans.get(run_id):
            span.note("output", _translate.documents(documents))
            span.close()

    @reporting
    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        if (span := _spans.get(run_id)) and span.is_open:
            span.close(error, control_flow(error))

    on_tool_error = on_retriever_error = on_llm_error

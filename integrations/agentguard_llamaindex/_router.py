"""Sorts the dispatcher's spans and events. Most are none of ours, and cost one look-up."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from inspect import BoundArguments
from typing import Any

from llama_index.core.instrumentation.events.exception import ExceptionEvent
from llama_index.core.instrumentation.events.llm import (
    LLMChatEndEvent,
    LLMChatInProgressEvent,
    LLMCompletionEndEvent,
    LLMCompletionInProgressEvent,
)

from agentguard import CircuitBreakerException, SettingsError
from agentguard.adapter import (
    contained,
    locators,
)
from agentguard_llamaindex import (
    _agents,
    _embeddings,
    _engines,
    _internals,
    _llms,
    _tools,
    _workflows,
)
from agentguard_llamaindex._handler import is_ours
from agentguard_llamaindex._nodes import Node, current_span, here, streams

Opener = Callable[[str, Any, BoundArguments], Node | None]


def _both(opener: Opener, *methods: str) -> dict[str, Opener]:
    """Each method and its async twin."""
    return {prefix + method: contained(opener) for method in methods for prefix in ("", "a")}


_CALLS = _both(_llms.open_call, "chat", "complete", "stream_chat", "stream_complete")
_LLM = {
    **_CALLS,
    **_both(_llms.open_prediction, "structured_predict"),
    **_both(_engines.open_predict_and_call, "predict_and_call"),
}
# By name, so that nothing is imported for a kind of object that the program never uses.
_OPENERS: dict[str, dict[str, Opener]] = {
    "StructuredLLM": {},  # It only passes the call on.
    "BaseLLM": _LLM,
    "MultiModalLLM": _LLM,
    "BaseEmbedding": _both(
        _embeddings.open_call,
        "get_query_embedding",
        "get_text_embedding",
        "get_text_embedding_batch",
    ),
    "BaseTool": _both(_tools.open_call, "call", "__call__"),
    "BaseRetriever": _both(_engines.open_retrieval, "retrieve"),
    "BaseQueryEngine": _both(_engines.open_engine, "query"),
    "BaseChatEngine": _both(_engines.open_engine, "chat", "stream_chat"),
    "BaseSynthesizer": _both(_engines.open_engine, "synthesize"),
    "IngestionPipeline": _both(_engines.open_pipeline, "run"),
    "TransformComponent": _both(
        _engines.open_transformation, "__call__", "extract", "_parse_nodes"
    ),
    "BaseWorkflowAgent": _both(_agents.open_agent, "run"),
    "AgentWorkflow": _both(_agents.open_team, "run"),
    "Workflow": _both(_workflows.open_workflow, "run"),
}
_MAX_TYPES = 4096
_by_type: dict[type, dict[str, Opener]] = {}

_EVENTS: dict[type, Callable[[Any, Any], None]] = {
    LLMChatInProgressEvent: _llms.on_piece,
    LLMCompletionInProgressEvent: _llms.on_piece,
    LLMChatEndEvent: _llms.on_stream_end,
    LLMCompletionEndEvent: _llms.on_stream_end,
    ExceptionEvent: _llms.on_stream_error,
}
_EVENTS = {kind: contained(callback) for kind, callback in _EVENTS.items()}


def _classify(kind: type) -> dict[str, Opener]:
    if len(_by_type) >= _MAX_TYPES:
        _by_type.clear()
    theirs = (c for c in kind.__mro__ if c.__module__.startswith(("llama_index.", "workflows.")))
    _by_type[kind] = next((_OPENERS[c.__name__] for c in theirs if c.__name__ in _OPENERS), {})
    return _by_type[kind]


@contained
def _open_step(flow: _workflows.Flow, span_id: str, step: str, args: BoundArguments) -> Node | None:
    return flow.open_step(span_id, step, args)


@contained
def _exit(node: Node, result: object) -> None:
    try:
        node.exit(result)
    except (CircuitBreakerException, SettingsError):
        raise
    except Exception:
        node.close()  # Whatever we failed to read, the span is over and its money is due.
        raise


@contained
def _fail(node: Node, error: BaseException) -> None:
    node.close(error)


class _Listener:
    def enter(self, id_: str, args: BoundArguments, owner: Any, parent: Any) -> None:
        if owner is None:
            above = here.get()
            if not isinstance(above, _workflows.Flow) or above.span_id != parent:
                return
            step = _internals.method_of(id_)
            if above.steps and step not in above.steps:
                return
            node = _open_step(above, id_, step, args)
        else:
            openers = _by_type.get(type(owner))
            if openers is None:
                openers = _classify(type(owner))
            opener = openers.get(_internals.method_of(id_)) if openers else None
            node = opener(id_, owner, args) if opener else None
        if node is not None:
            here.set(node)

    def exit(self, id_: str, result: Any) -> None:
        node = here.get()
        if node is not None and node.span_id == id_:
            here.set(node.outer)
            _exit(node, result)

    def drop(self, id_: str, error: BaseException) -> None:
        node = here.get()
        if node is not None and node.span_id == id_:
            here.set(node.outer)
            _fail(node, error)

    def event(self, event: Any) -> None:
        callback = _EVENTS.get(type(event))
        if callback and (ticket := streams.get(event.span_id)) and ticket.node:
            callback(ticket, event)

    def requesting(self, event_id: str, options: dict[str, Any]) -> str:
        return _llms.on_request(event_id, options) or event_id

    @contextmanager
    def indexing(self, name: str, manager: Any) -> Iterator[None]:
        if (node := _engines.open_indexing(name, manager)) is None:
            yield
            return
        here.set(node)
        try:
            yield
        except BaseException as error:
            self.drop(name, error)
            raise
        self.exit(name, None)


def register() -> None:
    """Hook into LlamaIndex, once. Importing this package does it.

    From then on a run is guarded if it has a handler, if it starts inside a guarded run, or if
    `AGENTGUARD=1` or `agentguard.install()` has switched the global Guard on.
    """
    if current_span in locators:
        return
    listener = _Listener()
    _internals.hook(listener, is_ours)
    locators.append(current_span)
    if span := _internals.span_being_entered():
        # What we raise now is swallowed, so an LLM's call is admitted when it sends its request.
        span_id, args, owner, _ = span
        if _internals.is_a(owner, "BaseLLM") and _internals.method_of(span_id) in _CALLS:
            here.set(_llms.Deferred(span_id, owner, args))
        else:
            with suppress(CircuitBreakerException, SettingsError):
                listener.enter(*span)

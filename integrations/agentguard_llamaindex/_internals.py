"""All that we use of LlamaIndex beyond its public API.

Its dispatcher sees every agent, tool and token, but swallows what a handler raises. So we wrap the
dispatcher's own methods, where an exception reaches the code that is about to spend.
"""

import asyncio
import gc
import inspect
import sys
import weakref
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache, lru_cache, wraps
from importlib import metadata
from types import AsyncGeneratorType, CodeType, FrameType, GeneratorType
from typing import Any, Protocol

import llama_index.core
from llama_index.core import Settings
from llama_index.core.base.embeddings.base import BaseEmbedding
from llama_index.core.base.llms.base import BaseLLM
from llama_index.core.callbacks import CallbackManager, CBEventType, EventPayload
from llama_index.core.llms.callbacks import llm_chat_callback, llm_completion_callback
from llama_index_instrumentation.dispatcher import Dispatcher
from llama_index_instrumentation.span import active_span_id

from agentguard import SettingsError

Json = dict[str, Any]

AGENT_TURN, AGENT_TOOL = "run_agent_step", "call_tool"
"""The steps in which LlamaIndex's own agents call the model, and a tool."""

_UUID_SUFFIX = 37
_WORKFLOWS = "llama-index-workflows"
_PARAMETERS: dict[tuple[type, str], list[str]] = {
    (Dispatcher, "span_enter"): ["id_", "bound_args", "instance", "parent_id"],
    (Dispatcher, "span_exit"): ["id_", "bound_args", "instance", "result"],
    (Dispatcher, "span_drop"): ["id_", "bound_args", "instance", "err"],
    (Dispatcher, "event"): ["event"],
    (CallbackManager, "on_event_start"): ["event_type", "payload"],
    (CallbackManager, "as_trace"): ["trace_id"],
}
_PROVIDER_REQUESTS = [
    f"_{a}get_{what}"
    for a in ("", "a")
    for what in ("query_embedding", "text_embedding", "text_embeddings")
]
_INDEXING = frozenset(
    prefix + name
    for prefix in ("", "a")
    for name in (
        *("index_construction", "insert", "insert_nodes"),
        *("update", "update_ref_doc", "refresh", "refresh_ref_docs"),
    )
)


class UnsupportedVersion(SettingsError, ImportError):
    """As a `SettingsError`, it reaches the caller even from inside a callback."""

    def __init__(self, lacking: str) -> None:
        super().__init__(
            f"agentguard cannot guard llama-index-core {llama_index.core.__version__}, which lacks "
            f"{lacking}. Upgrade agentguard, or install llama-index-core 0.14.26 "
            "and llama-index-workflows 2.26."
        )


class Listener(Protocol):
    """What these raise reaches the code that made the span or the event."""

    def enter(self, id_: str, args: inspect.BoundArguments, owner: Any, parent: Any) -> None: ...
    def exit(self, id_: str, result: Any) -> None: ...
    def drop(self, id_: str, error: BaseException) -> None: ...
    def event(self, event: Any) -> None: ...
    def requesting(self, event_id: str, options: Json) -> str:
        """An LLM is about to send `options`. Its stream, if any, keeps the id that is returned."""

    def indexing(self, name: str, manager: Any) -> AbstractContextManager[None]:
        """It is entered around the work of building an index, or of adding to one."""


def _nested_code(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested_code(constant)


_RELAYS = [
    code
    for decorator in (llm_chat_callback, llm_completion_callback)
    for code in _nested_code(decorator.__code__)
    if {"event_id", "f_return_val"} <= set(code.co_freevars)
]
"""The generators through which LlamaIndex passes an LLM's stream."""
_RELAY_IDS = frozenset(map(id, _RELAYS))


def check() -> None:
    """Raise unless this version has all that we rely on."""
    for (owner, name), wanted in _PARAMETERS.items():
        method = getattr(owner, name, None)
        if not method or list(inspect.signature(method).parameters)[1:][: len(wanted)] != wanted:
            raise UnsupportedVersion(f"{owner.__name__}.{name}({', '.join(wanted)})")
    if not hasattr(Settings, "_callback_manager"):
        raise UnsupportedVersion("Settings._callback_manager")
    if len(_RELAYS) != 4:
        raise UnsupportedVersion("the stream wrappers of llm_chat_callback")
    for name in _PROVIDER_REQUESTS:
        if not hasattr(BaseEmbedding, name):
            raise UnsupportedVersion(f"BaseEmbedding.{name}")
    # Before that, a run's span is opened outside the task of its steps, and no loop is seen.
    with suppress(metadata.PackageNotFoundError):
        if [int(part) for part in metadata.version(_WORKFLOWS).split(".")[:2]] < [2, 16]:
            raise UnsupportedVersion(f"{_WORKFLOWS} 2.16 or later")


def hook(listener: Listener, is_ours: Callable[[object], bool]) -> None:
    check()
    enter, exit_, drop, event = listener.enter, listener.exit, listener.drop, listener.event
    dispatcher: Any = Dispatcher
    their_enter, their_exit = dispatcher.span_enter, dispatcher.span_exit
    their_drop, their_event = dispatcher.span_drop, dispatcher.event

    # We come first at a start and last at an end, so other handlers see whole spans or none.

    @wraps(their_enter)
    def span_enter(
        self: Any, id_: str, bound_args: Any, instance: Any = None, parent_id: Any = None, **kw: Any
    ) -> None:
        try:
            enter(id_, bound_args, instance, parent_id)
        except BaseException:
            active_span_id.set(parent_id)  # The dispatcher resets it only once a span has begun.
            raise
        their_enter(self, id_, bound_args, instance, parent_id, **kw)

    @wraps(their_exit)
    def span_exit(
        self: Any, id_: str, bound_args: Any, instance: Any = None, result: Any = None, **kw: Any
    ) -> None:
        their_exit(self, id_, bound_args, instance, result, **kw)
        exit_(id_, result)

    @wraps(their_drop)
    def span_drop(
        self: Any, id_: str, bound_args: Any, instance: Any = None, err: Any = None, **kw: Any
    ) -> None:
        their_drop(self, id_, bound_args, instance, err, **kw)
        drop(id_, err)

    @wraps(their_event)
    def dispatch(self: Any, event: Any, _ours: Any = event, **kw: Any) -> None:
        their_event(self, event, **kw)
        _ours(event)

    dispatcher.span_enter, dispatcher.span_exit = span_enter, span_exit
    dispatcher.span_drop, dispatcher.event = span_drop, dispatch
    _hook_requests(listener)
    _hook_indexing(listener)
    _remember_displaced_managers(BaseLLM, is_ours)
    _remember_displaced_managers(BaseEmbedding, is_ours)


def _hook_requests(listener: Listener) -> None:
    manager: Any = CallbackManager
    theirs = manager.on_event_start

    @wraps(theirs)
    def on_event_start(self: Any, event_type: Any, payload: Any = None, *a: Any, **kw: Any) -> str:
        event_id: str = theirs(self, event_type, payload, *a, **kw)
        if event_type is CBEventType.LLM and payload:
            return listener.requesting(event_id, payload.get(EventPayload.ADDITIONAL_KWARGS, {}))
        return event_id

    manager.on_event_start = on_event_start


def _hook_indexing(listener: Listener) -> None:
    """An index has no spans. It only names a trace on its manager, which may not hold a handler."""
    manager: Any = CallbackManager
    theirs = manager.as_trace

    @contextmanager
    def both(self: Any, trace_id: str) -> Iterator[None]:
        with listener.indexing(trace_id, self), theirs(self, trace_id):
            yield

    @wraps(theirs)
    def as_trace(self: Any, trace_id: str) -> Any:
        return (both if trace_id in _INDEXING else theirs)(self, trace_id)

    manager.as_trace = as_trace


_displaced: dict[int, Any] = {}


def _remember_displaced_managers(component: Any, is_ours: Callable[[object], bool]) -> None:
    """An index, an engine and `Settings` each overwrite the manager of a model they are given."""
    theirs = component.__setattr__

    def __setattr__(self: Any, name: str, value: Any) -> None:
        if name == "callback_manager":
            old = vars(self).get(name)
            if not sys._getframe(1).f_globals.get("__name__", "").startswith("llama_index."):
                _displaced.pop(id(self), None)  # The user means it.
            elif id(self) not in _displaced and _is_own(old) and any(map(is_ours, old.handlers)):
                _displaced[id(self)] = old
                weakref.finalize(self, _displaced.pop, id(self), None).atexit = False
        theirs(self, name, value)

    component.__setattr__ = __setattr__


def _is_own(manager: Any) -> bool:
    shared = Settings._callback_manager
    return manager is not None and (shared is None or manager.handlers is not shared.handlers)


def handlers_of(components: Sequence[object]) -> list[Any]:
    """Reading `Settings.callback_manager` would create one, which later LLMs would then share."""
    shared = Settings._callback_manager
    handlers = list(shared.handlers) if shared else []
    for component in components:
        own = getattr(component, "callback_manager", None)
        for manager in (own, _displaced.get(id(component))):
            if _is_own(manager):
                handlers += getattr(manager, "handlers", ())
    return handlers


def is_a(value: object, class_name: str) -> bool:
    """`isinstance` for a class that may be slow to import, or not installed."""
    return any(base.__name__ == class_name for base in type(value).__mro__)


def method_of(span_id: str) -> str:
    """A span's id is `Class.method-uuid`."""
    return span_id[:-_UUID_SUFFIX].rpartition(".")[2]


def _stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        yield frame
        frame = frame.f_back


def span_being_entered() -> tuple[str, inspect.BoundArguments, Any, Any] | None:
    """The span whose start is being dispatched, if we are being imported by a span handler."""
    for frame in _stack():
        if frame.f_code.co_qualname == "Dispatcher.span_enter":
            seen = frame.f_locals
            return seen["id_"], seen["bound_args"], seen["instance"], seen["parent_id"]
    return None


def _running_relay() -> Json:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and id(frame.f_code) not in _RELAY_IDS:
        frame = frame.f_back
    return frame.f_locals if frame else {}


def stream_being_pulled() -> object:
    """The event id of the LLM stream whose next piece this code is producing, if any.

    A generator runs in its consumer's context, so only the stack can tell.
    """
    return _running_relay().get("event_id")


_closing: set["asyncio.Task[None]"] = set()


def hang_up() -> None:
    """Close the stream being pulled. Its traceback would keep it open, and the provider writing."""
    chain = [_running_relay().get("f_return_val")]
    for link in chain:  # Closing a generator does not close the one that it loops over.
        if isinstance(link, GeneratorType | AsyncGeneratorType):
            chain += [
                each for each in gc.get_referents(link) if _streams(each) and each not in chain
            ]
    closers = [getattr(link, "aclose", None) or link.close for link in chain if link is not None]
    if pending := [result for close in closers if inspect.isawaitable(result := close())]:
        task = asyncio.ensure_future(_await_in_turn(pending))
        _closing.add(task)
        task.add_done_callback(_closing.discard)


def _streams(value: object) -> bool:
    sdk_stream = type(value).__name__ in ("Stream", "AsyncStream") and hasattr(value, "response")
    return sdk_stream or isinstance(value, GeneratorType | AsyncGeneratorType)


async def _await_in_turn(closings: Sequence[Awaitable[object]]) -> None:
    for closing in closings:
        await closing


def in_structured_output() -> bool:
    """Programs ask for structured output through tool calls, often with no span around them."""
    return any(_is_program(frame.f_code.co_filename) for frame in _stack())


@lru_cache(4096)
def _is_program(path: str) -> bool:
    return "/llama_index/core/program/" in path.replace("\\", "/")


@lru_cache(256)
def predicts_silently(llm: type, method: str) -> bool:
    """Some LLMs answer `structured_predict` straight from their SDK, with no chat call."""
    function = inspect.unwrap(getattr(llm, method))
    chats = {"chat", "achat"} & set(function.__code__.co_names)
    return function.__module__.startswith("llama_index.llms.") and not chats


@lru_cache(256)
def leaves_stream_to_base(llm: type, method: str) -> bool:
    """As in OpenAILike: an override that reports nothing, over a provider's method that does."""

    def reports(owner: type) -> bool:
        code = getattr(getattr(owner, method, None), "__code__", None)
        return code is not None and code.co_filename == llm_chat_callback.__code__.co_filename

    providers = (base for base in llm.__mro__ if base.__module__.startswith("llama_index.llms."))
    return "stream" in method and not reports(llm) and any(map(reports, providers))


def base_url(llm: object) -> str | None:
    fields, private = vars(llm), getattr(llm, "__pydantic_private__", None) or {}
    for client in (private.get("_aclient"), private.get("_client")):
        if url := getattr(client, "base_url", None):  # The user may have brought a client.
            return str(url)
    url = fields.get("azure_endpoint") or fields.get("api_base") or fields.get("base_url")
    return str(url) if url else None


def generation_config(llm: object) -> object:
    """Gemini's client keeps `max_tokens` here, and in no field."""
    return getattr(llm, "_generation_config", None)


def canceller(workflow: Any) -> Callable[[], object]:
    """What `handler.cancel_run()` does, for the run whose span is starting, from any thread."""
    from workflows.plugins.basic import get_current_run_id

    loop, run_id = asyncio.get_running_loop(), get_current_run_id()
    return lambda: asyncio.run_coroutine_threadsafe(
        workflow.runtime.get_external_adapter(run_id).cancel(), loop
    )


@cache
def report_sent_events(sent: Callable[[object], object]) -> None:
    """Steps that send events fan out, and nothing else says so."""
    from workflows import Context

    context: Any = Context
    theirs = context.send_event

    @wraps(theirs)
    def send_event(self: Any, message: Any, *args: Any, **kwargs: Any) -> None:
        sent(message)
        theirs(self, message, *args, **kwargs)

    context.send_event = send_event


@cache
def report_embedded_texts(embedder: type, done: Callable[[Any], object]) -> None:
    """No event says which texts missed the cache, or which batches went before a failure."""

    def reporting(theirs: Any) -> Any:
        def request(self: Any, *args: Any, **kwargs: Any) -> Any:
            vectors = theirs.__get__(self)(*args, **kwargs)
            done(next(iter([*args, *kwargs.values()])))
            return vectors

        async def arequest(self: Any, *args: Any, **kwargs: Any) -> Any:
            vectors = await theirs.__get__(self)(*args, **kwargs)
            done(next(iter([*args, *kwargs.values()])))
            return vectors

        return arequest if inspect.iscoroutinefunction(theirs) else request

    for name in _PROVIDER_REQUESTS:
        # Unbound, since an older wrapt fails on a method that is given `self` by hand.
        setattr(embedder, name, reporting(inspect.getattr_static(embedder, name)))

"""The callback handler. It translates events, and holds no state of any run."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, ParamSpec, Unpack
from uuid import UUID
from weakref import ref

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult

from agentguard.engine import trips
from agentguard.guard import Guard
from agentguard.registry import guard_for
from agentguard.settings import Options
from agentguard.tracking import ambient
from agentguard.tracking.continuation import Clue
from agentguard.tracking.frames import Frame
from agentguard.tracking.handlers import Silence, contained
from agentguard.tracking.models import ModelCall
from agentguard.tracking.policy import Policy
from agentguard.tracking.tools import ToolRun
from agentguard.tracking.usage import pick
from agentguard_langchain import _frames, _translate
from agentguard_langchain._batches import parent_in_batch
from agentguard_langchain._chains import Chain, control_flow, is_branch

try:
    from langchain_core.exceptions import ModelError
except ImportError:  # Before 1.6. The retry middleware then tries again, and the latch refuses it.
    from langchain_core.exceptions import LangChainException as ModelError  # type: ignore[assignment]

P = ParamSpec("P")
Json = Mapping[str, Any]

last_root: ContextVar["ref[Frame] | None"] = ContextVar("agentguard_last_root", default=None)
"""A handler in a chain's constructor hears only that chain: the hook follows what it calls."""

_last_call: ContextVar["ref[ModelCall] | None"] = ContextVar("agentguard_last_call", default=None)
"""LangChain does not name a model as the parent of one that it wraps."""

_silence = Silence('agent.invoke(question, {"callbacks": [AgentGuardHandler()]})')


class CircuitBreakerException(trips.CircuitBreakerException, ModelError):
    """As a `ModelError` that is not retryable, it passes through the retry middleware."""


def _event(callback: Callable[P, None]) -> Callable[P, None]:
    return contained(callback, CircuitBreakerException)


class AgentGuardHandler(BaseCallbackHandler):
    """Pass it in `callbacks`. It takes a Guard, or a Guard's settings, or nothing."""

    raise_error = True
    run_inline = True
    ignore_retry = True
    ignore_custom_event = True

    def __init__(self, guard: Guard | None = None, **settings: Unpack[Options]) -> None:
        self.guard = guard_for(guard, settings)
        _silence.expect()

    def __deepcopy__(self, memo: object) -> "AgentGuardHandler":
        return self  # A copied model or agent stays under the same Guard.

    def _policy(self, parent: Frame | None) -> Policy | None:
        return self.guard.policy

    def _place(
        self, run_id: UUID, parent_run_id: UUID | None
    ) -> tuple[Frame | None, Policy | None, bool] | None:
        """The parent and policy of a new frame and whether it is an entry, if one is needed."""
        _silence.heard = True
        seen = _frames.get(run_id)
        if seen is not None and seen.is_open:
            seen.see(self._policy(seen))
            return None
        announced = _frames.get(parent_run_id)
        parent = announced or ambient.current()
        parent = parent and parent_in_batch(parent)
        policy = self._policy(parent)
        return (parent, policy, announced is None) if parent or policy else None

    @_event
    def on_chain_start(
        self,
        serialized: Json | None,
        inputs: Any,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        tags: list[str] | None = None,
        metadata: Json | None = None,
        **kwargs: Any,
    ) -> None:
        if place := self._place(run_id, parent_run_id):
            parent, policy, entry = place
            name = kwargs.get("name") or pick(serialized, "name") or "chain"
            chain = Chain(parent, policy, name, inputs, tags or (), metadata or {}, entry=entry)
            _frames.put(run_id, chain)
            if entry:
                last_root.set(ref(chain))

    @_event
    def on_chain_end(self, outputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if isinstance(chain := _frames.get(run_id), Chain):
            chain.finish(None, outputs)

    @_event
    def on_chain_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        if isinstance(chain := _frames.get(run_id), Chain):
            chain.finish(error)

    @_event
    def on_chat_model_start(
        self, serialized: Json | None, messages: list[list[BaseMessage]], **kwargs: Any
    ) -> None:
        self._start_model(serialized, messages[0], kwargs)

    @_event
    def on_llm_start(self, serialized: Json | None, prompts: list[str], **kwargs: Any) -> None:
        self._start_model(serialized, prompts, kwargs)

    def _start_model(
        self, serialized: Json | None, prompt: Sequence[BaseMessage | str], event: Json
    ) -> None:
        if place := self._place(event["run_id"], event.get("parent_run_id")):
            parent, policy, entry = place
            metadata = event.get("metadata")
            outer = (reference := _last_call.get()) and reference()
            if outer and outer.is_waiting and (parent is None or outer.order > parent.order):
                parent, policy, entry = outer, self._policy(outer), False
            call = ModelCall(
                parent,
                policy,
                _translate.request(serialized, prompt, metadata, event),
                entry=entry,
                branch=is_branch(event.get("tags")),
                labels=_translate.labels(metadata),
            )
            _frames.put(event["run_id"], call)
            _last_call.set(ref(call) if event.get("batch_size") == 1 else None)

    @_event
    def on_llm_new_token(
        self, token: Any, *, chunk: Any = None, run_id: UUID, **kwargs: Any
    ) -> None:
        if isinstance(call := _frames.get(run_id), ModelCall):
            call.stream(_translate.piece(token, chunk), self)

    @_event
    def on_stream_event(self, event: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if isinstance(call := _frames.get(run_id), ModelCall):
            call.stream(_translate.delta(event), (self, "blocks"))

    @_event
    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        if isinstance(call := _frames.get(run_id), ModelCall) and call.is_open:
            reply, usage, model, free = _translate.reply(response)
            call.finish(reply, usage, model=model, free=free)

    @_event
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
        **kwargs: Any,
    ) -> None:
        if place := self._place(run_id, parent_run_id):
            parent, policy, entry = place
            name, args, known = _translate.tool(serialized, input_str, inputs)
            tool = ToolRun(
                parent,
                policy,
                name,
                args,
                kwargs.get("tool_call_id"),
                known=known,
                entry=entry,
                branch=is_branch(tags),
                labels=_translate.labels(metadata),
            )
            _frames.put(run_id, tool)

    @_event
    def on_tool_end(self, output: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if isinstance(tool := _frames.get(run_id), ToolRun) and tool.is_open:
            result, failed = _translate.result(output)
            tool.finish(result, failed=failed)

    @_event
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
        if place := self._place(run_id, parent_run_id):
            parent, policy, entry = place
            name, labels = kwargs.get("name") or "retriever", _translate.labels(metadata)
            frame = Frame(parent, policy, name, kind="retrieval", entry=entry, labels=labels)
            _frames.put(run_id, frame)
            frame.bind(Clue((name, query)))
            frame.note("input", query)

    @_event
    def on_retriever_end(
        self, documents: Sequence[Document], *, run_id: UUID, **kwargs: Any
    ) -> None:
        if frame := _frames.get(run_id):
            frame.note("output", _translate.documents(documents))
            frame.close()

    @_event
    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        if (frame := _frames.get(run_id)) and frame.is_open:
            frame.close(error, control_flow(error))

    on_tool_error = on_retriever_error = on_llm_error

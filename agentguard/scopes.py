"""Context managers that guard code which uses no framework."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from decimal import Decimal
from numbers import Integral
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from agentguard.engine.messages import ModelReply, ToolCall
from agentguard.engine.money import Dollars, parse_dollars, to_dollars, to_nanos
from agentguard.engine.records import Kind, Outcome, RunRecord, SpanRecord, Usage
from agentguard.engine.trips import Trip
from agentguard.providers.apis import read_response
from agentguard.providers.requests import ModelRequest
from agentguard.providers.wire import read_message
from agentguard.runtime.faults import contained
from agentguard.tracking import ambient
from agentguard.tracking.model import ModelSpan
from agentguard.tracking.run import Run
from agentguard.tracking.span import Span
from agentguard.tracking.tool import ToolSpan

if TYPE_CHECKING:
    from pandas import DataFrame

_close = contained(Span.close)
_finish_model, _finish_tool = contained(ModelSpan.finish), contained(ToolSpan.finish)


@contextmanager
def inside(span: Span) -> Iterator[None]:
    """Make `span` the parent of what the body starts, and close it if the body raises."""
    try:
        with ambient.within(span):
            yield
    except BaseException as error:
        _close(span, error)
        raise


def _tokens(name: str, count: object) -> int:
    if not isinstance(count, Integral) or isinstance(count, bool) or int(count) < 0:
        raise ValueError(f"Token counts are whole numbers from 0 up, not {name}={count!r}.")
    return int(count)


class ModelScope:
    """Tell it what the model answered. What you leave out is counted with tiktoken."""

    def __init__(self, call: ModelSpan) -> None:
        self._call = call

    def stream(self, text: str | None) -> None:
        """Pass each piece of a streamed reply. Raises to cut the stream."""
        self._call.stream(text or "")

    def record(
        self,
        response: object = None,
        *,
        text: str | None = None,
        tool_calls: Sequence[object] | None = None,
        **usage: int | None,
    ) -> None:
        """Settle the call, and raise if the reply completes a loop.

        `response` is OpenAI's, Anthropic's, Gemini's or Bedrock's, as an object or as JSON. For any
        other, give `text`, `tool_calls` (`{"id", "name", "args"}` each), `input_tokens`,
        `output_tokens` and, if you have them, `cache_read_tokens`, `cache_write_tokens` and
        `reasoning_tokens`.
        """
        given: dict[str, Any] = {k: _tokens(k, n) for k, n in usage.items() if n is not None}
        if self._call.drop_if_booked(response):
            return
        reply = read_response(response)
        if given:
            reply = ModelReply(reply.message, Usage(**given), reply.model)
        if text is not None or tool_calls is not None:
            said = {"role": "assistant", "content": text, "tool_calls": tool_calls}
            reply.message = read_message(said)
        _finish_model(self._call, reply)


class ToolScope:
    """Tell it what the tool returned, so that the rules on results can see it."""

    def __init__(self) -> None:
        self._outcome: tuple[object, bool] | None = None

    def record(self, result: object, *, error: bool = False) -> None:
        self._outcome = result, error


class RunScope:
    """The run of a `guard.run()` block. Its totals stay readable after the block."""

    def __init__(self, span: Span, run: Run) -> None:
        self._span, self._run = span, run
        self.record: RunRecord = run.record

    def __repr__(self) -> str:
        return f"<run {self.id} {self.outcome}: {self.steps} steps, ${self.cost}>"

    def _repr_html_(self) -> str:
        from agentguard.views.notebook.runs import run_html

        return run_html(self.record)

    def to_dataframe(self) -> "DataFrame":
        """One row for each span, with its own tokens and cost. It needs pandas."""
        from agentguard.views.notebook.runs import span_frame

        return span_frame(self.record)

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def cost(self) -> Decimal:
        """Dollars so far."""
        return to_dollars(self.record.nanos)

    @property
    def remaining(self) -> Decimal | None:
        """The least that its cap and its budgets have left, in dollars. None if it has neither."""
        nanos = self._run.budget.remaining(self._parent().labels)
        return None if nanos is None else to_dollars(nanos)

    @property
    def steps(self) -> int:
        return self.record.steps

    @property
    def spans(self) -> list[SpanRecord]:
        return list(self.record.spans)

    @property
    def outcome(self) -> Outcome:
        return self.record.outcome

    @property
    def trip(self) -> Trip | None:
        """What stopped or landed the run or, in `observe` mode, what would have."""
        return self.record.trip

    def mark(self, *, success: bool | None = None, revenue: Dollars | None = None) -> None:
        """Say whether the task succeeded, or what it earned. Also works after the block."""
        with self._run.lock:
            if revenue is not None:
                self.record.revenue_nanos = to_nanos(parse_dollars(revenue))
            if success is not None:
                self.record.success = bool(success)
            self._run.tell("run_changed")

    def _parent(self) -> Span:
        here = ambient.current()
        return here if here is not None and here.invocation is self._span.invocation else self._span

    @contextmanager
    def model_call(
        self,
        model: str,
        messages: str | Sequence[object] = (),
        *,
        max_tokens: int | None = None,
        tools: Sequence[object] = (),
        provider: str | None = None,
        service_tier: str | None = None,
        embedding: bool = False,
    ) -> Iterator[ModelScope]:
        """Guard one request. `messages` is a string, or a list in OpenAI's or Anthropic's form."""
        if not isinstance(model, str):
            raise TypeError(f"Pass the model's name, not a {type(model).__name__}.")
        request = ModelRequest(
            model,
            [messages] if isinstance(messages, str | Mapping) else list(messages),
            read_message,
            tools or (),
            provider,
            max_tokens=None if max_tokens is None else _tokens("max_tokens", max_tokens),
            service_tier=service_tier,
            kind="embedding" if embedding else "model",
        )
        call = ModelSpan(self._parent(), entry=True, request=request).start(None)
        with inside(call):
            yield ModelScope(call)
        _close(call)

    @contextmanager
    def tool(
        self, name: str, args: object = None, *, call_id: str | None = None
    ) -> Iterator[ToolScope]:
        """Guard one tool call: the block does not start if the call would complete a loop."""
        asked = ToolCall(call_id or "", name, args)
        call = ToolSpan(self._parent(), entry=True, call=asked).start(None)
        scope = ToolScope()
        with inside(call):
            yield scope
        if scope._outcome is not None:
            result, failed = scope._outcome
            _finish_tool(call, result, failed=failed)
        _close(call)

    @contextmanager
    def span(self, name: str, *, kind: Kind = "custom") -> Iterator[SpanRecord]:
        """Time any other work, such as a database query. `kind="agent"` is a nested agent."""
        if kind not in ("custom", "agent", "retrieval"):
            raise ValueError(f"kind is custom, agent or retrieval, not {kind!r}.")
        span = Span(self._parent(), str(name), kind, entry=True).open(None)
        span.bind()
        assert span.record is not None
        with inside(span):
            yield span.record
        _close(span)


_blocks: WeakValueDictionary[int, RunScope] = WeakValueDictionary()
"""What `guard.run()` yielded, by the `order` of its span."""


def scope_of_block(span: Span) -> RunScope:
    scope = _blocks[span.order] = RunScope(span, span.bind())
    return scope


def current_run() -> RunScope | None:
    """The run that this code is part of, as in a tool or a graph's node. None outside any."""
    here = span = ambient.current()
    while span is not None:
        if block := _blocks.get(span.order):
            return block
        span = span.parent
    return None if here is None else RunScope(here, here.bind())

"""Calls of an LLM, whole or streamed. Each is charged once, however many methods pass it on."""

from collections.abc import AsyncGenerator, Generator
from inspect import BoundArguments
from typing import Any

from agentguard import CircuitBreakerException
from agentguard.adapter import (
    Message,
    ModelReply,
    ModelRequest,
    ModelSpan,
    Outcome,
    as_text,
    contained,
    start_model,
)
from agentguard_llamaindex import _internals, _tools, _translate
from agentguard_llamaindex._agents import Turn
from agentguard_llamaindex._nodes import Node, Place, Ticket, here, locate, streams

_OPENAI = "https://api.openai.com/"


class Leg(Node):
    """One method on the way to the provider, as when `achat` calls `chat`, then `complete`."""

    span: ModelSpan
    passed_on = False
    ticket: Ticket | None = None
    """Held only until the stream has it."""

    def __init__(self, span_id: str, above: Node | None, call: "Call") -> None:
        super().__init__(span_id, above)
        self._call = call

    @property
    def call(self) -> "Call":
        return self._call

    def exit(self, result: object) -> None:
        ticket, self.ticket = self.ticket, None
        if not isinstance(result, Generator | AsyncGenerator):
            self.answered(result)
        elif ticket is not None:
            ticket.node, streams[self.span_id] = self, ticket
        else:  # A stream with no `llm_chat_callback` reports neither its pieces nor its end.
            self.close()

    def answered(self, response: Any) -> None:
        self.is_open = False
        if hasattr(response, "raw") and self.call.response is None:
            self.call.response = response

    def close(self, error: BaseException | None = None, outcome: Outcome | None = None) -> None:
        self.is_open = False


class Call(Leg):
    """The outermost method, which opens and settles the call."""

    response: Any = None
    """The innermost method's, which still has the provider's usage."""

    def __init__(self, span_id: str, place: Place, llm: Any, request: ModelRequest) -> None:
        Node.__init__(self, span_id, place.node)
        self.llm = llm
        self._turn = place.node if isinstance(place.node, Turn) else None
        if self._turn is not None:
            self._turn.prepare(request)
        elif place.node is not None and place.node.structured:
            request.structured = True
        else:
            request.structured |= _internals.in_structured_output()
        self.at_openai = request.provider == "openai" and (request.base_url or "").startswith(
            _OPENAI
        )
        self.span = start_model(
            place.parent, place.guard, request, entry=place.entry, may_exit=place.may_exit
        )
        place.admit(self.span)

    @property
    def call(self) -> "Call":
        return self

    def answered(self, response: Any) -> None:
        if hasattr(response, "raw"):
            reply = _translate.reply(response)
        else:
            reply = Message("assistant", "" if response is None else as_text(response))
            response = None
        try:
            if self._turn is None:
                self._settle(response, reply, judge=True)
                _tools.expect(reply.calls)
            else:
                judge = self._turn.runs_calls_of(reply)
                self._settle(response, reply, judge=judge)
                self._turn.answered(self.span, reply, judged=judge)
        finally:
            Node.close(self)

    def _settle(self, response: Any, reply: Message, *, judge: bool) -> None:
        source, self.response = self.response or response, None
        billed = ModelReply(None, None) if source is None else _translate.bill(source)
        billed.message = reply
        self.span.finish(billed, judge=judge)

    def close(self, error: BaseException | None = None, outcome: Outcome | None = None) -> None:
        try:
            if self.response is not None:  # It was billed, and then could not be parsed.
                self._settle(None, _translate.reply(self.response), judge=False)
        finally:
            Node.close(self, error, outcome)


class Deferred(Node):
    """A method that becomes a call only if it goes on to send a request itself."""

    is_open = False

    def __init__(self, span_id: str, llm: Any, args: BoundArguments) -> None:
        super().__init__(span_id, None)
        self.llm, self.args = llm, args


def open_call(span_id: str, llm: Any, args: BoundArguments) -> Node | None:
    if _internals.leaves_stream_to_base(llm.__class__, _internals.method_of(span_id)):
        return Deferred(span_id, llm, args)
    return _open(span_id, llm, args)


def _open(span_id: str, llm: Any, args: BoundArguments) -> Node | None:
    place = locate(llm)
    if not place.guarded:
        return None
    above = place.node
    if isinstance(above, Leg) and above.call.llm is llm:
        if not above.passed_on:
            above.passed_on = True
            leg = Leg(span_id, above, above.call)
            leg.span = above.span
            return leg
        # A second request, such as a retry, is billed beside the first.
        place = Place(above.span.parent or above.span, None, place.guards)
    options = args.arguments.get("kwargs") or {}
    prompt = _translate.first_argument(args, "messages", "prompt")
    request = _translate.request(llm, prompt or (), options)
    request.structured = isinstance(above, Leg) or "response_format" in options
    return Call(span_id, place, llm, request)


def open_prediction(span_id: str, llm: Any, args: BoundArguments) -> Node | None:
    if not _internals.predicts_silently(llm.__class__, _internals.method_of(span_id)):
        return None
    place = locate(llm)
    if not place.guarded:
        return None
    given = args.arguments
    prompt = given["prompt"].format_messages(**given.get("prompt_args", {}))
    request = _translate.request(llm, prompt, given.get("llm_kwargs") or {})
    request.tools, request.structured = [given["output_cls"].model_json_schema()], True
    return Call(span_id, place, llm, request)


@contained
def on_request(event_id: str, options: dict[str, Any]) -> str:
    leg = here.get()
    if isinstance(deferred := leg, Deferred):
        here.set(deferred.outer)
        leg = _open(deferred.span_id, deferred.llm, deferred.args) or deferred
        here.set(leg)
    if not isinstance(leg, Leg) or "stream" not in _internals.method_of(leg.span_id):
        return event_id
    if leg.call.at_openai and not _internals.is_a(leg.call.llm, "OpenAIResponses"):
        options.setdefault("stream_options", {"include_usage": True})
    leg.ticket = Ticket(event_id)
    return leg.ticket


def on_piece(ticket: Ticket, event: Any) -> None:
    if type(call := ticket.node) is Call:
        try:
            call.span.stream(_translate.piece(event.response))
        except CircuitBreakerException:
            _hang_up()
            raise


_hang_up = contained(_internals.hang_up)


def _retire(ticket: Ticket) -> Leg:
    leg, ticket.node = ticket.node, None
    assert isinstance(leg, Leg)
    del streams[leg.span_id]
    return leg


def on_stream_end(ticket: Ticket, event: Any) -> None:
    _retire(ticket).answered(event.response)


def on_stream_error(ticket: Ticket, event: Any) -> None:
    _retire(ticket).close(event.exception)

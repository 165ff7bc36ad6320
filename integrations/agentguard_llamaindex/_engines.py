"""Query engines, chat engines, synthesizers, retrievers, ingestion pipelines and indexing."""

from collections.abc import AsyncGenerator, Generator
from inspect import BoundArguments
from types import SimpleNamespace
from typing import Any

from agentguard.adapter import (
    Clue,
    Kind,
    Outcome,
    Span,
    contained,
    start_span,
)
from agentguard_llamaindex import _internals, _translate
from agentguard_llamaindex._nodes import Group, Node, Place, here, innermost, locate


class Engine(Group):
    """It stays open while the answer that it returned is still streaming."""

    def __init__(self, span_id: str, place: Place, name: str, kind: Kind, query: Any) -> None:
        super().__init__(span_id, place, name, kind)
        self._query = getattr(query, "query_str", query)
        self._answer: object = None
        self._waiting: list[bool] = []

    def exit(self, result: Any) -> None:
        streaming = type(result).__name__ in ("StreamingResponse", "AsyncStreamingResponse")
        if streaming and not (self.span and self.span.open_children):
            # The model is called only when the first piece is asked for, in the caller's context.
            pieces = result.response_gen
            if isinstance(pieces, AsyncGenerator):
                result.response_gen = self._relay_async(pieces)
                return
            if isinstance(pieces, Generator):
                result.response_gen = self._relay(pieces)
                return
        if self.span is not None and self.span.kind == "retrieval":
            self._answer = _translate.documents(result)
        else:
            self._answer = getattr(result, "response", None) or None
        self._wait()

    def _wait(self) -> None:
        self._waiting.append(True)
        self.child_closed()

    def child_closed(self) -> None:
        if self._waiting and not (self.span and self.span.open_children):
            try:
                self._waiting.pop()
            except IndexError:  # A chat engine streams in a thread of its own, which came first.
                return
            self.close()

    def close(self, error: BaseException | None = None, outcome: Outcome | None = None) -> None:
        span = self.span
        if span is not None and span.is_open:
            if not span.is_bound:
                span.bind(Clue((span.name, str(self._query))))
            span.note("input", self._query)
            if self._answer is not None:
                span.note("output", self._answer)
        self._answer = None
        super().close(error, outcome)

    def _relay(self, pieces: Generator[str, None, None]) -> Generator[str, None, None]:
        try:
            while True:
                token = here.set(self)
                try:
                    piece = next(pieces, None)
                finally:
                    here.reset(token)
                if piece is None:
                    break
                yield piece
        except GeneratorExit:
            self._waiting.append(True)  # The collector may be calling: close only with the call.
            pieces.close()
            raise
        except BaseException as error:
            _close(self, error)
            raise
        _wait(self)

    async def _relay_async(self, pieces: AsyncGenerator[str, None]) -> AsyncGenerator[str, None]:
        try:
            while True:
                token = here.set(self)
                try:
                    piece = await anext(pieces, None)
                finally:
                    here.reset(token)
                if piece is None:
                    break
                yield piece
        except GeneratorExit:
            await pieces.aclose()
            _wait(self)
            raise
        except BaseException as error:
            _close(self, error)
            raise
        _wait(self)


_close, _wait = contained(Engine.close), contained(Engine._wait)


def _open(span_id: str, engine: Any, args: BoundArguments, kind: Kind) -> Node | None:
    query = _translate.first_argument(args, "str_or_query_bundle", "message", "query")
    return Engine(span_id, locate(engine), type(engine).__name__, kind, query)


def open_engine(span_id: str, engine: Any, args: BoundArguments) -> Node | None:
    return _open(span_id, engine, args, "custom")


def open_retrieval(span_id: str, retriever: Any, args: BoundArguments) -> Node | None:
    return _open(span_id, retriever, args, "retrieval")


class Pipeline(Group):
    """Its calls are the branches of one fan-out, however few workers serve them."""

    def parent_of_child(self, span: Span) -> Span:
        branch = start_span(span, None, "node", None, branch=True)
        branch.fan_out(span.start_of("nodes"))
        branch.close()
        return branch


def open_pipeline(span_id: str, pipeline: Any, args: BoundArguments) -> Node | None:
    return Pipeline(span_id, locate(), type(pipeline).__name__, "custom")


def open_transformation(span_id: str, component: Any, args: BoundArguments) -> Node | None:
    return None if isinstance(innermost(), Pipeline) else open_pipeline(span_id, component, args)


@contained
def open_indexing(name: str, manager: Any) -> Node | None:
    if isinstance(innermost(), Pipeline):
        return None
    return Pipeline(name, locate(SimpleNamespace(callback_manager=manager)), name, "custom")


def open_predict_and_call(span_id: str, llm: Any, args: BoundArguments) -> Node | None:
    """It turns what its tools raise into text, so a trip is raised again as it returns."""
    place = locate(llm)
    if not place.guarded:
        return None
    group = Group(span_id, place, _internals.method_of(span_id), None)
    group.structured = _internals.in_structured_output() or bool(
        place.node and place.node.structured
    )
    return group

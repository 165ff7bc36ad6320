"""Calls of an embedding model. LlamaIndex discards their usage, so the texts are counted."""

from inspect import BoundArguments
from typing import Any

from agentguard.adapter import (
    ModelReply,
    ModelRequest,
    ModelSpan,
    Outcome,
    Usage,
    contained,
    count_tokens,
    may_be_billed,
    start_model,
)
from agentguard_llamaindex import _internals, _translate
from agentguard_llamaindex._nodes import Node, Place, here, locate


class Embedding(Node):
    span: ModelSpan

    def __init__(self, span_id: str, place: Place, embedder: Any, texts: list[str]) -> None:
        super().__init__(span_id, place.node)
        self._texts = texts
        self._cached = embedder.embeddings_cache is not None
        self.sent: dict[int, str] = {}
        if self._cached or len(texts) > embedder.embed_batch_size:
            _internals.report_embedded_texts(embedder.__class__, _note_sent)
        request = ModelRequest(
            type(embedder).__name__ if embedder.model_name == "unknown" else embedder.model_name,
            texts,
            _translate.message,
            provider=_translate.provider(embedder.__class__),
            base_url=_internals.base_url(embedder),
            kind="embedding",
        )
        self.span = start_model(
            place.parent, place.guard, request, entry=place.entry, may_exit=place.may_exit
        )
        place.admit(self.span)

    def exit(self, result: object) -> None:
        self._settle(list(self.sent.values()) if self._cached else self._texts)
        self.close()

    def close(self, error: BaseException | None = None, outcome: Outcome | None = None) -> None:
        if error is not None and self.sent and not may_be_billed(error):
            self._settle(list(self.sent.values()))
        super().close(error, outcome)

    def _settle(self, billed: list[str]) -> None:
        span = self.span
        counted = sum(count_tokens(text, span.name) for text in billed)
        span.finish(ModelReply(None, Usage(counted), free=not billed, counted=True))


@contained
def _note_sent(texts: str | list[str]) -> None:
    if isinstance(node := here.get(), Embedding):
        # By identity, as a batch method may pass each text on to the method for one.
        node.sent.update({id(t): t for t in ([texts] if isinstance(texts, str) else texts)})


def open_call(span_id: str, embedder: Any, args: BoundArguments) -> Node | None:
    place = locate(embedder)
    given = _translate.first_argument(args, "query", "text", "texts")
    if not place.guarded or not given or isinstance(place.node, Embedding):
        return None
    return Embedding(span_id, place, embedder, [given] if isinstance(given, str) else list(given))

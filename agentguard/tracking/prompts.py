"""A prompt as a change to the one before it, so that a step costs the same however long the run."""

from typing import Any

from msgspec import Struct

from agentguard.cost import tokens
from agentguard.engine.messages import Message, PromptChange
from agentguard.providers.requests import ModelRequest
from agentguard.tracking.sizes import PER_PROMPT, TOOL_PREAMBLE, Asker, Item, Offer, Total, measure

_NOTHING = Total()
_NO_CHANGE = PromptChange(None, 0, (), None)


class Prompt(Struct, eq=False):
    model: str
    change: PromptChange
    offer: Offer
    total: Total
    extends: bool
    """It is the base, whole, and then perhaps more."""
    bound: int
    """Input tokens at most, without a tokenizer: no token is shorter than a byte."""
    _length: int
    _sources: list[Any]
    """This and `_items` may be lent to a later prompt, which adds to them past `_length`."""
    _items: list[Item]
    billed_before: int = 0
    """The base's tokens, if it builds on them and the provider reported them."""
    _guessed_before: int = 0
    """The same, if we counted them."""
    span_id: int | None = None
    """Set once it is sent."""
    billed: int = 0
    """Its tokens, once the provider has reported them."""
    guessed: int = 0
    """The same, if we counted them."""

    def estimate(self, *, high: bool) -> int:
        """Input tokens by count: the best guess, or one that errs `high`."""
        margin = tokens.margin(self.model) if high else 1.0
        if known := self.billed_before + round(self._guessed_before * margin):
            items = self._items[self.change.kept : self._length]
        else:
            known, items = PER_PROMPT, self._items[: self._length]
            if self.offer.schemas:
                items.append(self.offer.item)
                known += TOOL_PREAMBLE if margin > 1 else 0
        counted = sum(item.tokens(self.model) for item in items)
        return known + round(counted * margin) + sum(item.extra for item in items)

    def carried(self, input_nanos: int) -> dict[str, int] | None:
        """Split the prompt's cost among the tools whose results fill it, by size."""
        total, shares = self.total, {}
        whole = total.size + total.extra * 4 + self.offer.item.size
        for tool, size in total.results.items():
            shares[tool] = input_nanos * size // whole
        return shares or None

    def _lend_to(self, request: ModelRequest) -> bool:
        """Lend our lists to a prompt that only adds to them: a copy would touch every message."""
        ours, theirs, length = self._sources, request.sources, self._length
        if not 0 < length == len(ours) <= len(theirs) or ours[-1] is not theirs[length - 1]:
            return False
        ours += theirs[length:]
        if same(ours, theirs) and self._drop_edited(request, length) == length:
            return True
        del ours[length:]
        return False

    def _leading(self, request: ModelRequest, sources: list[Any]) -> int:
        """How many of our messages begin `sources`."""
        # What a later prompt added to the lists that we lent is not ours.
        self._sources, self._items = self._sources[: self._length], self._items[: self._length]
        kept = _common_prefix(self._sources, sources)
        return kept and self._drop_edited(request, kept)

    def _drop_edited(self, request: ModelRequest, kept: int) -> int:
        """Forget the messages that the program has written into, and say how many still lead.

        Reading all at each turn would grow with the run, so of a longer prompt we read the first.
        """
        for at in reversed(range(kept)) if kept == len(request.sources) else (0,):
            source, then = self._sources[at], self._items[at].message
            if getattr(source, "__dict__", {}).get("content") is then.text:
                continue
            now = request.convert(source)
            if now.text != then.text or now.attachments != then.attachments:
                self._sources[at], kept = object(), at
        return kept

    def _rearrange(
        self, request: ModelRequest, sources: list[Any], items: list[Item], asked: Asker
    ) -> tuple[list[Message], list[tuple[int, int, int]]]:
        """Complete `items`, and return the new messages and the stretches that we have already.

        Trimming, or a system prompt that changes, moves old messages without making them new.
        """
        old = self._sources
        places = dict(zip(map(id, old), range(len(old)), strict=True))
        added: list[Message] = []
        moved = []
        while (at := len(items)) < len(sources):
            unmoved = at < len(old) and same(old[at], sources[at])
            start = at if unmoved else places.get(id(sources[at]))
            if start is not None and (count := _common_prefix(old[start:], sources[at:])):
                moved.append((len(added), start, count))
                items += self._items[start : start + count]
            else:
                added.append(request.convert(sources[at]))
                items.append(measure(added[-1], request.model, asked))
        return added, moved


def read_prompt(request: ModelRequest, base: Prompt | None, asked: Asker) -> Prompt:
    """Read what `request` adds to `base`, which counts only if it was sent."""
    model, schemas = request.model, list(request.tools)
    if base is None or base.span_id is None:
        base = Prompt(model, _NO_CHANGE, Offer(schemas, model), _NOTHING, False, 0, 0, [], [])
    if base._lend_to(request):
        kept, sources, items = base._length, base._sources, base._items
    else:
        sources = list(request.sources)
        kept = base._leading(request, sources)
        items = base._items[:kept]

    extends = kept == base._length
    if extends:
        change = PromptChange(base.span_id, kept, added := [], None)
        for source in sources[kept:]:
            added.append(message := request.convert(source))
            items.append(measure(message, model, asked))
        total = base.total.plus(items[kept:])
    else:
        added, moved = base._rearrange(request, sources, items, asked)
        change, total = PromptChange(base.span_id, kept, added, None, moved), _NOTHING.plus(items)

    offer = base.offer if base.offer.schemas == schemas else Offer(schemas, model)
    if offer is not base.offer or base.span_id is None:
        change.tools, extends = schemas, extends and base.span_id is not None
        change.base_id = base.span_id if change.earlier else None

    bound = total.size + total.extra
    billed = guessed = 0
    if extends and offer is base.offer and model == base.model:
        billed, guessed = base.billed, base.guessed
    if billed:
        bound += billed - base.total.size - base.total.extra
    elif schemas:
        bound += offer.item.size + TOOL_PREAMBLE
    length = len(sources)
    return Prompt(
        model, change, offer, total, extends, bound, length, sources, items, billed, guessed
    )


def same(one: object, other: object) -> bool:
    try:
        return one is other or bool(one == other)
    except Exception:  # A message may carry an array or a data frame, which will not say.
        return False


def _common_prefix(old: list[Any], new: list[Any]) -> int:
    if same(new[: len(old)], old):  # Identical objects compare by address, at C speed.
        return len(old)
    pairs = enumerate(zip(old, new, strict=False))
    return next((at for at, (a, b) in pairs if not same(a, b)), len(new))

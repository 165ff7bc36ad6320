"""People's names: by each word's sort and context, and the model's opinion where those fail."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache, partial
from itertools import islice

from agentguard.privacy.model import Model
from agentguard.privacy.recognizers import name_cues as cues
from agentguard.privacy.recognizers.base import Finding
from agentguard.privacy.recognizers.name_rules import Passage
from agentguard.privacy.recognizers.name_words import (
    PASSAGE,
    free_words,
    is_barren,
    is_plain,
    used_as_things,
)

_PASSAGES_AT_ONCE = 200
_CONTEXT = re.compile(r"\S{0,40}+(?:\s{1,4}+\S{1,40}+){0,2}")
_SHORT = 24  # Strings this short recur in serialised data.
_LINE = 120  # A longer passage nearly always has a word that needs a closer look.
_REACH = 180
_CUE_REACH = 24


class Names:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._lexicon = model.lexicon
        self._is_barren = lru_cache(maxsize=4096)(partial(is_barren, lexicon=model.lexicon))
        self._is_plain = lru_cache(maxsize=16_384)(partial(is_plain, lexicon=model.lexicon))

    def __call__(self, text: str) -> Iterator[Finding]:
        passages = self._passages(text)
        while batch := list(islice(passages, _PASSAGES_AT_ONCE)):
            yield from self._ask_model(text, batch)
            for passage in batch:
                yield from passage.names()
        yield from cues.in_identifiers(text, self._lexicon)
        yield from cues.signed_initials(text, self._lexicon)

    def _passages(self, text: str) -> Iterator[Passage]:
        things = cache(lambda: used_as_things(text))
        for passage in PASSAGE.finditer(text):
            if (length := len(written := passage[0])) <= _SHORT and self._is_barren(written):
                continue
            if length <= _LINE and self._lexicon.english and self._is_all_plain(passage):
                continue
            words, prose = free_words(passage, self._lexicon)
            if words or not self._lexicon.english:
                yield Passage(passage, words, prose, self._lexicon.english, things)

    def _is_all_plain(self, passage: re.Match[str]) -> bool:
        text, (start, end) = passage.string, passage.span()
        if text[start - 1 : start] not in ('"', ""):  # A cue may end the line before.
            start = max(0, start - _CUE_REACH)
        return all(map(self._is_plain, text[start:end].split()))

    def _excerpts(self, text: str, passage: Passage) -> list[tuple[int, int]]:
        """The model is most of the cost, and sees only a few words each way: give it only those."""
        doubtful, (first, last) = passage.judge(), passage.span
        if not self._lexicon.english:
            return [passage.span]
        spans: list[tuple[int, int]] = []
        for word in doubtful:
            start = word.start - _context(text[max(first, word.start - _REACH) : word.start][::-1])
            end = word.end + _context(text[word.end : min(last, word.end + _REACH)])
            spans.append((spans.pop()[0] if spans and start <= spans[-1][1] + 1 else start, end))
        return spans

    def _ask_model(self, text: str, passages: list[Passage]) -> Iterator[Finding]:
        asked = [(each, spans) for each in passages if (spans := self._excerpts(text, each))]
        answers = iter(self._model.entities(text[a:b] for _, spans in asked for a, b in spans))
        for passage, spans in asked:
            entities = [
                Finding(offset + start, offset + end, label)
                for offset, _ in spans
                for start, end, label in next(answers)
            ]
            passage.weigh(entities)
            if not self._lexicon.english:  # The lexicon can overrule the model only in English.
                yield from (entity for entity in entities if entity.kind == "PERSON")


def _context(text: str) -> int:
    words = _CONTEXT.match(text)
    return words.end() if words else 0

"""People's names: the model's opinion, checked and completed by each word's sort and context."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

from agentguard.privacy.lexicon import Sort
from agentguard.privacy.model import Model
from agentguard.privacy.recognizers import name_cues as cues
from agentguard.privacy.recognizers.base import Finding
from agentguard.privacy.recognizers.name_rules import Passage
from agentguard.privacy.recognizers.name_words import PASSAGE, Word, free_words, used_as_things

_PASSAGES_AT_ONCE = 200
_CONTEXT = 3


class _Excerpt(NamedTuple):
    start: int
    end: int
    words: list[Word]


class Names:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._lexicon = model.lexicon

    def prepare(self, texts: list[str]) -> None:
        """Have the model read many short texts as one batch, which halves their cost."""
        self._model.entities(
            text[start:end]
            for text in texts
            for passage in PASSAGE.finditer(text)
            for start, end, _ in self._excerpts(passage, free_words(passage, self._lexicon))
        )

    def __call__(self, text: str) -> Iterator[Finding]:
        things = cache(lambda: used_as_things(text))
        passages = PASSAGE.finditer(text)
        while batch := [
            (p, free_words(p, self._lexicon)) for p in islice(passages, _PASSAGES_AT_ONCE)
        ]:
            yield from self._ask_model(text, [e for item in batch for e in self._excerpts(*item)])
            for _, words in batch:
                yield from Passage(text, words, self._lexicon.english, things).names()
        yield from cues.in_identifiers(text, self._lexicon)
        yield from cues.signed_initials(text, self._lexicon)

    def _excerpts(self, passage: re.Match[str], words: list[Word]) -> Iterator[_Excerpt]:
        """The model is most of the cost, and sees only a few words each way: give it only those."""
        if not self._lexicon.english:
            yield _Excerpt(*passage.span(), words)
            return
        ranges: list[list[int]] = []
        for index, word in enumerate(words):
            if word.sort >= (Sort.WORD if word.capital else Sort.NAME) and _is_in_doubt(
                words, index
            ):
                if not ranges or index - _CONTEXT > ranges[-1][1]:
                    ranges.append([max(0, index - _CONTEXT), 0])
                ranges[-1][1] = index + _CONTEXT + 1
        for first, stop in ranges:
            part = words[first:stop]
            end = passage.end() if stop >= len(words) else part[-1].end
            yield _Excerpt(part[0].start, min(end, part[-1].end + 2), part)

    def _ask_model(self, text: str, excerpts: list[_Excerpt]) -> Iterator[Finding]:
        answers = self._model.entities(text[start:end] for start, end, _ in excerpts)
        for (offset, _, words), entities in zip(excerpts, answers, strict=True):
            starts = [word.start - offset for word in words]
            for start, end, label in entities:
                # The lexicon can overrule the model only in English.
                if label == "PERSON" and not self._lexicon.english:
                    yield Finding(offset + start, offset + end, label)
                _label(words, bisect_left(starts, start), bisect_left(starts, end), label)


def _is_in_doubt(words: list[Word], index: int) -> bool:
    """Whether the model's opinion of the word could change what becomes of it."""
    word = words[index]
    if word.shouted or len(word.text) < 2:
        return False
    previous = words[index - 1] if index and word.gap == " " else None
    following = words[index + 1] if index + 1 < len(words) and words[index + 1].gap == " " else None
    if not word.capital:
        return word.entry.given
    if word.sort < Sort.RARE:
        return not word.entry.certain and (word.sort == Sort.PLACE or _stands_out(words, index))
    if previous and previous.sort == Sort.NAME and previous.entry.given and previous.capital:
        return False
    if word.sort != Sort.NAME:
        return True
    # A clear name is in doubt only where it may be a place's: in Austin, Victoria Falls.
    if previous and previous.text in ("in", "at", "near", "to", "from"):
        return not (following and following.capital and following.sort >= Sort.UNKNOWN)
    return any(w and w.capital and w.sort < Sort.POSSIBLE for w in (previous, following))


def _stands_out(words: list[Word], index: int) -> bool:
    """Whether it alone has a capital in mid-sentence, as in "with Straw at"."""
    if index == 0 or words[index].gap != " ":
        return False
    previous, following = words[index - 1], words[index + 1 : index + 2]
    crowded = previous.capital or any(word.capital and word.gap == " " for word in following)
    return not crowded and previous.text not in ("the", "a", "an", "in", "our", "your")


def _label(words: list[Word], first: int, stop: int, label: str) -> None:
    """Take the model's word for a person, less the ordinary words that it took in."""
    entity = words[first:stop]
    capitals = any(word.capital for word in entity)
    clear = any(word.sort == Sort.NAME and word.entry.given for word in entity)
    least = Sort.WORD if len(entity) == 1 and _stands_out(words, first) else Sort.PLACE
    for word in entity:
        word.label = label
        if label != "PERSON" or (word.shouted and len(word.text) < 5):
            continue
        if capitals:
            word.named = word.capital and word.sort >= least and not word.entry.certain
        else:
            word.named = clear and word.sort >= Sort.POSSIBLE

"""A text as short passages of words that could be names."""

import re
from dataclasses import dataclass

from agentguard.privacy.lexicon import LONGEST_WORD, Entry, Lexicon, Sort
from agentguard.privacy.recognizers.base import LETTER
from agentguard.privacy.recognizers.name_cues import (
    PARTICLES,
    STRONG_CUES,
    SUFFIXES,
    is_cased_as_name,
)

_NEXT_STRING = r"""[:,\]})] ?["'\[{(\d]"""
# A line, or one string of serialised data. A long one is taken in pieces that end at a sentence.
PASSAGE = re.compile(
    rf"""{LETTER}(?:[^\n"']{{0,400}}+(?=\n|["']{_NEXT_STRING})"""  # The usual case is quicker so.
    rf"""|(?:[^\n"']|["'](?!{_NEXT_STRING})){{0,400}}+"""
    r"""(?:[^\n."']|\.(?! )|'\w){0,300}+[^\s"']{0,40}+)"""
)
_JOINING = PARTICLES | SUFFIXES | {"and", "or"}
_GLUED_BEFORE = r"(?<=[a-z\d)\]][./])[a-z]|(?<=[./])\w{1,40}[./]\w|(?<=<)\w{1,40}>"
_GLUED_AFTER = r"[\d_=\[]|\((?![A-Z\d])|\.[a-z_]{2}|\.[A-Z]\w{2,40}\.[A-Z]|/[a-z]| = |\+\+"
_FREE_WORD = re.compile(
    rf"{LETTER}(?<![\w\\$@#%&`].)(?<!(?={_GLUED_BEFORE}).){LETTER}{{0,{LONGEST_WORD}}}+"
    rf"(?:(?:-|['’‛](?![sS]\b)){LETTER}{{1,{LONGEST_WORD}}}+){{0,3}}+(?!\w|{_GLUED_AFTER})"
)


@dataclass(slots=True)
class Word:
    start: int
    end: int
    text: str
    entry: Entry
    sort: Sort
    capital: bool
    gap: str
    """What lies between it and the last word that could be part of a name."""
    label: str = ""
    """The kind of entity that the model took it to be part of."""
    named: bool = False

    @property
    def initial(self) -> bool:
        return len(self.text) == 1 and self.text not in "Ia"

    @property
    def shouted(self) -> bool:
        return len(self.text) > 1 and self.text.isupper()

    def follows(self, other: "Word") -> bool:
        """Whether it could continue a name that `other`, the word before, is part of."""
        return self.gap in (" ", "  ") or (len(other.text) == 1 and self.gap in (". ", "."))


def is_plain(token: str, lexicon: Lexicon) -> bool:
    """Whether what stands between two spaces can neither be a name nor make one of a plain word."""
    return all(
        lexicon.entry(word).sort < (Sort.UNKNOWN if word.islower() else Sort.PLACE)
        and word.lower() not in STRONG_CUES
        for word in _FREE_WORD.findall(token)
    )


def is_barren(passage: str, lexicon: Lexicon) -> bool:
    """Whether it is a key, a status or a number, as most strings of serialised data are."""
    words = _FREE_WORD.findall(passage)
    return not words or (
        len(words) == 1 and words[0].islower() and lexicon.entry(words[0]).sort < Sort.LIKELY
    )


def free_words(passage: re.Match[str], lexicon: Lexicon) -> tuple[list[Word], bool]:
    """The words that could be part of a name, and whether the passage reads as English prose.

    They stand free, unlike those of an identifier, a path or a call.
    """
    text, look_up = passage.string, lexicon.entry
    words, previous = [], max(0, passage.start() - 3)
    count = grammar = 0
    of_grammar, possible = Sort.GRAMMAR, Sort.POSSIBLE  # An enum's members are slow to look up.
    for token in _FREE_WORD.finditer(text, *passage.span()):
        count += 1
        word = token[0]
        entry, lower = look_up(word), word.islower()
        grammar += entry.sort is of_grammar and len(word) > 1
        if lower and entry.sort < possible and len(word) > 1 and word not in _JOINING:
            continue
        if is_cased_as_name(word):
            start, end = token.span()
            capital = not lower and word.lower() != word
            words.append(Word(start, end, word, entry, entry.sort, capital, text[previous:start]))
            previous = end
    return words, lexicon.english and grammar >= max(1, count / 8)


def used_as_things(text: str) -> frozenset[str]:
    """The words that this text also writes in lower case or as code, as it would no person's."""
    plain = re.findall(r"(?<![\w@])(?<!@\w)[a-z]{2,40}+(?![\w.-]{0,64}@)", text)
    code = re.findall(
        r"[A-Z](?:(?:(?<=class .)|(?<=import .)|(?<=\w\..)|(?<=`.))[a-z]{1,40}+\b"
        r"|(?<!\w.)[a-z]{1,40}+(?=[(\[]))",
        text,
    )
    return frozenset((*plain, *map(str.lower, code)))

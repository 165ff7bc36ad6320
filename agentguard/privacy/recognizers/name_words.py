"""A text as short passages of words that could be names."""

import re
from dataclasses import dataclass

from agentguard.privacy.lexicon import LONGEST_WORD, Entry, Lexicon, Sort
from agentguard.privacy.recognizers.base import LETTER

# A line, or one string of serialised data. A long one is taken in pieces that end at a sentence.
PASSAGE = re.compile(
    r"""[^\W_](?:[^\n"']|["'](?![:,\]})] ?["'\[{(\d])){0,400}+"""
    r"""(?:[^\n."']|\.(?! )|'\w){0,300}+[^\s"']{0,40}+"""
)
_TOKEN = re.compile(rf"{LETTER}++(?:-{LETTER}++|['’‛](?![sS]\b){LETTER}++){{0,3}}")
_GLUED_BEFORE = re.compile(
    r"(?<=[\d_\\$@#%&`])|(?<=[a-z\d)\]][./])(?=[a-z])|(?<=[./])(?=\w{1,40}[./]\w)"
    r"|(?<=<)(?=\w{1,40}>)"
)
_GLUED_AFTER = re.compile(r"[\d_=\[]|\((?![A-Z\d])|\.[a-z_]{2}|/[a-z]| = |\+\+")
_NAME_SHAPE = re.compile(
    r"(?:Ma?c|De|Di|Da|Du|La|Le|Van|Fitz|[ae]l-|d['’])?[^a-z][^A-Z]*(?:[-'’‛].*)?"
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
    """What lies between it and the word before."""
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


def free_words(passage: re.Match[str], lexicon: Lexicon) -> list[Word]:
    """The words that stand free, unlike those of an identifier, a path or a call."""
    text, look_up = passage.string, lexicon.look_up
    words, previous = [], max(0, passage.start() - 3)
    for token in _TOKEN.finditer(text, *passage.span()):
        word, (start, end) = token[0], token.span()
        if (
            len(word) > LONGEST_WORD
            or _GLUED_AFTER.match(text, end)
            or _GLUED_BEFORE.match(text, start)
        ):
            continue
        lower = word.islower()
        if lower or word.istitle() or word.isupper() or _NAME_SHAPE.fullmatch(word):
            entry = look_up(word)
            capital = not lower and word.lower() != word
            words.append(Word(start, end, word, entry, entry.sort, capital, text[previous:start]))
            previous = end
    return words


def used_as_things(text: str) -> frozenset[str]:
    """The words that this text also writes in lower case or as code, as it would no person's."""
    plain = re.findall(r"(?<![\w@])(?<!@\w)[a-z]{2,40}+(?![\w.-]{0,64}@)", text)
    code = re.findall(
        r"(?:class |import |\w\.|`)([A-Z][a-z]{1,40}+)\b|\b([A-Z][a-z]{1,40}+)[(\[]", text
    )
    return frozenset((*plain, *("".join(pair).lower() for pair in code)))

"""Regular expressions that take linear time on any text, so none needs a timeout."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

import re2  # type: ignore[import-untyped]

from agentguard.privacy.decoding import Decoded

_OPTIONS = re2.Options()
_OPTIONS.log_errors = False
_OPTIONS.max_mem = 32 << 20
_ESCAPE_OR_NOT_ASCII = re.compile(r"\\.|([^\x00-\x7f])")


class Pattern:
    """An RE2 pattern for decoded text. Where it has a group named `value`, it finds that group."""

    def __init__(self, source: str) -> None:
        try:
            self._compiled = re2.compile(_ESCAPE_OR_NOT_ASCII.sub(_as_decoded, source), _OPTIONS)
        except re2.error as error:
            raise ValueError(error.args[0].decode(errors="replace")) from None
        self._group = self._compiled.groupindex.get("value", 0)

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        for match in self._compiled.finditer(text):
            yield match.span(self._group)


class PatternSet:
    """RE2 patterns that are all tried in one pass over a text."""

    def __init__(self, sources: Iterable[str]) -> None:
        self.sources = tuple(sources)
        self._set = re2.Set.SearchSet(_OPTIONS)
        for source in (*self.sources, ""):
            self._set.Add(source)
        self._set.Compile()

    def matching(self, text: str) -> list[int]:
        """The indexes of those that match, in order."""
        if not any(self.sources):  # With nothing to look for, the text need not be read.
            return [*range(len(self.sources))]
        matched = self._set.Match(text.encode(errors="replace"))
        if not matched:  # RE2 reports its own failure as no match, but the last matches any text.
            raise MemoryError("RE2 could not search the text")
        return sorted(matched)[:-1]


def _as_decoded(match: re.Match[str]) -> str:
    """Decoding makes a dash or a full-width letter plain, so the one in a pattern must follow."""
    plain = Decoded(match[1] or "").text
    return str(re2.escape(plain)) if plain else match[0]


def any_word(words: Iterable[str]) -> str:
    """A pattern for any of `words`, whole, in any case and with any spacing."""

    def whole(word: str) -> str:
        # RE2's \b knows only ASCII, and scripts without spaces have no boundary to find.
        before, after = (r"\b" if c.isascii() and c.isalnum() else "" for c in (word[0], word[-1]))
        return before + r"\s+".join(map(re2.escape, word.split())) + after

    # An accent may be typed as part of its letter, or after it, where decoding drops it.
    forms = (unicodedata.normalize(form, word) for word in words for form in ("NFC", "NFD"))
    decoded = {Decoded(form).text.strip() for form in forms} - {""}
    return "(?i)" + "|".join(map(whole, sorted(decoded, key=len, reverse=True)))

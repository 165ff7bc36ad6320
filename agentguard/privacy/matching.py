"""Regular expressions that take linear time on any text, so none needs a timeout."""

from collections.abc import Iterable, Iterator

import re2  # type: ignore[import-untyped]

_OPTIONS = re2.Options()
_OPTIONS.log_errors = False
_OPTIONS.max_mem = 32 << 20


class Pattern:
    """An RE2 pattern. Where it has a group named `value`, that group is what it finds."""

    def __init__(self, source: str) -> None:
        try:
            self._compiled = re2.compile(source, _OPTIONS)
        except re2.error as error:
            raise ValueError(error.args[0].decode(errors="replace")) from None
        self._group = self._compiled.groupindex.get("value", 0)

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        for match in self._compiled.finditer(text):
            yield match.span(self._group)


def any_word(words: Iterable[str]) -> str:
    """A pattern for any of `words`, whole, in any case and with any spacing."""

    def whole(word: str) -> str:
        # RE2's \b knows only ASCII, and scripts without spaces have no boundary to find.
        before, after = (r"\b" if c.isascii() and c.isalnum() else "" for c in (word[0], word[-1]))
        return before + r"\s+".join(map(re2.escape, word.split())) + after

    return "(?i)" + "|".join(map(whole, sorted(words, key=len, reverse=True)))

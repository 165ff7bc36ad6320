"""One run's memory: the placeholder of each value, however and in whatever parts it is written."""

import re
from collections import Counter
from collections.abc import Mapping

from agentguard.privacy.caching import fingerprint, keep_recent
from agentguard.privacy.forms import Forms, forms_of, halves, parts_of_value
from agentguard.privacy.watchlist import Watchlist

MAX_REMEMBERED = 10_000
"""Past this many values a run forgets the least recently seen. Numbers are never used again."""

_WHOLE = re.compile(r"<(?:PERSON|ADDRESS)_\d+>")


class Placeholders(Watchlist):
    def __init__(self, last_numbers: Mapping[str, int] | None = None) -> None:
        """A run that goes on without its memory gives the last number that it used of each kind."""
        super().__init__()
        self._counts: Counter[str] = Counter(last_numbers)
        self._issued: dict[bytes, str] = {}
        self._implied: dict[bytes, str] = {}
        """The shorter forms and the parts of those values. Each stays with the first to have it."""

    def __len__(self) -> int:
        return super().__len__() + len(self._issued) + len(self._implied)

    def of(self, kind: str, value: str) -> str:
        forms = forms_of(kind, value)
        key = fingerprint(forms.own)
        placeholder = self._issued.get(key) or self._implied.get(key)
        placeholder = placeholder or self._issue(kind, value, forms)
        keep_recent(self._issued, key, placeholder, MAX_REMEMBERED)
        return placeholder

    def _issue(self, kind: str, value: str, forms: Forms) -> str:
        placeholder = (
            self._of_shorter_form(forms)
            or (kind == "PERSON" and self._of_known_parts(forms.own))
            or self._next(kind)
        )
        for form in forms.shorter:
            self._imply(form, placeholder)
        if _WHOLE.fullmatch(placeholder):
            for form, part in parts_of_value(kind, value):
                self._imply(form, f"{placeholder[:-1]}_{part}>")
        return placeholder

    def _of_shorter_form(self, forms: Forms) -> str | None:
        """A number that came without its country's code belongs to the first that completes it."""
        keys = (key for key in map(fingerprint, forms.shorter) if key not in self._implied)
        return next(filter(None, map(self._issued.get, keys)), None)

    def _of_known_parts(self, name: str) -> str | None:
        """After "Anna" comes "Anna Varga". She may be another Anna, but the word is the same."""
        for parts in halves(name):
            if any(_WHOLE.fullmatch(self._issued.get(fingerprint(part), "")) for part in parts):
                return " ".join(self.of("PERSON", part) for part in parts)
        return None

    def _next(self, kind: str) -> str:
        self._counts[kind] += 1
        return f"<{kind}_{self._counts[kind]}>"

    def _imply(self, form: str, placeholder: str) -> None:
        key = fingerprint(form)
        keep_recent(self._implied, key, self._implied.get(key, placeholder), MAX_REMEMBERED)

"""Replace what is private in a string or a JSON-like value with placeholders."""

from typing import Any

from presidio_anonymizer.core import TextReplaceBuilder

from agentguard.privacy.analysis import Analyzer
from agentguard.privacy.caching import fingerprint, keep_recent
from agentguard.privacy.code import quoting_numbers
from agentguard.privacy.decoding import Decoded
from agentguard.privacy.options import CUT_MARK, MAX_FIELD_CHARS, READ_CHARS, ScrubOptions
from agentguard.privacy.placeholders import Placeholders
from agentguard.privacy.recognizers.base import Finding
from agentguard.privacy.recognizers.keys import Hint
from agentguard.privacy.structure import map_texts

__all__ = ["Placeholders", "Scrubber"]

_CACHED_TEXTS = 10_000
_CACHED_FINDINGS = 100_000
_FINDINGS_AT_ONCE = 32  # Presidio copies the text for each one.

_Field = tuple[str, Hint | None]


class Scrubber:
    """For one thread at a time. It raises rather than return text that it could not scrub."""

    def __init__(self, options: ScrubOptions) -> None:
        self._analyzer = Analyzer(options)
        self._found: dict[tuple[bytes, Hint | None], tuple[Finding, ...]] = {}
        self._found_count = 0

    def scrub(self, value: Any, placeholders: Placeholders, *, cut: bool = True) -> Any:
        """A scrubbed copy of `value`. With `cut`, no string keeps more than `MAX_FIELD_CHARS`."""
        limit = READ_CHARS if cut else None
        fields: dict[_Field, None] = {}
        map_texts(value, None, lambda text, hint: fields.setdefault((text, hint)) or text)
        # Read everything before replacing anything: a name found late may have come bare earlier.
        decoded = {field: Decoded(field[0][:limit]) for field in fields}
        found = {field: self._find(decoded[field].text, field[1]) for field in fields}
        for field in filter(found.get, fields):
            self._analyzer.teach(decoded[field].text, found[field], placeholders)
        scrubbed = {
            field: self._replace(field[0], decoded[field], found[field], placeholders, cut)
            for field in fields
        }
        return map_texts(value, None, lambda text, hint: scrubbed[text, hint])

    def scrub_repeats(self, value: Any, placeholders: Placeholders) -> Any:
        """A copy of a scrubbed `value`, less what the run has found since it was scrubbed."""
        return map_texts(
            value, None, lambda text, _: self._replace(text, Decoded(text), (), placeholders, False)
        )

    def _find(self, text: str, hint: Hint | None) -> tuple[Finding, ...]:
        """History is sent again at every turn, so offsets are cached, under the text's hash."""
        key = fingerprint(text), hint
        findings = self._found.get(key)
        if findings is None:
            findings = tuple(self._analyzer.find(text, hint))
            self._found_count += len(findings)
        if self._found_count > _CACHED_FINDINGS:
            self._found.clear()
            self._found_count = 0
        else:
            keep_recent(self._found, key, findings, _CACHED_TEXTS)
        return findings

    def _replace(
        self,
        text: str,
        decoded: Decoded,
        found: tuple[Finding, ...],
        placeholders: Placeholders,
        cut: bool,
    ) -> str:
        keep = min(len(text), MAX_FIELD_CHARS) if cut else len(text)
        changes = []
        for start, end, kind in self._analyzer.with_repeats(decoded.text, found, placeholders):
            if (first := decoded.original_offset(start)) < keep:
                placeholder = placeholders.of(kind, decoded.text[start:end])
                changes.append(Finding(first, decoded.original_offset(end), placeholder))
        changes = list(quoting_numbers(text, changes)) if changes else []
        pieces, position = [], 0
        for index in range(0, len(changes), _FINDINGS_AT_ONCE):
            batch = changes[index : index + _FINDINGS_AT_ONCE]
            pieces.append(_anonymized(text, position, batch))
            position = batch[-1].end
        return (
            "".join(pieces)
            + text[position:keep]
            + (CUT_MARK if len(text) > max(keep, position) else "")
        )


def _anonymized(text: str, offset: int, changes: list[Finding]) -> str:
    """The text from `offset` to the last change. Each change's kind is its placeholder.

    Presidio's `AnonymizerEngine` would first copy, sort, log and reconcile findings that are
    already settled, at several times the cost of the builder that it then calls.
    """
    builder = TextReplaceBuilder(text[offset : changes[-1].end])
    for start, end, placeholder in reversed(changes):
        builder.replace_text_get_insertion_index(placeholder, start - offset, end - offset)
    return builder.output_text

"""Every recognizer together: from a text to the spans that must go."""

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from presidio_analyzer import RecognizerResult

from agentguard.privacy import code, masking
from agentguard.privacy.lexicon import Sort
from agentguard.privacy.matching import Pattern, any_word
from agentguard.privacy.model import shared_model
from agentguard.privacy.options import Recognizer, ScrubOptions
from agentguard.privacy.placeholders import Placeholders
from agentguard.privacy.recognizers import (
    cjk_names,
    dictation,
    network,
    numbers,
    phones,
    rows,
    secrets,
)
from agentguard.privacy.recognizers.addresses import Addresses
from agentguard.privacy.recognizers.base import LETTER, Family, Finding, Search
from agentguard.privacy.recognizers.commands import Commands
from agentguard.privacy.recognizers.fields import Fields
from agentguard.privacy.recognizers.keys import THING, Hint
from agentguard.privacy.recognizers.names import Names
from agentguard.privacy.recognizers.passwords import Passwords
from agentguard.privacy.recognizers.tables import Tables
from agentguard.privacy.recognizers.values import keyed_value
from agentguard.privacy.spelling import PLACEHOLDER
from agentguard.runtime.errors import UserError

_WORD = re.compile(rf"{LETTER}{{2,40}}+")
_NAMING = ("PERSON", "EMAIL", "USERNAME")
_KEYED = 0.6  # The score of a value that its field marks. Only a sure shape scores more.


class Analyzer:
    """Presidio's `AnalyzerEngine` compares every result with every other, so we merge our own."""

    def __init__(self, options: ScrubOptions) -> None:
        model = shared_model(options)
        self._allowed = Pattern(any_word(options.allow)) if options.allow else None
        self._lexicon = model.lexicon
        self.names = Names(model)
        self._yours = Family("yours", 1.0, map(_users_search, options.recognizers))
        self._secrets = Family(
            "secrets", 0.9, (secrets.opaque_tokens(model.lexicon), *secrets.SEARCHES)
        )
        self._shapes = Family("shapes", 0.7, (*network.SEARCHES, *numbers.SEARCHES))
        self._tables = Family("tables", _KEYED, Tables(self._lexicon).searches())
        keyed = chain(*(each(self._lexicon).searches() for each in (Fields, Commands, Passwords)))
        self._fields = Family("fields", _KEYED, keyed)
        self._phones = Family("phones", 0.5, (*phones.SEARCHES, *dictation.SEARCHES))
        self._addresses = Family("addresses", 0.4, Addresses(self._lexicon).searches())
        self._people = Family("names", 0.3, [Search("", self.names)])
        self._personal = Family("rows", 0.2, rows.SEARCHES)
        self._cjk = Family("CJK", 0.3, (*cjk_names.SEARCHES, phones.AFTER_CJK))

    def find(self, text: str, hint: Hint | None) -> list[Finding]:
        """What the text shows by itself, under a key that gives `hint`."""
        margin = masking.line_numbers(text)
        results = self._read(masking.blanked(text, margin, " "), hint)
        if margin:  # What looks like line numbers may be a table's first column, or hold a path.
            results += self._tables.analyze(text) + self._read(_only(text, margin), None)
        results = self._less_code(text, [each for each in results if each.entity_type != THING])
        results += self._yours.analyze(text)
        results.sort(key=lambda result: (result.start, -result.end, -result.score))
        found = [Finding(result.start, result.end, result.entity_type) for result in results]
        return _merged(self._less_allowed(text, found))

    def _read(self, text: str, hint: Hint | None) -> list[RecognizerResult]:
        """Read structure, then shapes, then the words that neither has accounted for."""
        cells, fields = self._tables.analyze(text), self._fields.analyze(text)
        if hint:
            keyed = keyed_value(self._lexicon, hint, text, 0, len(text))
            fields += [RecognizerResult(kind, start, end, _KEYED) for start, end, kind in keyed]

        spaced = masking.without_cjk(text)
        plain = masking.without_ids(spaced)
        shapes = self._secrets.analyze(spaced) + self._shapes.analyze(plain)
        shapes += self._phones.analyze(plain)

        words = _unaccounted(plain if self._lexicon.english else text, cells, fields + shapes)
        worded = self._addresses.analyze(words) + self._people.analyze(words)
        if spaced != text:
            worded += self._cjk.analyze(text)
        results = cells + fields + shapes + worded
        return results + self._in_company(words, results)

    def _in_company(self, text: str, found: list[RecognizerResult]) -> list[RecognizerResult]:
        """What is private only in a row that also names somebody."""
        people = sorted(each.start for each in found if each.entity_type in _NAMING)
        cells = self._personal.analyze(text) if people else []
        return [cell for cell in cells if rows.shares_a_row(text, cell.start, people)]

    def _less_code(self, text: str, results: list[RecognizerResult]) -> list[RecognizerResult]:
        if not (results and code.is_source(text)):
            return results
        is_unbound = code.unbound_words(text)

        def is_variable(start: int, end: int, kind: str) -> bool:
            unusual = kind == "SECRET" and not self._lexicon.is_ordinary(text[start:end])
            return code.is_identifier(text, start, end) and not (unusual and is_unbound(start, end))

        return [
            r for r in results if r.score > _KEYED or not is_variable(r.start, r.end, r.entity_type)
        ]

    def teach(self, text: str, findings: Iterable[Finding], placeholders: Placeholders) -> None:
        """Have the run watch for these values where nothing else would give them away."""
        for start, end, kind in findings:
            value = text[start:end]
            if kind in ("PERSON", "EMAIL"):
                self._teach_name(value.partition("@")[0], kind, placeholders)
            elif not (value.isalpha() and self._lexicon.is_ordinary(value)):
                placeholders.watch(kind, value)

    def _teach_name(self, name: str, kind: str, placeholders: Placeholders) -> None:
        parts = {word: self._lexicon.look_up(word) for word in _WORD.findall(name)}
        # A lone unknown word may be a library, whose lower-case name is all over the code.
        sure = any(entry.sort == Sort.NAME for entry in parts.values())
        least = Sort.RARE if kind == "PERSON" else Sort.UNKNOWN if sure else Sort.NAME
        for word, entry in parts.items():
            if entry.sort >= least and (len(word) > 2 or word.istitle()):
                distinct = entry.sort in (Sort.NAME, Sort.UNKNOWN) and (
                    len(word) > 3 or entry.personal
                )
                placeholders.watch_name(word, any_case=sure and distinct)

    def with_repeats(
        self, text: str, findings: Sequence[Finding], placeholders: Placeholders
    ) -> list[Finding]:
        repeats = _less_identifiers(text, [*placeholders.repeats(text, findings)])
        if not (findings or repeats):
            return []
        repeats = self._less_allowed(text, repeats)
        joined: list[Finding] = []
        for finding in _merged(sorted([*findings, *repeats], key=lambda f: (f.start, -f.end))):
            last = joined[-1] if joined else None
            if (
                last
                and last.kind == finding.kind == "PERSON"
                and text[last.end : finding.start] == " "
            ):
                joined[-1] = last._replace(end=finding.end)
            else:
                joined.append(finding)
        return joined

    def _less_allowed(self, text: str, findings: list[Finding]) -> list[Finding]:
        """Allowing "Acme" keeps that word, but not the e-mail address or password that holds it."""
        if not findings:
            return findings
        spans = [placeholder.span() for placeholder in PLACEHOLDER.finditer(text)]
        spans += self._allowed.spans(text) if self._allowed else ()
        if not spans:
            return findings
        kept = bytearray(len(text))
        for start, end in spans:
            kept[start:end] = b"\1" * (end - start)
        return [finding for finding in findings if kept.find(0, finding.start, finding.end) >= 0]


def _unaccounted(text: str, cells: list[RecognizerResult], others: list[RecognizerResult]) -> str:
    """A cell is settled whole, but an address under a key may go on in the next line."""
    settled = cells + [result for result in others if result.entity_type in ("PERSON", THING)]
    text = masking.blanked(text, ((result.start, result.end) for result in settled), "|")
    # An e-mail address keeps its @, which marks the name before it.
    emails = (result for result in others if result.entity_type == "EMAIL")
    return masking.blanked(text, ((e.start, text.find("@", e.start, e.end)) for e in emails), "_")


def _only(text: str, spans: list[tuple[int, int]]) -> str:
    edges = [0, *chain.from_iterable(spans), len(text)]
    return masking.blanked(text, zip(edges[::2], edges[1::2], strict=True), "|")


def _less_identifiers(text: str, repeats: list[Finding]) -> list[Finding]:
    """Somebody called Ada makes no name of the variable `ada`, or of those letters in a hash."""
    source = bool(repeats) and code.is_source(text)
    return [
        Finding(start, end, kind)
        for start, end, kind in repeats
        if kind != "PERSON"
        or not (masking.is_in_id(text, start) or (source and code.is_identifier(text, start, end)))
    ]


def _merged(findings: Iterable[Finding]) -> list[Finding]:
    """Join sorted findings that overlap, so that no part of either is left."""
    merged: list[Finding] = []
    for finding in findings:
        if not merged or finding.start >= merged[-1].end:
            merged.append(finding)
        elif finding.end > merged[-1].end:
            last = merged[-1]
            longer = max(last, finding, key=lambda f: f.end - f.start)
            merged[-1] = Finding(last.start, finding.end, longer.kind)
    return merged


def _users_search(recognizer: Recognizer) -> Search:
    pattern = recognizer.compile()

    def find(text: str) -> Iterator[Finding]:
        # Each search is linear, but one that looks far ahead can be repeated for every match.
        deadline = time.thread_time() + 1 + len(text) / 100_000
        for start, end in pattern.spans(text):
            if time.thread_time() > deadline:
                raise UserError(
                    f"The pattern of {recognizer.name} in scrub_recognizers is too slow on this "
                    "text. Bound its repeats, as in .{0,100} for .*"
                )
            if start < end:
                yield Finding(start, end, recognizer.name)

    return Search("", find)

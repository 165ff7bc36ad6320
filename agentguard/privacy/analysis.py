"""Every recognizer together: from a text to the spans that must go."""

import re
import time
from collections.abc import Iterable, Iterator

from presidio_analyzer import RecognizerResult

from agentguard.privacy.lexicon import Sort
from agentguard.privacy.matching import Pattern, any_word
from agentguard.privacy.model import shared_model
from agentguard.privacy.options import Recognizer, ScrubOptions
from agentguard.privacy.placeholders import Placeholders
from agentguard.privacy.recognizers import network, numbers, phones, secrets
from agentguard.privacy.recognizers.addresses import Addresses
from agentguard.privacy.recognizers.base import LETTER, Family, Finder, Finding
from agentguard.privacy.recognizers.fields import Fields
from agentguard.privacy.recognizers.keys import Hint
from agentguard.privacy.recognizers.names import Names
from agentguard.privacy.recognizers.values import keyed_value
from agentguard.privacy.spelling import PLACEHOLDER
from agentguard.runtime.errors import UserError

_WORD = re.compile(rf"{LETTER}{{2,40}}+")


class Analyzer:
    """Presidio's `AnalyzerEngine` compares every result with every other, so we merge our own."""

    def __init__(self, options: ScrubOptions) -> None:
        model = shared_model(options)
        self._allowed = Pattern(any_word(options.allow)) if options.allow else None
        self._lexicon = model.lexicon
        self.names = Names(model)
        self._families = (
            Family("yours", 1.0, map(_users_finder, options.recognizers)),
            Family("secrets", 0.9, secrets.FINDERS),
            Family("network", 0.8, network.FINDERS),
            Family("numbers", 0.7, numbers.FINDERS),
            Family("fields", 0.6, [Fields(self._lexicon)]),
            Family("phones", 0.5, phones.FINDERS),
            Family("addresses", 0.4, [Addresses(self._lexicon)]),
            Family("names", 0.3, [self.names]),
        )

    def find(self, text: str, hint: Hint | None) -> list[Finding]:
        """What the text shows by itself, under a key that gives `hint`."""
        results = [result for family in self._families for result in family.analyze(text)]
        if hint:
            keyed = keyed_value(self._lexicon, hint, text, 0, len(text))
            results += [RecognizerResult(kind, start, end, 0.6) for start, end, kind in keyed]
        results.sort(key=lambda result: (result.start, -result.end, -result.score))
        found = (Finding(result.start, result.end, result.entity_type) for result in results)
        return _merged(self._less_allowed(text, found))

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
        self, text: str, findings: Iterable[Finding], placeholders: Placeholders
    ) -> list[Finding]:
        repeats = self._less_allowed(text, placeholders.repeats(text))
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

    def _less_allowed(self, text: str, findings: Iterable[Finding]) -> Iterable[Finding]:
        """Allowing "Acme" keeps that word, but not the e-mail address or password that holds it."""
        spans = [placeholder.span() for placeholder in PLACEHOLDER.finditer(text)]
        spans += self._allowed.spans(text) if self._allowed else ()
        if not spans:
            return findings
        kept = bytearray(len(text))
        for start, end in spans:
            kept[start:end] = b"\1" * (end - start)
        return [finding for finding in findings if kept.find(0, finding.start, finding.end) >= 0]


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


def _users_finder(recognizer: Recognizer) -> Finder:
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

    return find

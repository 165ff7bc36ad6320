"""Passwords in any layout: what is built like one, and stands near a word such as "login"."""

import re
from collections.abc import Iterator

from agentguard.privacy.decoding import QUOTES
from agentguard.privacy.lexicon import Lexicon
from agentguard.privacy.recognizers.base import Finding, Search, before, rule
from agentguard.privacy.recognizers.secrets import looks_random

_CUE = (
    r"(?i:pass(?:word|wd|phrase|code)|credential"
    r"|(?:\b|_)(?:pwd?|secret|creds?)(?:\b|_)"
    r"|\b(?:pass|community|auth|log ?in|sign ?in|unlock|encrypt|connect|mysqli|pdo)\b)"
)
_CUES = re.compile(_CUE)
_REACH_BEFORE, _REACH_AFTER = 50, 120
_ENDS = rf"(?=[.,;]?(?:\s|\Z)|[{QUOTES}`](?![:\]]))"
_TOKEN = re.compile(rf"(?<![^\s{QUOTES}`>:])(?=\D{{0,40}}\d)[\w!#$%^&*?@+~-]{{8,32}}+{_ENDS}")
# A value under a key of its own is for that key to judge, unless the key says nothing,
# or has the cue in it.
_KEYED = re.compile(rf"(?i)\b(\w++)(?:[{QUOTES}]: ?|: |=)[{QUOTES}]?\Z")
_SAYS_NOTHING = re.compile(
    rf"(?i)(?:value|text|content|input|enter|fill|user|human|customer|caller)$|{_CUE}"
)
_WORDS_AND_DIGITS = re.compile(
    r"[A-Z][a-z]{2,}(?:[-_][a-z]{3,}[-_]?\d+|[-_]\d+[a-z]{3,})"  # Otter-fig-4, Otter_41fig
    r"|(?=.*[a-z]{3})(?=.*[A-Z])\w[\w-]+[!#%^&*$@].*"
)
_RUN_TOGETHER = re.compile(r"([a-z]{7,})\d{1,4}")
# No program names anything so, and it needs no cue.
_UNMISTAKABLE = r"[A-Z][a-z]{3,20}\d{2,4}[!#$*]"


class Passwords:
    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon = lexicon

    def searches(self) -> list[Search]:
        alone = rf"(?<![\w/.-]){_UNMISTAKABLE}{_ENDS}"
        return [Search(_CUE, self._near_cues), rule("SECRET", alone, needs=_UNMISTAKABLE)]

    def _near_cues(self, text: str) -> Iterator[Finding]:
        read = 0
        for cue in _CUES.finditer(text):
            start, end = max(read, cue.start() - _REACH_BEFORE), cue.end() + _REACH_AFTER
            for token in _TOKEN.finditer(text, start, end + 40):
                if token.start() < end and self._is_password(token):
                    yield Finding(*token.span(), "SECRET")
            read = end

    def _is_password(self, token: re.Match[str]) -> bool:
        if (key := _KEYED.search(before(token, 40))) and not _SAYS_NOTHING.search(key[1]):
            return False
        if joined := _RUN_TOGETHER.fullmatch(token[0]):
            return self._lexicon.look_up(joined[1]).unheard_of
        generated = token[0].isalnum() and len(token[0]) > 9 and looks_random(token[0])
        return generated or bool(_WORDS_AND_DIGITS.fullmatch(token[0]))

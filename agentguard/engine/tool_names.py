"""What a tool's name says that it does."""

import re
from functools import lru_cache
from typing import Literal

Purpose = Literal["polls", "reads", "writes", "unknown"]

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_POLLS = frozenset({"status", "poll", "wait", "progress", "sleep"})
_CHANGES = frozenset({"set", "update", "post", "create", "send", "change"})
_READ_WORDS = """
    get check fetch read describe retrieve query lookup list show view watch monitor track state
    result results info
"""
# Many of these are nouns too, as in `get_order`, so a word that reads outranks them.
_WRITE_WORDS = """
    add apply book buy cancel charge delete email enqueue file insert invite issue launch make
    notify open order pay place publish purchase queue refund register remove request reserve save
    schedule sell ship start submit subscribe transfer trigger withdraw write
"""
_READS, _WRITES = frozenset(_READ_WORDS.split()), frozenset(_WRITE_WORDS.split())

_HANDOFF = re.compile(r"hand_?(?:off|over)|^transfer_(?:back_)?to_", re.IGNORECASE)
_GESTURE = re.compile(r"(?:^|_)(?:click|press|tap|hover|navigate|fetch)(?:_|$)", re.IGNORECASE)
_ANSWER = re.compile(
    r"final_?(?:result|answer|output|response) | (?:to|ask)_?(?:user|human)$"
    r"| ^(?:(?:submit|give)_?)?(?:answer|respond|response|reply|finish)$",
    re.VERBOSE | re.IGNORECASE,
)


@lru_cache(maxsize=1024)
def purpose(tool: str) -> Purpose:
    words = {word.lower() for word in _WORD.findall(tool)}
    if words & _POLLS and not words & _CHANGES:
        return "polls"
    if words & _READS:
        return "reads"
    return "writes" if words & _CHANGES or words & _WRITES else "unknown"


@lru_cache(maxsize=1024)
def is_handoff(tool: str) -> bool:
    return _HANDOFF.search(tool) is not None


@lru_cache(maxsize=1024)
def is_gesture(tool: str) -> bool:
    return _GESTURE.search(tool) is not None


@lru_cache(maxsize=1024)
def gives_the_answer(tool: str) -> bool:
    return _ANSWER.search(tool) is not None

"""Turns an agent's text into hashes and flags: which calls are identical, and which a rehash."""

import json
import re
from collections import deque
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from operator import attrgetter
from zlib import crc32

import orjson
from msgspec import Struct

from agentguard.engine.hashing import digest, utf8
from agentguard.engine.messages import UNKNOWN_TOOL, ToolCall
from agentguard.engine.results import read_result
from agentguard.engine.rules import NO_RULE, LoopLimits, ToolRule
from agentguard.engine.turns import RECENT_CALLS, Action, Turn

_KEPT_INPUTS = 32
_WORD = re.compile(r"\w+")
_MAX_COMPARED = 1000  # Longer arguments are documents: alike, unless identical, means nothing.

_sorted_json = partial(orjson.dumps, option=orjson.OPT_SORT_KEYS)
_has_failed, _key = attrgetter("action.failed"), attrgetter("action.key")


class _Attempt(Struct):
    action: Action
    words: list[str]


class TurnReader:
    """Reads one agent's text into turns. The words of its latest calls are all that it keeps."""

    def __init__(self, limits: LoopLimits, agent: int) -> None:
        self.turn: Turn | None = None
        self.fresh = False
        """A new question has come since the latest turn, so no earlier turn counts any more."""
        self._rules, self._agent = limits.tools, agent
        self._recent: deque[_Attempt] = deque(maxlen=RECENT_CALLS)
        self._heard: deque[bytes] = deque(maxlen=_KEPT_INPUTS)

    def hear(self, text: str) -> None:
        """Input that is neither the model's reply nor a tool's result.

        Something new, straight after a finished answer, is a new question. A nudge after a tool's
        result is not, nor is a prompt that a ReAct agent rebuilt around that result.
        """
        key = digest(text)
        if key in self._heard:
            self._heard.remove(key)
        elif self.turn and not self.turn.actions:
            self.fresh = True
        self._heard.append(key)

    def read(self, calls: Sequence[ToolCall], reply: str, span_id: int, step: int) -> Turn:
        """Begin the next turn."""
        if self.fresh:
            self._recent.clear()
        attempts = list(map(self._read_call, calls))
        rehash = bool(calls and self._recent) and all(map(self._rehashes, attempts))
        self._recent += attempts
        actions = [attempt.action for attempt in attempts]
        said = None if calls else digest(reply.strip())
        self.turn = Turn(self._agent, span_id, step, actions, self.fresh, rehash, said)
        self.fresh = False
        return self.turn

    def _read_call(self, call: ToolCall) -> _Attempt:
        args, ignored = _decoded(call.args) if isinstance(call.args, str) else call.args, 0
        if rule := self._rules.get(call.name):
            args, ignored = reduce(_without, rule.ignore, args), ignore_mark(rule)
        action = Action(call.label, digest(args, call.name), None, not call.known, ignored)
        return _Attempt(action, _words(args))

    def answer(self, action: Action, result: object, failed: bool) -> None:
        """The result of one of the turn's calls. After a retry, the last one holds."""
        action.result, looks_failed = read_result(result)
        action.failed = bool(failed) or action.tool == UNKNOWN_TOOL
        if not action.failed:
            # Last, so that the action is whole even if the user's function raises.
            is_error = self._rules.get(action.tool, NO_RULE).is_error
            action.failed = bool(is_error(result)) if is_error else looks_failed

    def _rehashes(self, new: _Attempt) -> bool:
        """Whether a call is a recent one again, or adds words to the last or to one that failed.

        Work through a list replaces words (the next id, file or page), so it is never a rehash.
        """
        recent, words = self._recent, new.words
        for old in (recent[-1], *filter(_has_failed, recent)):
            if old.words and old.words[-1] in words and old.action.tool == new.action.tool:
                rest = iter(words)
                if all(word in rest for word in old.words):
                    return True
        return new.action.key in map(_key, recent)


def ignore_mark(rule: ToolRule) -> int:
    """Lets a replay tell whether stored hashes left out the arguments that `rule` ignores."""
    return crc32(utf8("\0".join(rule.ignore))) if rule.ignore else 0


def _decoded(args: str) -> object:
    if not args.lstrip().startswith(("{", "[")):
        return args
    try:
        return json.loads(args)  # orjson would round a long id to a float.
    except (ValueError, RecursionError):
        return args


def _without(args: object, path: str) -> object:
    if not isinstance(args, Mapping):
        return args
    if path in args:
        return {name: value for name, value in args.items() if name != path}
    head, _, rest = path.partition(".")
    return {**args, head: _without(args[head], rest)} if head in args else args


def _words(args: object) -> list[str]:
    """The words of the values in order; no words where they are too long, or are not JSON."""
    texts = []
    try:
        for value in map(args.get, sorted(args)) if isinstance(args, dict) else [args]:
            texts.append(value if isinstance(value, str) else _sorted_json(value).decode())
    except TypeError:
        return []
    if sum(map(len, texts)) > _MAX_COMPARED:
        return []
    return _WORD.findall(" ".join(texts).lower())

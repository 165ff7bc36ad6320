"""What makes two calls identical, and what makes one a rehash of another."""

import json
import re
from collections import deque
from collections.abc import Mapping, Sequence
from zlib import crc32

import orjson

from agentguard.engine.hashing import digest, utf8
from agentguard.engine.messages import UNKNOWN_TOOL, ToolCall
from agentguard.engine.results import read_result
from agentguard.engine.rules import LoopLimits, ToolRule
from agentguard.engine.turns import RECENT_CALLS, Action

_WORD = re.compile(r"\w+")
_MAX_COMPARED = 1000  # Longer arguments are documents: alike, unless identical, means nothing.


class ActionReader:
    """Reads one agent's proposals. The words of its latest calls are all the text that it keeps."""

    def __init__(self, limits: LoopLimits) -> None:
        self._limits = limits
        self._recent: deque[_Attempt] = deque(maxlen=RECENT_CALLS)

    def read(self, calls: Sequence[ToolCall]) -> tuple[list[Action], bool]:
        """The calls as actions, and whether every one of them rehashes an earlier call."""
        attempts = [_Attempt(call, self._limits.rule(call.name)) for call in calls]
        rehash = bool(attempts) and all(map(self._rehashes, attempts))
        self._recent.extend(attempts)
        return [attempt.action for attempt in attempts], rehash

    def answer(self, action: Action, result: object, failed: bool) -> None:
        action.result, looks_failed = read_result(result)
        action.failed = bool(failed) or action.tool == UNKNOWN_TOOL
        if not action.failed:
            # Last, so that the action is whole even if the user's function raises.
            is_error = self._limits.rule(action.tool).is_error
            action.failed = bool(is_error(result)) if is_error else looks_failed

    def _rehashes(self, new: "_Attempt") -> bool:
        """It is a recent call again, or only adds words to the last call or to one that failed.

        Work through a list replaces words (the next id, file or page), so it is never a rehash.
        """
        key, tool = new.action.key, new.action.tool
        for old in self._recent:
            if old.action.key == key:
                return True
            if old.action.tool == tool and (old.action.failed or old is self._recent[-1]):
                rest = iter(new.words)
                if old.words and all(word in rest for word in old.words):
                    return True
        return False


class _Attempt:
    __slots__ = ("action", "words")

    def __init__(self, call: ToolCall, rule: ToolRule) -> None:
        args = _decoded(call.args) if isinstance(call.args, str) else call.args
        for path in rule.ignore:
            args = _without(args, path)
        key = digest(args, prefix=utf8(call.name))
        self.action = Action(call.label, key, None, not call.known, ignore_mark(rule))
        self.words = _words(args)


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
    try:
        values = [args[name] for name in sorted(args)] if isinstance(args, dict) else [args]
        texts = [v if isinstance(v, str) else _as_text(v) for v in values]
    except TypeError:
        return []
    if sum(map(len, texts)) > _MAX_COMPARED:
        return []
    return _WORD.findall(" ".join(texts).lower())


def _as_text(value: object) -> str:
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS).decode()

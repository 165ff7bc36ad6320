"""Turns an agent's text into hashes and flags: which calls are identical, and which a rehash."""

import json
import re
from collections import deque
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from itertools import pairwise
from operator import attrgetter
from zlib import crc32

import orjson

from agentguard.engine.hashing import digest, utf8
from agentguard.engine.messages import UNKNOWN_TOOL, ToolCall
from agentguard.engine.recent_calls import RecentCall, are_rewordings, is_one_task
from agentguard.engine.results import SHORT, read_result
from agentguard.engine.rules import LoopLimits, ToolRule
from agentguard.engine.turns import MAX_PERIOD, RECENT_CALLS, Action, LastTime, Turn
from agentguard.engine.wording import changes_the_subject, without_remarks

_KEPT_INPUTS = 32
_COMPARED_TRIES = 4
_WORD = re.compile(r"\w+")
_MAX_COMPARED = 1000  # Longer arguments are documents: alike, unless identical, means nothing.

_sorted_json = partial(orjson.dumps, option=orjson.OPT_SORT_KEYS)
_has_failed, _key = attrgetter("action.failed"), attrgetter("action.key")


class TurnReader:
    """Reads one agent's text into turns. The text of its latest calls is all that it keeps."""

    def __init__(self, limits: LoopLimits, agent: int) -> None:
        self.turn: Turn | None = None
        self.fresh = False
        """A new question has come since the latest turn, so no earlier turn counts any more."""
        self.final: Turn | None = None
        """The turn with which its agent last returned, even if that was one with calls."""
        self._limits, self._agent = limits, agent
        self._heard: deque[bytes] = deque(maxlen=_KEPT_INPUTS)
        self._forget_calls()

    def _forget_calls(self) -> None:
        self._recent: deque[RecentCall] = deque(maxlen=RECENT_CALLS)
        self._turns: deque[list[RecentCall]] = deque()
        self._by_call: dict[bytes, RecentCall] = {}
        """The latest attempt at each call in `_turns`."""
        self._came_back = False
        self._interjection = ""
        self._fruitless: deque[RecentCall] = deque(maxlen=_KEPT_INPUTS)
        """The latest call, and those straight before it that came to nothing in the same way."""

    def hear(self, text: str) -> None:
        """Input that is neither the model's reply nor a tool's result.

        Something new, straight after a finished answer, is a new question. A nudge after a tool's
        result is not, nor is a prompt that a ReAct agent rebuilt around that result.
        """
        key = digest(text)
        if key in self._heard:
            self._heard.remove(key)
        else:
            self.hear_opening()
        self._heard.append(key)

    def hear_interjection(self, text: str) -> None:
        """A user's message straight after a tool's result, which may have been shown as the answer.

        Only the second can tell a chat from a program that adds a note at every turn.
        """
        earlier, self._interjection = self._interjection, text
        if self._came_back and earlier and digest(text) not in self._heard:
            self.fresh |= changes_the_subject(text, earlier)

    def hear_opening(self) -> None:
        """A prompt that begins a conversation is a new question, even if it was asked before."""
        if self.turn is None:
            return
        answers = map(RecentCall.is_the_answer, self._turns[-1] if self._turns else ())
        if not self.turn.actions or self.turn is self.final or any(answers):
            self.fresh = True

    def read(self, calls: Sequence[ToolCall], reply: str, span_id: int, step: int) -> Turn:
        """Begin the next turn."""
        if self.fresh:
            self._forget_calls()
        attempts = list(map(self._read_call, calls))
        turn = Turn(self._agent, span_id, step, [each.action for each in attempts], self.fresh)
        if not attempts:
            turn.reply = digest(reply.strip())
        else:
            if self._turns:
                turn.rehash = all(map(self._rehashes, attempts))
                turn.reworded = self._rewordings(attempts)
                self._look_back(attempts)
            self._remember(attempts)
        self.turn, self.fresh = turn, False
        return turn

    def answer(
        self, action: Action, result: object, failed: bool, called_a_model: bool = False
    ) -> None:
        """The result of one of the turn's calls. After a retry, the last one holds."""
        action.result, looks_failed, text = read_result(result)
        action.long = len(text) > SHORT
        for attempt in self._turns[-1]:
            if attempt.action is action:
                attempt.result, attempt.called_a_model = text, called_a_model
        action.failed = bool(failed) or action.tool == UNKNOWN_TOOL
        if not action.failed:
            # Last, so that the action is whole even if the user's function raises.
            is_error = self._limits.rule(action.tool).is_error
            action.failed = bool(is_error(result)) if is_error else looks_failed

    def _read_call(self, call: ToolCall) -> RecentCall:
        args, ignored = _decoded(call.args) if isinstance(call.args, str) else call.args, 0
        if rule := self._limits.tools.get(call.name):
            args, ignored = reduce(_without, rule.ignore, args), ignore_mark(rule)
        action = Action(call.label, digest(args, call.name), None, not call.known, ignored)
        values = _values(args)
        attempt = RecentCall(action, args, values, _WORD.findall(" ".join(values).lower()))
        if found := without_remarks(call.name, args):
            action.gist, attempt.remark = digest(found[0], call.name), found[1]
        return attempt

    def _rehashes(self, new: RecentCall) -> bool:
        """Whether a call is a recent one again, or adds words to the last or to one that failed.

        Work through a list replaces words (the next id, file or page), so it is never a rehash.
        """
        recent, words = self._recent, new.words
        for old in (recent[-1], *filter(_has_failed, recent)):
            if old.words and old.words[-1] in words and old.action.tool == new.action.tool:
                rest = iter(words)
                if all(word in rest for word in old.words) and not old.asked_for(words):
                    return True
        return new.action.key in map(_key, recent)

    def _rewordings(self, attempts: list[RecentCall]) -> int:
        """How many fruitless calls these put in other words. One turn's calls are one try."""
        streak, last, tool = self._fruitless, self._turns[-1], attempts[0].action.tool
        for old in last:
            if old.action.tool != tool:
                streak.clear()
                return 0
            if streak and not old.is_as_fruitless_as(streak[-1]):
                streak.clear()
                if old is not last[0]:
                    return 0
            streak.append(old)
        if len(streak) <= len(last) or any(new.action.tool != tool for new in attempts):
            return 0
        latest = list(streak)[-_COMPARED_TRIES:]
        if not all(are_rewordings([*latest, new]) for new in attempts):
            return 0
        for new in attempts:
            if is_one_task([*latest, new]):
                new.action.last_time = LastTime.CALLED_A_MODEL | LastTime.REWORDED
        return len(streak)

    def _look_back(self, attempts: list[RecentCall]) -> None:
        """Say what came of each call the last time, wherever a rule may ask."""
        in_a_loop, self._came_back = self._came_back, True
        for new in attempts:
            action = new.action
            old = new.before = self._by_call.get(action.gist or action.key)
            if old is None:
                self._came_back = False
                continue
            if in_a_loop or old in self._turns[-1] or self._limits.rule(action.tool).polls:
                action.last_time = old.outcome(self._neighbour(old))
            if old.before is not None:
                old.before.before = None  # Or a long poll would keep all its results.

    def _neighbour(self, attempt: RecentCall) -> RecentCall | None:
        for one, other in pairwise(self._recent):
            if other is attempt and one.action.tool == attempt.action.tool:
                return one
        return None

    def _remember(self, attempts: list[RecentCall]) -> None:
        self._recent += attempts
        self._turns.append(attempts)
        for new in attempts:
            self._by_call[new.action.gist or new.action.key] = new
        for old in self._turns.popleft() if len(self._turns) > MAX_PERIOD else ():
            if self._by_call.get(call := old.action.gist or old.action.key) is old:
                del self._by_call[call]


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


def _values(args: object) -> list[str]:
    """The text of each value in order; none where they are too long, or are not JSON."""
    texts = []
    try:
        for value in map(args.get, sorted(args)) if isinstance(args, dict) else [args]:
            texts.append(value if isinstance(value, str) else _sorted_json(value).decode())
    except TypeError:
        return []
    return texts if sum(map(len, texts)) <= _MAX_COMPARED else []

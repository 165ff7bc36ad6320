"""A recent call with its text, and what its result shows beside those of the calls like it."""

from collections.abc import Sequence
from itertools import pairwise

from msgspec import Struct

from agentguard.engine import wording
from agentguard.engine.progress import (
    Content,
    has_new_id,
    holds_new_rows,
    read_content,
    says_in_progress,
    words_of,
)
from agentguard.engine.results import SHORT
from agentguard.engine.tool_names import gives_the_answer, purpose
from agentguard.engine.turns import UNKNOWN, Action, LastTime

_KEPT_WORDS = 20_000
_OUTPUT_TAKEN = ("Final result processed", "Returning structured response")
"""What Pydantic AI and LangChain reply to the call that carries an agent's output."""


class RecentCall(Struct, eq=False):
    action: Action
    args: object
    values: list[str]
    """The text of each argument, unless they are too long to compare."""
    words: list[str]
    remark: wording.Remark | None = None
    result: str = ""
    called_a_model: bool = False
    before: "RecentCall | None" = None
    """The same call, the time before."""
    _content: Content | None = None
    _seen: set[str] | None = None
    """The words of the results before it."""

    def outcome(self, neighbour: "RecentCall | None") -> LastTime:
        """The first time, it is compared with `neighbour`: the same tool's call just before it."""
        if self.action.result is None:
            return LastTime.UNSEEN
        before = self.before or neighbour
        outcome = self._changes(before) if before and before.action.result else UNKNOWN
        if self.action.failed:
            outcome |= LastTime.FAILED
        if self.called_a_model:
            outcome |= LastTime.CALLED_A_MODEL
        if says_in_progress(self.result, purpose(self.action.tool)):
            outcome |= LastTime.WAITING
        if self.remark and self.before and self._is_reworded(self.before, outcome):
            outcome |= LastTime.REWORDED
        return outcome

    def _read(self) -> Content:
        self._content = self._content or read_content(self.result)
        return self._content

    def _changes(self, before: "RecentCall") -> LastTime:
        self._seen = seen = before._seen or set()
        if self.action.result == before.action.result:
            return UNKNOWN
        if self.result == before.result:  # It changed where it cannot be read.
            return LastTime.CHANGED | (LastTime.NEW_CONTENT if self.result else UNKNOWN)
        now, then = self._read(), before._read()
        self._seen = seen = (seen if len(seen) < _KEPT_WORDS else set()) | then.words
        new_id = self.before and has_new_id(now, then, purpose(self.action.tool))
        changes = LastTime.NEW_ID if new_id else UNKNOWN
        if now.rest != then.rest:
            changes |= LastTime.CHANGED
            if now.words - seen - self._own_words() or holds_new_rows(now, then):
                changes |= LastTime.NEW_CONTENT
        return changes

    def _own_words(self) -> set[str]:
        """A result may quote its call, which is no news."""
        return words_of(" ".join(self.values))

    def _is_reworded(self, before: "RecentCall", outcome: LastTime) -> bool:
        if wording.adds_no_term(" ".join(self.values), " ".join(before.values)):
            return True
        if self.remark == "reason":
            return not outcome & LastTime.CALLED_A_MODEL
        unchanged = not outcome & (LastTime.CHANGED | LastTime.NEW_ID)
        return unchanged and (self.action.failed or not wording.only_acknowledges(self.result))

    def is_the_answer(self) -> bool:
        named = gives_the_answer(self.action.tool) and not self.action.failed
        return named or self.result.startswith(_OUTPUT_TAKEN)

    def asked_for(self, words: list[str]) -> bool:
        """Whether its error named something as missing that a call with these words supplies."""
        missing = wording.named_as_missing(self.result) if self.action.failed else set()
        return bool(missing.intersection(words).difference(self.words))

    def is_as_fruitless_as(self, other: "RecentCall") -> bool:
        """Whether this call and the one before it both came to nothing, and in the same way."""
        if self.action.result is None or not (self.values and other.values):
            return False
        if self._finds_nothing() and other._finds_nothing() and self.got_the_same_as(other):
            return True
        if self.action.result == other.action.result:
            return self._is_a_stock_answer(other)
        return self._is_a_setback() and other._is_a_setback()

    def _finds_nothing(self) -> bool:
        action = self.action
        if action.result is None:
            return False
        return action.failed or wording.finds_nothing(self.result, action.tool, self.args)

    def _is_a_stock_answer(self, other: "RecentCall") -> bool:
        """A search or a sub-agent that says it to every question has found nothing."""
        result, tool = self.result, self.action.tool
        if not 0 < len(result) <= SHORT:
            return False
        if not (self.called_a_model or wording.is_search(tool, self.args)):
            return False
        if wording.has_next_number(self.question(), other.question()):
            return False  # A list would be spared later too, but at more cost.
        is_prose = result[0].isalpha() and not wording.only_acknowledges(result)
        is_stock = is_prose or wording.is_negative(result)
        return is_stock and not says_in_progress(result, purpose(tool))

    def _is_a_setback(self) -> bool:
        return self.called_a_model and wording.is_negative(self.result)

    def question(self) -> list[str]:
        """Its values, less those that say only how many results to give."""
        if not (isinstance(self.args, dict) and self.values):
            return self.values
        named = zip(sorted(self.args), self.values, strict=True)
        return [text for name, text in named if not wording.sets_breadth(name, self.args[name])]

    def got_the_same_as(self, other: "RecentCall") -> bool:
        if self.action.result == other.action.result:
            return True
        return self._read().words ^ other._read().words <= self._own_words() | other._own_words()


def are_rewordings(attempts: Sequence[RecentCall]) -> bool:
    """All but the last have had their results."""
    varying = _varying(attempts)
    # A critic turns down one draft after another in new words, and that is progress.
    alike = all(one.got_the_same_as(other) for one, other in pairwise(attempts[:-1]))
    return wording.are_rewordings(varying) and (alike or wording.say_the_same(varying))


def is_one_task(attempts: Sequence[RecentCall]) -> bool:
    """Whether these rewordings went to a sub-agent, and gave it nothing new to go on."""
    return attempts[0].called_a_model and wording.say_the_same(_varying(attempts))


def _varying(attempts: Sequence[RecentCall]) -> list[str]:
    questions = [attempt.question() for attempt in attempts]
    constant = set.intersection(*map(set, questions))
    return [" ".join(value for value in each if value not in constant) for each in questions]

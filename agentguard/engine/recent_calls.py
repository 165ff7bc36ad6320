"""A recent call with its text, and what its result shows beside those of the calls like it."""

from collections.abc import Sequence

from msgspec import Struct

from agentguard.engine import wording
from agentguard.engine.progress import (
    Content,
    holds_new_rows,
    read_content,
    says_in_progress,
    words_of,
)
from agentguard.engine.turns import UNKNOWN, Action, LastTime

_KEPT_WORDS = 20_000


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
        if says_in_progress(self.result):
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
        replaced = now.ids != then.ids and len(now.ids) == len(then.ids)
        changes = LastTime.NEW_ID if replaced and self.before else UNKNOWN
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

    def asked_for(self, words: list[str]) -> bool:
        """Whether its error named something as missing that a call with these words supplies."""
        missing = wording.named_as_missing(self.result) if self.action.failed else set()
        return bool(missing.intersection(words).difference(self.words))

    def is_fruitless(self) -> bool:
        action = self.action
        if action.result is None or not self.values:
            return False
        return action.failed or wording.finds_nothing(self.result, action.tool, self.args)

    def got_the_same_as(self, other: "RecentCall") -> bool:
        if self.action.result == other.action.result:
            return True
        return self._read().words ^ other._read().words <= self._own_words() | other._own_words()


def are_rewordings(attempts: Sequence[RecentCall]) -> bool:
    constant = set.intersection(*(set(attempt.values) for attempt in attempts))
    varying = [" ".join(v for v in each.values if v not in constant) for each in attempts]
    return wording.are_rewordings(varying)

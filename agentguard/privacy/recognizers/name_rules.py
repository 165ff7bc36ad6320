"""Which words of a passage make names, given each word's sort and the model's label for it."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter

from agentguard.privacy.lexicon import Sort, is_product
from agentguard.privacy.recognizers import name_cues as cues
from agentguard.privacy.recognizers.base import Finding
from agentguard.privacy.recognizers.name_words import Word

_CODE = re.compile(r"=|\w[(_]")
_PLAIN_TITLE = re.compile("[A-Z][a-z]{2,}")
_PLACES = ("GPE", "LOC", "FAC", "NORP")


class Passage:
    """Marks the words that are names by themselves, then grows each into the whole name."""

    def __init__(
        self,
        passage: re.Match[str],
        words: list[Word],
        prose: bool,
        english: bool,
        things: Callable[[], frozenset[str]],
    ) -> None:
        self.span = passage.span()
        self._text = passage.string
        self._words = words
        self._prose = prose
        self._english = english
        self._things = things
        self._doubtful: list[int] = []

    def judge(self) -> list[Word]:
        """Mark what the rules can, and return the words that are worth the model's opinion."""
        words, open_ = self._words, []
        for index, word in enumerate(words):
            if word.sort >= (Sort.WORD if word.capital else Sort.POSSIBLE):
                if self._is_cued(word):
                    word.named = True
                elif word.sort >= Sort.PLACE:
                    word.named = self._is_name(index) and not self._is_something_else(index)
                    open_.append(index)
        self._doubtful = [index for index in open_ if self._is_in_doubt(index)]
        return [words[index] for index in self._doubtful]

    def weigh(self, entities: Iterable[Finding]) -> None:
        """Judge the doubtful words again, now that the model has labelled them."""
        words = self._words
        for start, end, label in entities:
            first = bisect_left(words, start, key=attrgetter("start"))
            for word in words[first : bisect_left(words, end, key=attrgetter("start"))]:
                word.label = label
        for index in self._doubtful:
            word = words[index]
            named = word.label == "PERSON" or self._is_name(index)
            word.named = named and not self._is_something_else(index)

    def _is_in_doubt(self, index: int) -> bool:
        """The model is slow, so it is asked only where it often adds a name or saves a place."""
        word = self._words[index]
        if not word.capital or word.shouted or word.sort < Sort.PLACE or word.entry.certain:
            return False
        if word.entry.common and not word.named:
            return False
        beside, preceding = self._capitals_beside(index), self._before(word)
        if any(other.named for other in beside) or cues.ARTICLE.search(preceding):
            return False
        if (word.entry.region and not word.named) or self._is_direction(index):
            return False
        if word.named or cues.LOCATED.search(preceding):
            return word.named and bool(cues.LOCATED.search(preceding))
        if word.sort == Sort.UNKNOWN:
            in_code = not self._prose and _CODE.search(self._text, *self.span)
            return not (in_code or self._is_something_else(index))
        if beside:
            uncommon = any(other.sort >= Sort.PLACE and not other.entry.common for other in beside)
            worthwhile = uncommon or (self._prose and word.entry.given)
        else:
            heading = self._text[slice(*self.span)].istitle()  # There a capital is no sign.
            worthwhile = self._prose and word.sort < Sort.LIKELY and not heading
        return worthwhile and not self._is_something_else(index)

    def names(self) -> Iterator[Finding]:
        words = self._words
        if not any(word.named for word in words):
            return
        for index in range(1, len(words)):
            if words[index - 1].named or words[index - 2].named:
                words[index].named |= self._continues(index) or self._is_listed_with(index, -1)
        for index in reversed(range(len(words) - 1)):
            if words[index + 1].named or words[min(index + 2, len(words) - 1)].named:
                words[index].named |= self._leads(index) or self._is_listed_with(index, 1)
        start = None
        for index, word in enumerate(words):
            if word.named:
                start = word.start if start is None else start
                following = self._next_to(index, 1)
                if not (following and following.named):
                    yield Finding(start, word.end, "PERSON")
                    start = None

    def _at(self, index: int) -> Word | None:
        return self._words[index] if 0 <= index < len(self._words) else None

    def _next_to(self, index: int, step: int) -> Word | None:
        """The word before or after, if nothing but a space or an initial's stop parts them."""
        word, other = self._words[index], self._at(index + step)
        if other and (other.follows(word) if step > 0 else word.follows(other)):
            return other
        return None

    def _capitals_beside(self, index: int) -> list[Word]:
        beside = (self._next_to(index, -1), self._next_to(index, 1))
        return [word for word in beside if word and word.capital and word.sort != Sort.GRAMMAR]

    def _is_direction(self, index: int) -> bool:
        """As in "North Dakota", though both words are given names too."""
        following = self._words[index].text in cues.COMPASS and self._next_to(index, 1)
        return bool(following and following.capital)

    def _opens_product(self, index: int) -> bool:
        """As in "Luna Floor Lamp": two plain words follow, and they are no surname or job."""
        second = self._next_to(index, 1)
        third = second and self._next_to(index + 1, 1)
        if not (second and third and all(_PLAIN_TITLE.fullmatch(w.text) for w in (second, third))):
            return False
        plain = second.sort != Sort.POSSIBLE or second.entry.common
        job = second.text.lower() in cues.ROLES or third.text.lower() in cues.ROLES
        return is_product([word.entry for word in (self._words[index], second, third)]) and (
            (plain and not job and min(second.sort, third.sort) > Sort.GRAMMAR)
            or bool(cues.DETERMINER.search(self._before(self._words[index])))
        )

    def _before(self, word: Word) -> str:
        return self._text[max(0, word.start - 24) : word.start]

    def _is_cued(self, word: Word) -> bool:
        if word.text.lower() in cues.ROLES:
            return False
        least = cues.least_sort(self._text, word.start, word.end, word.capital)
        return least is not None and word.sort >= least

    def _is_name(self, index: int) -> bool:
        word, partner = self._words[index], self._next_to(index, 1)
        if word.sort < Sort.RARE or word.text.lower() in cues.ROLES:
            return False
        if partner and (partner.capital != word.capital or partner.shouted != word.shouted):
            partner = None
        if word.shouted or not word.capital:
            return self._is_uncased_name(word, partner)
        if word.sort == Sort.NAME:
            return self._english or word.entry.given
        if partner and len(partner.text) == 1 and (last := self._next_to(index + 1, 1)):
            partner = last if last.capital and not last.shouted else None
        return self._english and (
            bool(partner and _make_a_pair(word, partner)) or self._is_lone_name(index)
        )

    def _is_lone_name(self, index: int) -> bool:
        word = self._words[index]
        if word.sort == Sort.UNKNOWN and len(word.text) > 2:
            unclaimed = word.entry.unheard_of or word.entry.given or not word.label
            return word.entry.personal or (self._prose and unclaimed)
        if word.sort == Sort.POSSIBLE and self._prose and not self._capitals_beside(index):
            return cues.stands_as_person(self._text, word.start, word.end, word.entry.given)
        return word.sort == Sort.LIKELY and not cues.reads_as_word(self._text, word.start, word.end)

    def _is_uncased_name(self, word: Word, partner: Word | None) -> bool:
        """With no capital to go by, it takes a clear name, or two words that go together."""
        entry, length = word.entry, len(word.text)
        if word.sort == Sort.NAME and entry.personal and length > 2 + word.shouted:
            return entry.given or self._prose
        weight = entry.weight + partner.entry.weight if partner and self._prose else 0
        rare = partner and partner.entry.unheard_of and min(length, len(partner.text)) > 5
        introduced = weight > 2 and word.sort >= Sort.UNKNOWN and entry.weight > 1
        if weight > 4 or (weight == 4 and rare):
            return True
        if (weight == 4 or introduced) and cues.SPEAKER.search(self._before(word)):
            return True
        if partner and entry.given and len(partner.text) > 3 and length > 2:
            if word.sort == Sort.NAME and partner.sort in (Sort.NAME, Sort.UNKNOWN):
                return True
            if word.sort == Sort.LIKELY and partner.sort == Sort.NAME:
                return True
        if word.shouted or length < 5 or not self._prose:
            return False
        return (
            entry.given if word.sort == Sort.NAME else word.sort == Sort.UNKNOWN and entry.personal
        )

    def _is_something_else(self, index: int) -> bool:
        """A place, a firm or a class, perhaps named after someone: San Diego, Hermitian."""
        word, beside = self._words[index], self._capitals_beside(index)
        entry, preceding = word.entry, self._before(word)
        if cues.THING_AFTER.match(self._text, word.end) or cues.PLACE_BEFORE.search(preceding):
            return True
        if self._is_direction(index) or self._opens_product(index):
            return True
        if not (entry.given or entry.family) and cues.SOFTWARE_AFTER.match(self._text, word.end):
            return True
        if not (beside or entry.given or entry.personal) and cues.JOURNEY.search(preceding):
            return True
        if (
            word.sort == Sort.LIKELY
            and not beside
            and cues.OBJECT_AFTER.match(self._text, word.end)
        ):
            return cues.reads_as_word(self._text, word.start, word.end)
        alone = not (beside or self._text.startswith(("'", "’"), word.end))
        if word.label in _PLACES or (entry.region and alone):
            ordinary = (w for w in beside if w.sort < Sort.POSSIBLE and len(w.text) > 1)
            if any(w.label == word.label for w in ordinary) or cues.LOCATED.search(preceding):
                return True
        if (
            not word.capital
            or word.sort >= Sort.LIKELY
            or any(w.sort >= Sort.POSSIBLE for w in beside)
        ):
            return False
        if word.sort <= Sort.RARE and not self._prose:
            return True
        if not (
            entry.personal or entry.unheard_of or word.label == "PERSON"
        ) and cues.ARTICLE.search(preceding):
            return True
        if len(word.text) < 3 and not entry.family:
            return True
        return (
            not (word.sort == Sort.UNKNOWN and entry.personal)
            and word.text.lower() in self._things()
        )

    def _continues(self, index: int) -> bool:
        word, previous = self._words[index], self._next_to(index, -1)
        if not (previous and previous.named):
            return False
        lower = word.text.lower()
        if word.initial or lower in cues.PARTICLES:
            following = self._next_to(index, 1)
            least = (
                Sort.WORD if following and following.capital == previous.capital else Sort.UNKNOWN
            )
            if following and following.sort >= least:
                return True
            return word.capital and (word.initial or word.sort >= Sort.POSSIBLE)
        if word.text == "a" and not previous.capital:
            following = self._next_to(index, 1)
            return bool(following and following.sort == Sort.NAME)
        if lower in cues.SUFFIXES:
            return True
        if not word.capital or word.shouted:
            alike = (
                word.shouted and (previous.shouted or len(lower) > 4)
                if word.capital
                else not previous.capital
            )
            return alike and (
                word.sort in (Sort.UNKNOWN, Sort.NAME)
                or (word.entry.family and word.sort >= Sort.POSSIBLE)
            )
        label = self._text.startswith(":", word.end) and (
            word.entry.common or word.sort < Sort.PLACE
        )
        return word.sort >= self._least_surname(index) and not label

    def _least_surname(self, index: int) -> Sort:
        """After a given name any word may be the surname; after a whole name, few are."""
        word, previous, earlier = (
            self._words[index],
            self._words[index - 1],
            self._next_to(index - 1, -1),
        )
        if word.text.lower() in cues.ROLES:
            return Sort.POSSIBLE if word.entry.family else Sort.NAME
        if previous.initial or previous.text.lower() in cues.PARTICLES:
            return Sort.WORD
        if previous.entry.given and not (earlier and earlier.named):
            return Sort.GRAMMAR if word.entry.family else Sort.WORD
        return Sort.RARE

    def _leads(self, index: int) -> bool:
        word, following = self._words[index], self._words[index + 1]
        if not following.named or word.text.lower() in cues.ROLES:
            return False
        if not following.follows(word):
            last_first = following.gap == ", " and following.entry.given and word.capital
            return (
                last_first
                and word.sort >= Sort.RARE
                and bool(cues.OPENS_FIELD.search(self._before(word)))
            )
        if word.initial:
            return word.capital and not word.gap.endswith(("'", "’", " -"))
        if word.text.lower() in cues.PARTICLES:
            previous = self._next_to(index, -1)
            return word.capital or bool(
                previous and previous.capital and previous.sort >= Sort.UNKNOWN
            )
        alike = word.capital == following.capital and word.shouted == following.shouted
        # "Add" is someone's name too, but "Add Alex Davis" is whole without it.
        whole = following.entry.given and self._capitals_beside(index + 1)[-1:] != [word]
        # A given name that no list has may pass for a place, or for a rare noun.
        least = Sort.PLACE if word.capital and not whole else Sort.UNKNOWN
        return alike and word.sort >= least and not word.entry.certain

    def _is_listed_with(self, index: int, step: int) -> bool:
        """Whether a comma or an "and" joins the word to a name."""
        word, other = self._words[index], self._at(index + step)
        if other is None or word.sort < Sort.POSSIBLE or word.shouted or len(word.text) < 3:
            return False
        if other.text in ("and", "or"):
            gaps = (other.gap, word.gap) if step < 0 else (other.gap,)
            other = self._at(index + 2 * step)
            if other and any(map(str.isalpha, "".join(gaps) + (other.gap if step > 0 else ""))):
                return False
        elif (other if step > 0 else word).gap not in (", ", "; ", " & ", "/"):
            return False
        if not (other and other.named and other.capital == word.capital):
            return False
        if not word.capital:
            return word.entry.given and word.sort >= Sort.UNKNOWN
        return word.sort >= Sort.LIKELY or (
            word.label not in _PLACES and not self._capitals_beside(index)
        )


def _make_a_pair(first: Word, second: Word) -> bool:
    if first.sort == Sort.LIKELY:
        return second.sort >= Sort.RARE or second.initial
    if first.entry.given:
        return second.sort >= Sort.UNKNOWN
    return (
        first.sort == Sort.UNKNOWN
        and second.sort in (Sort.UNKNOWN, Sort.NAME)
        and first.label not in _PLACES
    )

"""Whether calls that differ ask the same thing in other words, or work through a list."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

from agentguard.engine.results import SHORT
from agentguard.engine.tool_names import is_gesture, is_handoff

_REMARK_NAMES = "reason reasoning rationale explanation justification why purpose intent thought"
_REMARKS = frozenset([*_REMARK_NAMES.split(), "thoughts", "description"])
_PROGRAMS = frozenset({"command", "cmd", "code", "script", "sql"})
_SEARCH = re.compile(r"search|quer|find|look|grep|retriev|\bq\b", re.IGNORECASE)

_BREADTH = re.compile(
    r"(?:top|max|num|n)_?(?:k|n|results|hits|docs|items)?|k|limit|count|(?:page_)?size|per_page"
    r"|\w*threshold|min_score",
    re.IGNORECASE,
)

_TOKEN = re.compile(r"\w+(?:[./@:-]+\w+)*")
_CAPITALISED = re.compile(r"\b[A-Z]\w+")
_DIGITS = re.compile(r"\d+")
_NAME = re.compile(r"[\d./@_]")
_FILLER_WORDS = """
    a about again all an and another any are as at be by can check could detail details do does
    examine explain fetch find for from get give go how i in info information inspect into is it its
    latest list locate look me more my need now of on once or our out over please re read retrieve
    retry review search see show tell that the their there these this to try up us verify view want
    was we what when where which who why with you your
    determine identify investigate kindly obtain provide research s
"""
_FILLER = frozenset(_FILLER_WORDS.split())
_NOTHING = re.compile(
    r"""\b(?:no|0|zero)\ (?:\w+\ ){0,3}(?:results?|match\w*|hits|rows|found|documents|records)\b
      | \bno\ (?:relevant|matching)\b | ["'](?:count|total\w*|hits|num_?found)["']:\ ?0\s*\}\s*\Z
      | \bnothing\b | \bnot\ found | (?:not|n't)\ (?:find|match|return) | \bempty\ (?:res|list)
      | ^\W*no\ (?:\w+\ ){1,2}(?:available|about|for|on)\b | zero_results
      | (?:not|n't)\ (?:contain|mention|provide|have)\ (?:\w+\ ){0,2}information
      | ^\W*+(?:\w++\W+){0,12}?\[\][^\[\]]*\Z""",
    re.VERBOSE | re.IGNORECASE,
)
_NEGATIVE = re.compile(
    r"""\b(?:no|not|none|null|nothing|neither|nowhere|cannot|unable|unavailable|unknown|sorry|zero
        |omit\w*|missing|lacks?|fail\w*|unsuccessful|inconclusive)\b | n['’]t\b""",
    re.VERBOSE | re.IGNORECASE,
)
_OPENING = 120
_NUDGE = re.compile(
    r"\b(?:again|retry|continue|proceed|go on|keep|step|turn|done|finish|left|remain|tool)",
    re.IGNORECASE,
)
_BLANK = re.compile(r"\W*(?:null|none)?\W*", re.IGNORECASE)
_ACKNOWLEDGED = re.compile(
    r"\b(?:ok(?:ay)?|true|done|thank|succe|sent|got it|[a-z]{2,}ed\b)", re.IGNORECASE
)
_MISSING = re.compile(r"^.*\b(?:required|missing)\b.*", re.IGNORECASE | re.MULTILINE)
_QUOTED = re.compile(r"['\"`](\w+)['\"`]")

Remark = Literal["reason", "description"]


def without_remarks(tool: str, args: object) -> tuple[Mapping[str, object], Remark] | None:
    """The arguments that say what to do, if others only comment on it, and the kind of comment.

    A `description` may be either. Only the results can tell, unless it describes a program, or a
    gesture whose target the other arguments give.
    """
    if not isinstance(args, dict):
        return None
    if is_handoff(tool):
        remarks = {key for key, value in args.items() if " " in str(value) or key in _REMARKS}
    elif _REMARKS.isdisjoint(args) or "think" in tool:
        return None
    else:
        remarks = {key for key in _REMARKS if isinstance(args.get(key), str)}
    rest = {key: value for key, value in args.items() if key not in remarks}
    says_it_all = is_handoff(tool) or _PROGRAMS.intersection(rest) or (rest and is_gesture(tool))
    may_be_work = "description" in remarks and not says_it_all
    return (rest, "description" if may_be_work else "reason") if remarks else None


def finds_nothing(result: str, tool: str, args: object) -> bool:
    """A blank result is how many writes succeed, so it counts only from a search or a shell."""
    if len(result) > SHORT:
        return False
    if _BLANK.fullmatch(result):
        return is_search(tool, args) or (isinstance(args, dict) and not _PROGRAMS.isdisjoint(args))
    return _NOTHING.search(result) is not None


def is_search(tool: str, args: object) -> bool:
    return _names_a_search(tool, *args) if isinstance(args, dict) else _names_a_search(tool)


@lru_cache(maxsize=1024)
def _names_a_search(*names: object) -> bool:
    return _SEARCH.search(" ".join(map(str, names))) is not None


def has_next_number(values: list[str], earlier: list[str]) -> bool:
    new, old = set(_DIGITS.findall(" ".join(values))), set(_DIGITS.findall(" ".join(earlier)))
    return bool(new - old and old - new)


def sets_breadth(name: object, value: object) -> bool:
    """Whether an argument says only how many results to give, as `top_k` does."""
    return type(value) in (int, float) and _BREADTH.fullmatch(str(name)) is not None


def is_negative(report: str) -> bool:
    """Whether it may say that the work came to nothing. A long one would say so at its start."""
    return _NEGATIVE.search(report, 0, SHORT if len(report) <= SHORT else _OPENING) is not None


def named_as_missing(error: str) -> set[str]:
    lines = _MISSING.findall(error, 0, SHORT)
    return {name.lower() for line in lines for name in _QUOTED.findall(line)}


def only_acknowledges(result: str) -> bool:
    """Such a result is the same whatever was written."""
    return len(result) <= SHORT and bool(_BLANK.fullmatch(result) or _ACKNOWLEDGED.search(result))


class _Phrase(NamedTuple):
    tokens: list[str]
    names: set[str]
    """Ids, numbers, files and addresses."""
    terms: set[str]
    """The stems of the other words that carry meaning."""
    proper: set[str]
    """Those of them that have a capital."""


def _phrase(text: str) -> _Phrase:
    tokens = _TOKEN.findall(text.lower())
    names = set(filter(_NAME.search, tokens))
    words = (word for token in set(tokens) - names for word in token.split("-"))
    capitalised = (word.lower() for word in _CAPITALISED.findall(text))
    terms = _stems(words)
    return _Phrase(tokens, names, terms, terms & _stems(capitalised))


def _stems(words: Iterable[str]) -> set[str]:
    return {word.removesuffix("s")[:6] for word in words if word not in _FILLER}


def gist_of(task: str) -> list[str]:
    """Equal for tasks that differ only in the order of their words, and in filler."""
    phrase = _phrase(task)
    return sorted(phrase.names | phrase.terms)


def adds_no_term(text: str, earlier: str) -> bool:
    new, old = _phrase(text), _phrase(earlier)
    return bool(new.terms) and new.terms <= old.terms and new.names <= old.names


def changes_the_subject(message: str, earlier: str) -> bool:
    """A person's next question does. A program's nudge, or its note of the state, does not."""
    if max(len(message), len(earlier)) > SHORT or _NUDGE.search(message):
        return False
    new, old = _phrase(message).terms, _phrase(earlier).terms
    return 2 * len(new - old) > len(new)


def say_the_same(texts: Sequence[str]) -> bool:
    """Stricter than `are_rewordings`: at most one attempt after the first brings a new term."""
    first, *later = map(_phrase, texts)
    seen, with_news = set(first.terms), 0
    for phrase in later:
        with_news += not phrase.terms <= seen
        seen |= phrase.terms
    return with_news <= 1 and all(phrase.names <= first.names for phrase in later)


def are_rewordings(texts: Sequence[str]) -> bool:
    """Whether these attempts, in order, all ask much the same. Each holds only what varies."""
    phrases = list(map(_phrase, texts))
    later = len(phrases) - 1
    moves = [a.names - b.names and b.names - a.names for a, b in pairwise(phrases)]
    if moves[-1] or 2 * sum(map(bool, moves)) > later:
        return False  # On to the next id or file.
    seen, related, with_news = set(phrases[0].terms), 0, 0
    for phrase in phrases[1:]:
        related += 3 * len(phrase.terms & seen) >= len(phrase.terms) > 0
        with_news += not phrase.terms <= seen
        seen |= phrase.terms
    is_list = 4 * with_news >= 3 * later and (_one_form(phrases) or _own_subjects(phrases))
    return 4 * related >= 3 * later and not is_list


def _own_subjects(phrases: list[_Phrase]) -> bool:
    """Whether nearly each has a name, or two terms, that no other has. Rewordings reuse theirs."""
    uses = Counter(term for phrase in phrases for term in phrase.terms)
    once = {term for term, count in uses.items() if count == 1}
    with_own = sum(bool(each.proper & once) or len(each.terms & once) > 1 for each in phrases)
    return 4 * with_own >= 3 * len(phrases)


def _one_form(phrases: list[_Phrase]) -> bool:
    """Whether they fill the gaps of one sentence, as in `hotels in Paris`, `hotels in Rome`."""
    fixed = set.intersection(*(set(phrase.tokens) for phrase in phrases))
    if not fixed:
        return all(len(phrase.tokens) <= 2 for phrase in phrases)
    meant = ([token for token in each.tokens if token not in _FILLER] for each in phrases)
    gapped = ([token if token in fixed else "" for token in each] for each in meant)
    return len({tuple(token for token, _ in groupby(form)) for form in gapped}) == 1

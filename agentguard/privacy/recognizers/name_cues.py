"""The words around a name: titles, greetings, signatures, headers, and verbs that take a person."""

import re
from collections.abc import Iterator

from agentguard.privacy.lexicon import Entry, Lexicon, Sort
from agentguard.privacy.recognizers.base import LETTER, MONTH, UPPER, Finding, either
from agentguard.privacy.spelling import words

PARTICLES = words(
    "al bin ben bint da das de del della den der di dos du el ibn la le ter van von zu"
)
SUFFIXES = words("jr sr ii iii")
ROLES = words(
    """president vice senator governor mayor minister secretary chairman director manager
    officer chief senior junior professor doctor judge justice general captain king queen prince
    lord lady saint team everyone folks guys friend friends customer colleague colleagues world
    support aunt uncle grandma grandpa author user member members sirs mom dad analyst engineer
    counsel associate executive"""
)

_TITLES = words("mr mrs ms mx dr prof mme mlle herr frau sra")
_OFFICES = words(
    """miss sir dame doctor professor president senator sen rep gov governor mayor minister judge
    secretary chairman captain capt gen col lt sgt rev sheikh uncle aunt officer nurse coach grandma
    grandpa councilman councilwoman congressman congresswoman ambassador commissioner"""
)
_GREETINGS = words(
    "hi hello hey dear hiya howdy morning afternoon evening attn bye congratulations"
)
_SIGN_OFFS = words("thanks thx regards cheers sincerely best love yours wishes rgds truly warmly")
_RELATIONS = words(
    """wife husband son daughter brother sister mother father mom dad friend colleague boss cousin
    partner neighbour neighbor roommate boyfriend girlfriend coworker buddy niece nephew assistant
    manager patient customer client named ask asked tell told thank met meet call called email
    emailed contact cc cc'd ping invite remind says said per"""
)
_NOBLE = words("bin ibn von van")
_INTRODUCING = words("is was name's me by am i'm it's as with")
STRONG_CUES = _TITLES | _OFFICES | _GREETINGS | _SIGN_OFFS | _NOBLE
STRONG_CUES |= words("name surname me signed")
"""After these, even an ordinary word may be a name."""
_CUES = _TITLES | _OFFICES | _GREETINGS | _SIGN_OFFS | _RELATIONS | _NOBLE | _INTRODUCING
_LAST_WORD_REVERSED = re.compile(r"([\s.,:!>-]{1,12})([\w'’]+)")
_INTRODUCTION = re.compile(
    r"(?i)\b(?:(?:my|his|her|their|first|last|full|maiden) name(?: is|['’]s| was)|surname is"
    r"|calls? me|name['’]s|signed by)[ :]+\Z"
)
SPEAKER = re.compile(r"(?i)\b(?:i am|i['’]m|this is|it['’]s|known as) \Z")
_SELF = re.compile(rf"{SPEAKER.pattern}|\b(?:by|with) \Z")
_ACTS = re.compile(
    r" (?:said|says|wrote|writes|asked|told|replied|thinks|wants|agreed|emailed|phoned|lives"
    r"|and I)\b"
    r"|, who\b|['’]s (?:wife|husband|son|daughter|mother|father|office|e-?mail|phone|birthday"
    r"|address)\b"
    r"|\"? ?[<(\[](?:mailto:)?[\w.+-]{1,64}@|/[A-Z]\w{1,15}/[A-Z]\w{1,15}@"
)
_LINE_START = re.compile(r"(?:\A|\n)[ \t>]*(?:-{1,2} ?|~)?\Z")
_END = r"""(?:\r?\n|\Z|["'](?:[,\]})]|\Z))"""  # Of a line, or of a string in serialised data.
_LINE_END = re.compile(rf"[ \t.]{{0,8}}{_END}")
_ADDRESSED_OR_ALONE = re.compile(
    rf"{_LINE_END.pattern}|"
    r" ?(?:,|:|--?)[ \t]{0,8}(?:\r?\n|\Z| (?:I|[Pp]lease|[Cc]an|[Cc]ould|[Hh]ere|[Tt]hanks"
    r"|[Aa]ttached)\b)"
)
_ENDS_NAME = re.compile(rf" {{0,4}}(?:{_END}|[,.!:;-])| {UPPER}")

OBJECT_AFTER = re.compile(r" (?:the|this|that|it|them|all|as|an?|each|you|your)\b")
THING_AFTER = re.compile(
    rf"(?: (?:& )?{UPPER}{LETTER}+)?,? (?:Inc|Incorporated|LLC|Ltd|Corp|Corporation|GmbH|LLP|PLC)\b"
    r"| (?:University|College|Institute|Hospital|Airport|Stadium|County|City|River|Island|Islands"
    r"|Bay|Beach|Valley|Hotel|Museum|Bank|Group|Company|Foundation|School|Center|Centre|Award"
    r"|Act|(?:Country |Golf )?Club|(?:and|&) Sons)\b| v?\d+\.\d+\.\d+\b(?<!\d{4})| v\d| \d\d?\.\d\b"
    r"|(?:['’]s)? (?:algorithm|theorem|equation|filter|optimi[sz]er|distribution|transform|cluster"
    r"|library|framework|plugin|GPU|SDK|API|CLI)s?\b"
)
COMPASS = words("North South East West")
SOFTWARE_AFTER = re.compile(
    r" (?:workspace|account|pipeline|server|service|instance|dashboard|job|worker|pod|app)s?\b"
)
PLACE_BEFORE = re.compile(
    r"\b(?:San|Santa|Los|Las|São|Sao|Saint|St\.|Fort|Lake|Mount|Port|New|Hotel|Apache|Azure"
    rf"|{'|'.join(COMPASS)}) \Z"
)
LOCATED = re.compile(
    rf"\b{either('in at near')} \Z|\b(?:moved?|fl[eoy]w?n?|flights?|trip|going|went|travel\w*) "
    rf"(?:to|from) \Z"
)
# After these an unlisted word is a place, whereas "went to" as often takes a person.
JOURNEY = re.compile(
    r"\b(?:(?:fl[eoy]w?n?|flights?) (?:to|from)|(?:moved here|originally) from) \Z"
)
ARTICLE = re.compile(rf"\b{either('the a an in class import def using')} \Z")
DETERMINER = re.compile(rf"\b{either('the an? your my our')} \Z")
OPENS_FIELD = re.compile(r"(?:\A|[\n:;\"'|])[ \t]*\Z")


def least_sort(text: str, start: int, end: int, capital: bool) -> Sort | None:
    """How much like a name the word must be, if its context calls for one."""
    preceding = text[max(0, start - 32) : start]
    last = _LAST_WORD_REVERSED.match(preceding[::-1])
    if last and (cue := last[2][::-1].lstrip("'")).lower().replace("’", "'") in _CUES:
        ends = bool(_ENDS_NAME.match(text, end))
        least = _after_cue(preceding, cue, last[1][::-1], text[start:end], ends)
        if least is not None:
            floor = Sort.UNKNOWN if least > Sort.WORD else Sort.POSSIBLE
            return least if capital else max(least, floor)
    if _ACTS.match(text, end):
        return Sort.RARE if capital and not text[start:end].isupper() else Sort.LIKELY
    if _ADDRESSED_OR_ALONE.match(text, end) and _LINE_START.search(preceding):
        # A line of code may hold one word too, but not at the very end of a text.
        return Sort.LIKELY if capital or (start > 20 and len(text) - end < 3) else Sort.NAME
    return None


def _after_cue(preceding: str, written: str, gap: str, word: str, ends: bool) -> Sort | None:
    cue = written.lower()
    if cue in _TITLES and gap in (" ", ". ", ".") and written != "MS":
        return Sort.WORD if written[0].isupper() or cue != "ms" else Sort.NAME
    if cue in _NOBLE and gap == " " and word.istitle():
        return Sort.WORD
    if cue in _OFFICES and gap in (" ", ". ") and written[0].isupper():
        return Sort.PLACE
    greeted = cue in _GREETINGS and gap in (" ", ", ", ": ")
    if ends and (
        greeted or (cue in _SIGN_OFFS and (gap != " " or cue not in ("best", "love", "truly")))
    ):
        return Sort.WORD if len(word) < 4 and word.isupper() else Sort.RARE
    if _INTRODUCTION.search(preceding):
        return Sort.RARE if cue == "me" else Sort.WORD
    if (cue in _RELATIONS and gap == " ") or _SELF.search(preceding):
        if not word.istitle():
            return Sort.NAME
        return Sort.POSSIBLE if cue in _RELATIONS else Sort.LIKELY
    return None


_AS_MONTH = re.compile(MONTH)
_PREPOSITION = re.compile(r" (?:to|with|from|for|on) \Z")
_OPENS_SENTENCE = re.compile(r"(?:\A|[\n.!?:#\"'(*>|-])\s*\Z")
_DOES = re.compile(
    r"['’]s\b|,| (?:and|is|was|has|had|will|would|can|should|did|does|[a-z]{2,}ed)\b"
)


def reads_as_word(text: str, start: int, end: int) -> bool:
    """Whether a capitalised "Mark" or "June" is the verb or the month here."""
    if _AS_MONTH.fullmatch(text, start, end) or re.match(r" \d", text[end : end + 2]):
        return True
    preceding = text[max(0, start - 8) : start]
    if _OPENS_SENTENCE.search(preceding):
        return not (_DOES.match(text, end) or _LINE_END.match(text, end))
    return bool(ARTICLE.search(preceding))


def stands_as_person(text: str, start: int, end: int, given: bool) -> bool:
    """Whether "Wood" has its capital in mid-sentence, and does what a person does.

    For a `given` name, a preposition before it is enough: "check with Clay about it".
    """
    preceding = text[max(0, start - 8) : start]
    return bool(
        re.search(r"[a-z,] \Z", preceding)
        and not (reads_as_word(text, start, end) or LOCATED.search(preceding))
        and (_DOES.match(text, end) or (given and _PREPOSITION.search(preceding)))
    )


_SIGNED = re.compile(
    r"(?:[a-z][.!?]\s*\n|(?i:thanks|thx|regards|cheers)[,.!]?\s)\s*-{0,2}([A-Z]{2,3}"
    r"|[a-z]{2,3})\s*\Z"
)


def signed_initials(text: str, lexicon: Lexicon) -> Iterator[Finding]:
    signed = _SIGNED.search(text, max(0, len(text) - 30))
    if signed and lexicon.look_up(signed[1]).sort > Sort.WORD:
        yield Finding(*signed.span(1), "PERSON")


_NAME_SHAPE = re.compile(
    r"(?:Ma?c|De|Di|Da|Du|La|Le|Van|Fitz|[ae]l-|d['’])?[^a-z][^A-Z]*(?:[-'’‛].*)?"
)
_JOINT = re.compile(rf"[._+-](?<={LETTER}.)({LETTER}{{2,20}}+)")
_WORD_REVERSED = re.compile(rf"{LETTER}{{3,20}}+(?!{LETTER})|{LETTER}(?![\w.%\\-])")
_CAMEL = re.compile(r"[A-Z](?<![A-Za-z].)[a-z]{2,20}+((?:Ma?c(?=[A-Z]))?[A-Z][a-z]{2,20}+)")


def is_cased_as_name(word: str) -> bool:
    return word.islower() or word.istitle() or word.isupper() or bool(_NAME_SHAPE.fullmatch(word))


def _word_pairs(text: str) -> Iterator[tuple[int, str, re.Match[str]]]:
    """Where each pair starts, its first word, and a match whose group is the second."""
    backwards = text[::-1]
    for joint in _JOINT.finditer(text):  # A joint is far quicker to find than a word.
        if word := _WORD_REVERSED.match(backwards, len(text) - joint.start()):
            yield len(text) - word.end(), word[0][::-1], joint
    for pair in _CAMEL.finditer(text):
        yield pair.start(), text[pair.start() : pair.start(1)], pair


def in_identifiers(text: str, lexicon: Lexicon) -> Iterator[Finding]:
    """A name within an id, a path or a URL: `jane_doe_17`, `/people/JaneDoe`, `j.okafor`."""
    for start, word, rest in _word_pairs(text):
        first, second = lexicon.entry(word), lexicon.entry(rest[1])
        if first.weight + second.weight < 3:
            continue
        if _is_full_name(word, first, rest, second):
            yield Finding(start, rest.end(), "PERSON")
        elif first.given and first.sort == Sort.NAME and first.personal and len(word) > 3:
            yield Finding(start, start + len(word), "PERSON")


def _is_full_name(word: str, first: Entry, rest: re.Match[str], second: Entry) -> bool:
    if len(word) == 1:
        return second.family and not second.given and len(rest[1]) > 5
    clear = (first.given and first.weight == 3) or (first.personal and first.sort == Sort.UNKNOWN)
    if clear and second.sort >= Sort.POSSIBLE and (second.family or second.personal):
        return True
    if not (is_cased_as_name(word) and is_cased_as_name(rest[1])):
        return False
    weights = first.weight, second.weight
    if rest[0][0] == ".":  # Not `anna.jpeg` or `sklearn.datasets`.
        rare = first.personal or second.personal or (second.unheard_of and min(weights) == 2)
        return sum(weights) > 4 or (sum(weights) == 4 and rare and len(rest[1]) > 4)
    return sum(weights) >= 4 and not (first.weight == 1 and second.given and word.islower())

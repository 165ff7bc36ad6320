"""Street addresses: find the street, then take in the flat, the town and the postcode around it."""

import re
from collections.abc import Callable, Iterator

from agentguard.privacy.lexicon import Lexicon, Sort
from agentguard.privacy.recognizers.base import (
    CAPITALISED,
    LETTER,
    MONTH,
    UK_OR_CANADIAN_POSTCODE,
    UPPER,
    WORD,
    Finding,
    before,
    either,
)
from agentguard.privacy.spelling import words

_EDGE = r"(?<![\w.:/$#-])"
_HOUSE = r"\d{1,6}[A-Za-z]?(?:[-/]\d{1,4}[A-Za-z]?)?(?![\w%]|[.,:]\d)"
_ORDINAL = r"\d{1,3}(?:st|nd|rd|th)"
_LINK = either(
    "de del della dei di da do dos das du des la le les los las el van von der den am an y e na w"
)
_PROPER = rf"(?:{_LINK} ){{0,2}}(?:[dl]['’])?(?:{CAPITALISED}\.?|{_ORDINAL})"
_ANY = rf"(?:{WORD}\.?|{_ORDINAL})"
_PLAIN_TYPES = either(
    "street st avenue ave road rd boulevard blvd lane ln drive terrace parkway pkwy highway hwy "
    "crescent str"
)
_OTHER_TYPES = either(
    """dr way court ct place pl square sq circle cir close gardens grove trail alley plaza row walk
    hill park loop pike ridge heights mews quay wharf parade green view crossing pass point run
    broadway freeway expressway turnpike route estate lodge valley isle meadow meadows mount
    creek"""
)
_TYPES_FIRST = either(
    r"""rue avenue av\. avda\.? avenida avinguda boulevard bd\.? bvd chemin impasse allée quai place
    route via viale vicolo corso piazza piazzetta largo strada calle c/ carrer camino paseo plaza
    carretera rua r\. travessa praça estrada alameda ul\. ulica al\. pl\. plac os\. aleja nám\.
    náměstí trg cité jalan jl\. rruga bulevardul str\. ул\."""
)
_TYPES_JOINED = either(
    r"""stra(?:ss|ß)e str\.? gasse weg platz allee damm ufer straat laan plein gracht kade dreef
    singel gatan gata gaten vägen väg gränd vej gade stræde vænget veien vegen vei veg katu tie kuja
    polku vegur braut stræti straeti ring hof torget stigen"""
)
_TYPES_APART = either(
    r"u\. utca út útja tér körút krt\. rkp\. kapu gate gata vei vej väg allé tee tn mnt põik "
    r"cesta ulica iela stra(?:ss|ß)e str\.? weg platz sokak caddesi"
)
_UNIT = (
    rf"{either('apt apartment suite ste unit flat floor fl room rm bldg building')}\b\.? ?#?"
    rf"(?:\d{{1,5}}[A-Za-z]?|[A-Z]\d{{0,4}})\b"
)
_POSTCODE = (
    rf"(?:\d{{3,6}}(?:-\d{{3,4}})?(?: [A-Z]{{2}}\b)?|{UK_OR_CANADIAN_POSTCODE})"
    r"(?![\w%]|[.,:/-]\d| \d{3})"
)

# PO Box 12; PSC 1, Box 2, APO AE 09012; Suite 4
_CERTAIN = re.compile(
    r"(?=[\dPpUuBbAaFfDdSs])\b(?:(?i:p\.? ?o\.? ?box|post ?(?:office )?box|postfach|postbus"
    r"|private bag) #?\d{1,6}"
    r"|(?i:(?:(?:psc|unit) \d{1,5},? box \d{1,5}|us(?:s|ns|nv|cgc) \w{2,20})[\s,]{1,4}[adf]po,? "
    r"a[aep] \d{5}|[adf]po,? a[aep] \d{5})"
    r"|(?i:apt\.?|suite|apartment) #?\d{1,5}[A-Za-z]?)\b"
)
# 221B Baker Street
_NUMBER_FIRST = re.compile(
    rf"(?=\d){_EDGE}{_HOUSE},? (?:((?:{_ANY} ){{1,4}}?){_PLAIN_TYPES}\b"
    rf"|(?:{_PROPER} ){{1,3}}(?={UPPER}){_OTHER_TYPES}\b|Broadway\b)"
    r"(?: (?:[NS][EW]?|[EW]|North|South|East|West)\b)?"
)
# Rue de la Paix 12
_TYPE_FIRST = re.compile(
    rf"\b({_TYPES_FIRST})((?: {_PROPER}){{1,5}}|(?: {WORD}){{1,4}}(?=,? \d))(,? (?:n[º°o]\.? ?)?"
    rf"{_HOUSE})?"
)
# Hauptstraße 12, which is cheaper to find from its number
_NUMBER_LAST = re.compile(rf" {_HOUSE}")
_STREET_BEFORE_NUMBER = re.compile(
    rf"(?<!\w)(?:(?:{CAPITALISED} ){{0,2}}({WORD}) {_TYPES_APART}"
    rf"|(?:{CAPITALISED} )?({LETTER}{{3,30}}{_TYPES_JOINED}))\Z"
)
_TYPE_AT_END = re.compile(rf"(?:{_TYPES_APART}|{_TYPES_JOINED})\Z")
# 5850 Nerudova 894
_UNTYPED = re.compile(rf"(?=\d){_EDGE}{_HOUSE} ((?:{_ANY} ){{1,4}}){_HOUSE}")
# on Elm Street
_NAMED_STREET = re.compile(
    rf"\b(?:on|at|off|to) ((?:{_PROPER} ){{1,3}}(?:Street|St|Avenue|Ave|Road|Rd|Boulevard|Blvd"
    rf"|Lane)\b)"
)
_PART = rf"(?:{_PROPER}|{_HOUSE}\.?)"
_CORNER = re.compile(
    rf"\b(?i:(?:the )?(?:corner|intersection) of) ((?:{_ANY} |{_HOUSE}\.? ){{1,6}}?(?:and"
    rf"|&)(?:(?: {_PART}){{1,5}}|(?: {WORD}){{1,2}}))"
)
# lives at 12 Fairacre
_INTRODUCED = re.compile(
    r"\b(?i:address(?:es)?(?: is| to| as)?:?|(?:live[sd]?|living|resides?|located|situated"
    r"|staying) (?:at|on)"
    r"|(?:ship(?:ped)?|deliver(?:ed)?|mail(?:ed)?|moved?|sen[dt])(?: it| this| them)? to)\s{1,3}"
    rf"({_HOUSE}(?: {_PART}){{1,6}}|(?:{_PROPER} ){{1,4}}{_HOUSE})"
)
_AT = re.compile(
    rf"\b(?:at|on) ((?:{_HOUSE} ){{1,2}}{_PROPER}(?: {_PROPER}){{0,3}}"
    rf"|(?:{_PROPER} ){{1,3}}\d{{1,3}}(?=[,.]?(?:\s|\Z)))"
)
# Springfield, IL 62704
_TOWN_LINE = re.compile(
    rf"\b(?:{CAPITALISED} ){{0,2}}{CAPITALISED},? (?:A[KLRZ]|C[AOT]|D[CE]|FL|GA|HI|I[ALN]|K[SY]|LA"
    rf"|M[ADEINOST]|N[CDEHJMVY]|O[HKR]|PA|RI|S[CD]|T[NX]|UT|V[AT]|W[AIVY]),? {{1,2}}\d{{5}}"
    rf"(?:-\d{{4}})?\b"
)
_STATE_AND_ZIP = re.compile(r"[A-Z]{2},? {1,2}\d{5}")
_LONE_POSTCODE = re.compile(
    r"\b(?:[A-Z]{1,2}\d[A-Z\d]? \d[ABD-HJLNP-UW-Z]{2}|[A-Z]\d[A-Z] \d[A-Z]\d)\b"
)

# What a street takes in around it.
_HOUSES_BEFORE = re.compile(rf"(?:{_UNIT},? |{_EDGE}\d{{1,6}}[A-Za-z]?,? ){{1,2}}\Z")
_STREET_BEFORE_UNIT = re.compile(
    rf"(?:{_EDGE}{_HOUSE}(?: {_ANY}){{1,4}}(?: {_HOUSE})?"
    rf"|(?:{_PROPER} ){{1,4}}{_HOUSE})\.?[\s,>]{{1,5}}\Z"
)
_BREAK = r"\.?(?:[ \t\r]{0,3}(?:,\s{0,3}|\n[^\w\"\'(\[{<]{0,8})| {1,2})"
_UNITS_AFTER = re.compile(
    rf"(?:{_BREAK}(?:{_UNIT}|#\d{{1,5}}\b|{_ORDINAL} (?i:floor)|{_PLAIN_TYPES}\b)){{1,4}}"
)
_PIECE = re.compile(rf"({_BREAK})(?:({_POSTCODE})|\(?({WORD})\)?(?![\w:@(]|\.\w))")
_SENTENCE_OR_DATE = re.compile(rf"\b(?:{MONTH}|and|in|to|of|for|at|the|by)\b")
_ABBREVIATED = re.compile(r"(?i)(?:\b(?:st|rd|ave|dr|blvd)|\d)\Z")
_ALSO_ENGLISH = tuple(words("via place route r. al. plaza str. str gate tee ring"))
_LONGEST_TOWN = 12


class Addresses:
    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon = lexicon
        # Each layout, the group that is the street, and what else must be true of it.
        self._layouts: tuple[tuple[re.Pattern[str], int, Callable[[re.Match[str]], bool]], ...] = (
            (_NUMBER_FIRST, 0, self._is_english_street),
            (_TYPE_FIRST, 0, self._is_latin_street),
            (_UNTYPED, 0, self._is_bare_street),
            (_AT, 1, self._is_bare_street),
            (_INTRODUCED, 1, self._is_introduced_street),
            (_NAMED_STREET, 1, bool),
            (_CORNER, 0, lambda match: not re.fullmatch(r"[a-z &]+", match[1])),
        )

    def __call__(self, text: str) -> Iterator[Finding]:
        for start, end in self._streets(text):
            houses = _HOUSES_BEFORE.search(text, max(0, start - 32), start)
            units = _UNITS_AFTER.match(text, end)
            end = self._town_end(text, units.end() if units else end)
            yield Finding(houses.start() if houses else start, end, "ADDRESS")
        if _STATE_AND_ZIP.search(text):
            yield from (Finding(*town.span(), "ADDRESS") for town in _TOWN_LINE.finditer(text))
        yield from (Finding(*code.span(), "POSTCODE") for code in _LONE_POSTCODE.finditer(text))

    def _sorts(self, phrase: str) -> list[Sort]:
        return [self._lexicon.look_up(word).sort for word in re.findall(WORD, phrase)]

    def _is_foreign(self, phrase: str) -> bool:
        """Whether it holds a word that would not be in a sentence about something else."""
        for word, sort in zip(re.findall(WORD, phrase), self._sorts(phrase), strict=True):
            unlike_code = word.istitle() or not word.isascii() or len(word) > 8
            if len(word) > 3 and (sort == Sort.NAME or (sort == Sort.UNKNOWN and unlike_code)):
                return True
        return False

    def _streets(self, text: str) -> Iterator[tuple[int, int]]:
        for match in _CERTAIN.finditer(text):
            street = _STREET_BEFORE_UNIT.search(text, max(0, match.start() - 80), match.start())
            yield (street or match).start(), match.end()
        for number in _NUMBER_LAST.finditer(text):
            if street := self._street_before(text, number.start()):
                yield street.start(), number.end()
        for pattern, group, is_street in self._layouts:
            yield from (match.span(group) for match in pattern.finditer(text) if is_street(match))

    def _is_english_street(self, match: re.Match[str]) -> bool:
        """Not "3 hours to drive" or "2 long str"."""
        plain = [word for word in (match[1] or "").split() if word.islower() and len(word) > 1]
        if plain and match[0].endswith(("str", "drive")) and not self._is_foreign(match[1]):
            return False
        return Sort.GRAMMAR not in self._sorts(" ".join(plain))

    def _is_latin_street(self, match: re.Match[str]) -> bool:
        kind, name, number = match.groups()
        numbered = bool(number or re.search(r"\d,? \Z", before(match, 3)))
        if kind.lower() in _ALSO_ENGLISH:
            return numbered and self._is_foreign(name)
        return numbered or (kind.istitle() and not name.islower())

    def _is_bare_street(self, match: re.Match[str]) -> bool:
        """With no "Street" to go by, it takes an unusual word that is no part of a date."""
        return self._is_foreign(match[1]) and not _SENTENCE_OR_DATE.search(match[1])

    def _is_introduced_street(self, match: re.Match[str]) -> bool:
        worded = self._sorts(match[1]) and not _SENTENCE_OR_DATE.search(match[1])
        return bool(worded) and (match[1][0].isdigit() or self._is_foreign(match[1]))

    def _street_before(self, text: str, number: int) -> re.Match[str] | None:
        """Hauptstraße 12, Váci utca 3."""
        if not _TYPE_AT_END.search(text, max(0, number - 8), number):
            return None
        street = _STREET_BEFORE_NUMBER.search(text, max(0, number - 60), number)
        if street is None or (
            street[0].endswith(_ALSO_ENGLISH) and not self._is_foreign(street[0])
        ):
            return None
        least = Sort.WORD if street[1] else Sort.POSSIBLE
        return street if max(self._sorts(street[1] or street[2])) >= least else None

    def _town_end(self, text: str, end: int) -> int:
        """Take in the words that follow, as far as a postcode or else the end of the line."""
        position, on_line, lower_case = end, True, text[max(0, end - 24) : end].islower()
        for _ in range(_LONGEST_TOWN):
            piece = _PIECE.match(text, position)
            if piece is None:
                break
            gap, _, word = piece.groups()
            stop = gap.startswith(". ")
            if stop and not _ABBREVIATED.search(text, max(0, position - 5), position):
                break
            position, on_line = piece.end(), on_line and "\n" not in gap
            if word is None:
                end, on_line = position, True
                continue
            sort = self._sorts(word)[0]
            if not _may_be_in_town(word, sort, lower_case):
                break
            if sort != Sort.GRAMMAR and ((on_line and not stop) or sort == Sort.PLACE):
                end = position
        return end


def _may_be_in_town(word: str, sort: Sort, lower_case: bool) -> bool:
    if re.fullmatch(rf"{_LINK}|[A-Z]{{2}}", word):
        return True
    if word[0].isupper() or (lower_case and len(word) == 2):
        return sort > Sort.GRAMMAR
    return lower_case and sort > Sort.WORD

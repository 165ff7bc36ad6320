"""Street addresses: find the street, then take in the flat, the town and the postcode around it."""

import re
from collections.abc import Callable, Iterable, Iterator

from agentguard.privacy.lexicon import Lexicon, Sort
from agentguard.privacy.recognizers.base import (
    CAPITALISED,
    LETTER,
    MONTH,
    UK_OR_CANADIAN_POSTCODE,
    UPPER,
    WORD,
    Finding,
    Search,
    before,
    either,
    rule,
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
_UNTYPED = re.compile(rf"(?=\d)(?<![r-][w-][x-] ){_EDGE}{_HOUSE} ((?:{_ANY} ){{1,4}}){_HOUSE}")
# on Elm Street
_STREET = "(?:Street|St|Avenue|Ave|Road|Rd|Boulevard|Blvd|Lane)"
_NAMED_STREET = re.compile(rf"\b(?:on|at|off|to) ((?:{_PROPER} ){{1,3}}{_STREET}\b)")
_PART = rf"(?:{_PROPER}|{_HOUSE}\.?)"
_CORNER = re.compile(
    rf"\b(?i:(?:the )?(?:corner|intersection) of) ((?:{_ANY} |{_HOUSE}\.? ){{1,6}}?(?:and"
    rf"|&)(?:(?: {_PART}){{1,5}}|(?: {WORD}){{1,2}}))"
)
# lives at 12 Fairacre
_INTRODUCTION = (
    r"(?i:address(?:es)?(?: is| to| as)?:?|(?:live[sd]?|living|resides?|located|situated"
    r"|staying) (?:at|on)"
    r"|(?:ship(?:ped)?|deliver(?:ed)?|mail(?:ed)?|moved?|sen[dt])(?: it| this| them)? to)"
)
_INTRODUCED = re.compile(
    rf"\b{_INTRODUCTION}\s{{1,3}}({_HOUSE}(?: {_PART}){{1,6}}|(?:{_PROPER} ){{1,4}}{_HOUSE})"
)
_AT = re.compile(
    rf"\b(?:at|on) ((?:{_HOUSE} ){{1,2}}{_PROPER}(?: {_PROPER}){{0,3}}"
    rf"|(?:{_PROPER} ){{1,3}}\d{{1,3}}(?=[,.]?(?:\s|\Z)))"
)
# Springfield, IL 62704
_TOWN_LINE = (
    rf"\b(?:{CAPITALISED} ){{0,2}}{CAPITALISED},? (?:A[KLRZ]|C[AOT]|D[CE]|FL|GA|HI|I[ALN]|K[SY]|LA"
    rf"|M[ADEINOST]|N[CDEHJMVY]|O[HKR]|PA|RI|S[CD]|T[NX]|UT|V[AT]|W[AIVY]),? {{1,2}}\d{{5}}"
    rf"(?:-\d{{4}})?\b"
)
_LONE_POSTCODE = r"\b(?:[A-Z]{1,2}\d[A-Z\d]? \d[ABD-HJLNP-UW-Z]{2}|[A-Z]\d[A-Z] \d[A-Z]\d)\b"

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

_Check = Callable[[re.Match[str]], bool]


class Addresses:
    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon = lexicon

    def searches(self) -> list[Search]:
        def layout(needs: str, pattern: re.Pattern[str], group: int, check: _Check) -> Search:
            """`group` is the street, and `check` is what else must be true of it."""
            return self._search(
                needs, lambda text: (m.span(group) for m in pattern.finditer(text) if check(m))
            )

        house, some_words = r"\d[A-Za-z]?", r"([^\s,;:()]+ )*"
        return [
            self._search(
                r"(?i)(box|postfach|postbus|bag|apt\.?|suite|apartment) #?\d|[adf]po,? a", _certain
            ),
            self._search(rf"({_TYPES_APART}|{_TYPES_JOINED}) \d", self._numbers_last),
            layout(
                rf"{house},? {some_words}({_PLAIN_TYPES}|{_OTHER_TYPES})\b",
                _NUMBER_FIRST,
                0,
                self._is_english_street,
            ),
            layout(rf"(^|\W){_TYPES_FIRST} ", _TYPE_FIRST, 0, self._is_latin_street),
            layout(rf"{house} [^\n,;:()]* \d", _UNTYPED, 0, self._is_bare_street),
            layout(r"\b(at|on) (\d\S* |[^\n,;:()]* \d)", _AT, 1, self._is_bare_street),
            layout(
                rf"\b{_INTRODUCTION}\s+(\d|[^\n,;:()]*[^\sa-z]\S* \d)",
                _INTRODUCED,
                1,
                self._is_introduced_street,
            ),
            layout(rf" {_STREET}\b", _NAMED_STREET, 1, bool),
            layout(
                "(?i)(corner|intersection) of",
                _CORNER,
                0,
                lambda m: not re.fullmatch(r"[a-z &]+", m[1]),
            ),
            rule("ADDRESS", _TOWN_LINE, needs=r"[A-Z]{2},? +\d{5}"),
            rule("POSTCODE", _LONE_POSTCODE, needs=_LONE_POSTCODE),
        ]

    def _search(self, needs: str, streets: Callable[[str], Iterable[tuple[int, int]]]) -> Search:
        return Search(needs, lambda text: (self._around(text, *street) for street in streets(text)))

    def _around(self, text: str, start: int, end: int) -> Finding:
        houses = _HOUSES_BEFORE.search(text, max(0, start - 32), start)
        units = _UNITS_AFTER.match(text, end)
        end = self._town_end(text, units.end() if units else end)
        return Finding(houses.start() if houses else start, end, "ADDRESS")

    def _sorts(self, phrase: str) -> list[Sort]:
        return [self._lexicon.look_up(word).sort for word in re.findall(WORD, phrase)]

    def _is_foreign(self, phrase: str) -> bool:
        """Whether it holds a word that would not be in a sentence about something else."""
        for word, sort in zip(re.findall(WORD, phrase), self._sorts(phrase), strict=True):
            unlike_code = word.istitle() or not word.isascii() or len(word) > 8
            if len(word) > 3 and (sort == Sort.NAME or (sort == Sort.UNKNOWN and unlike_code)):
                return True
        return False

    def _numbers_last(self, text: str) -> Iterator[tuple[int, int]]:
        for number in _NUMBER_LAST.finditer(text):
            if street := self._street_before(text, number.start()):
                yield street.start(), number.end()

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


def _certain(text: str) -> Iterator[tuple[int, int]]:
    for match in _CERTAIN.finditer(text):
        street = _STREET_BEFORE_UNIT.search(text, max(0, match.start() - 80), match.start())
        yield (street or match).start(), match.end()


def _may_be_in_town(word: str, sort: Sort, lower_case: bool) -> bool:
    if re.fullmatch(rf"{_LINK}|[A-Z]{{2}}", word):
        return True
    if word[0].isupper() or (lower_case and len(word) == 2):
        return sort > Sort.GRAMMAR
    return lower_case and sort > Sort.WORD

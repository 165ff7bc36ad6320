"""Street addresses: find the street, then take in the flat, the town and the postcode around it."""

import re
from collections.abc import Iterator

from agentguard.privacy.lexicon import Lexicon, Sort
from agentguard.privacy.recognizers.base import (
    CAPITALISED,
    LETTER,
    MONTH,
    UPPER,
    WORD,
    Finding,
    before,
    either,
)

_EDGE = r"(?<![\w.:/$#-])"
_HOUSE = r"\d{1,6}[A-Za-z]?(?:[-/]\d{1,4}[A-Za-z]?)?(?![\w%]|[.,:]\d)"
_ORDINAL = r"\d{1,3}(?:st|nd|rd|th)"
_LINK = either(
    "de del della dei di da do dos das du des la le les los las el van von der den am an y e na w"
)
_PROPER = rf"(?:{_LINK} ){{0,2}}(?:[dl]['’])?(?:{CAPITALISED}\.?|{_ORDINAL})"
_ANY = rf"(?:{WORD}\.?|{_ORDINAL})"
_PLAIN_TYPES = either(
    "street st avenue ave road rd boulevard blvd lane ln drive terrace parkway pkwy highway hwy crescent str"
)
_OTHER_TYPES = either(
    """dr way court ct place pl square sq circle cir close gardens grove trail alley plaza row walk
    hill park loop pike ridge heights mews quay wharf parade green view crossing pass point run
    broadway freeway expressway turnpike route estate"""
)
_TYPES_FIRST = either(
    r"""rue avenue av\. avda\.? avenida avinguda boulevard bd\.? bvd chemin impasse allée quai place route
    via viale vicolo corso piazza piazzetta largo strada calle c/ carrer camino paseo plaza carretera
    rua r\. travessa praça estrada alameda ul\. ulica al\. pl\. os\. aleja nám\. náměstí trg cité jalan jl\.
    rruga bulevardul str\. ул\."""
)
_TYPES_JOINED = either(
    r"""stra(?:ss|ß)e str\.? gasse weg platz allee damm ufer straat laan plein gracht kade dreef singel
    gatan gata gaten vägen väg gränd vej gade stræde vænget veien vegen vei veg katu tie kuja polku
    vegur braut stræti straeti"""
)
_TYPES_APART = either(
    r"u\. utca út útja tér körút krt\. rkp\. kapu gate gata vei vej väg allé tee tn mnt põik cesta ulica iela stra(?:ss|ß)e str\.? weg platz sokak caddesi"
)
_UNIT = rf"{either('apt apartment suite ste unit flat floor fl room rm bldg building')}\b\.? ?#?(?:\d{{1,5}}[A-Za-z]?|[A-Z]\d{{0,4}})\b"
_POSTCODE = r"(?:\d{3,6}(?:-\d{3,4})?(?: [A-Z]{2}\b)?|(?i:[a-z]{1,2}\d[a-z\d]? ?\d[a-z][a-z\d]))(?![\w%]|[.,:/-]\d| \d{3})"

_CERTAIN = re.compile(
    rf"(?=[\dPpUuBbAaFfDdSs])\b(?:(?i:p\.? ?o\.? ?box|post ?(?:office )?box|postfach|postbus|private bag) #?\d{{1,6}}"
    r"|(?i:(?:(?:psc|unit) \d{1,5},? box \d{1,5}|us(?:s|ns|nv|cgc) \w{2,20})[\s,]{1,4}[adf]po,? a[aep] \d{5}"
    r"|[adf]po,? a[aep] \d{5})"
    rf"|(?i:apt\.?|suite|apartment) #?\d{{1,5}}[A-Za-z]?)\b"
)
_NUMBER_FIRST = re.compile(
    rf"(?=\d){_EDGE}{_HOUSE},? (?:((?:{_ANY} ){{1,4}}?){_PLAIN_TYPES}\b|(?:{_PROPER} ){{1,3}}(?={UPPER}){_OTHER_TYPES}\b|Broadway\b)"
    r"(?: (?:[NS][EW]?|[EW]|North|South|East|West)\b)?"
)
_TYPE_FIRST = re.compile(
    rf"\b({_TYPES_FIRST})((?: {_PROPER}){{1,5}}|(?: {WORD}){{1,4}}(?=,? \d))(,? (?:n[º°o]\.? ?)?{_HOUSE})?"
)
_NUMBER_LAST = re.compile(rf" {_HOUSE}")
_STREET_BEFORE_NUMBER = re.compile(
    rf"(?<!\w)(?:(?:{CAPITALISED} ){{0,2}}({WORD}) {_TYPES_APART}|(?:{CAPITALISED} )?({LETTER}{{3,30}}{_TYPES_JOINED}))\Z"
)
_TYPE_AT_END = re.compile(rf"(?:{_TYPES_APART}|{_TYPES_JOINED})\Z")
_UNTYPED = re.compile(rf"(?=\d){_EDGE}{_HOUSE} ((?:{_ANY} ){{1,4}}){_HOUSE}")
_NAMED_STREET = re.compile(
    rf"\b(?:on|at|off|to) ((?:{_PROPER} ){{1,3}}(?:Street|St|Avenue|Ave|Road|Rd|Boulevard|Blvd|Lane)\b)"
)
_PART = rf"(?:{_PROPER}|{_HOUSE}\.?)"
_CORNER = re.compile(
    rf"\b(?i:(?:the )?(?:corner|intersection) of) ((?:{_ANY} |{_HOUSE}\.? ){{1,6}}?(?:and|&)(?:(?: {_PART}){{1,5}}|(?: {WORD}){{1,2}}))"
)
_INTRODUCED = re.compile(
    r"\b(?i:address(?:es)?(?: is| to| as)?:?|(?:live[sd]?|living|resides?|located|situated|staying) (?:at|on)"
    r"|(?:ship(?:ped)?|deliver(?:ed)?|mail(?:ed)?|moved?|sen[dt])(?: it| this| them)? to)\s{1,3}"
    rf"({_HOUSE}(?: {_PART}){{1,6}}|(?:{_PROPER} ){{1,4}}{_HOUSE})"
)
_AT = re.compile(
    rf"\b(?:at|on) ((?:{_HOUSE} ){{1,2}}{_PROPER}(?: {_PROPER}){{0,3}}|(?:{_PROPER} ){{1,3}}\d{{1,3}}(?=[,.]?(?:\s|\Z)))"
)
_TOWN_LINE = re.compile(
    rf"\b(?:{CAPITALISED} ){{0,2}}{CAPITALISED},? (?:A[KLRZ]|C[AOT]|D[CE]|FL|GA|HI|I[ALN]|K[SY]|LA|M[ADEINOST]|N[CDEHJMVY]|O[HKR]|PA|RI|S[CD]|T[NX]|UT|V[AT]|W[AIVY]),? {{1,2}}\d{{5}}(?:-\d{{4}})?\b"
)
_STATE_AND_ZIP = re.compile(r"[A-Z]{2},? {1,2}\d{5}")
_LONE_POSTCODE = re.compile(
    r"\b(?:[A-Z]{1,2}\d[A-Z\d]? \d[ABD-HJLNP-UW-Z]{2}|[A-Z]\d[A-Z] \d[A-Z]\d)\b"
)

_HOUSES_BEFORE = re.compile(rf"(?:{_UNIT},? |{_EDGE}\d{{1,6}}[A-Za-z]?,? ){{1,2}}\Z")
_STREET_BEFORE_UNIT = re.compile(
    rf"(?:{_EDGE}{_HOUSE}(?: {_ANY}){{1,4}}(?: {_HOUSE})?|(?:{_PROPER} ){{1,4}}{_HOUSE})\.?[\s,>]{{1,5}}\Z"
)
_BREAK = r"\.?(?:[ \t\r]{0,3}(?:,\s{0,3}|\n[^\w\"\'(\[{<]{0,8})| {1,2})"
_UNITS_AFTER = re.compile(
    rf"(?:{_BREAK}(?:{_UNIT}|#\d{{1,5}}\b|{_ORDINAL} (?i:floor)|{_PLAIN_TYPES}\b)){{1,4}}"
)
_PIECE = re.compile(rf"({_BREAK})(?:({_POSTCODE})|\(?({WORD})\)?(?![\w:@(]|\.\w))")
_MONTH = re.compile(rf"\b{MONTH}\b")


class Addresses:
    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon = lexicon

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
        return [self._lexicon.look_up(word[:40]).sort for word in re.findall(WORD, phrase.lower())]

    def _is_foreign(self, phrase: str) -> bool:
        """Whether it holds a word that would not be in a sentence about something else."""
        return any(
            len(word) > 3
            and (
                sort == Sort.NAME
                or (
                    sort == Sort.UNKNOWN and (word.istitle() or not word.isascii() or len(word) > 8)
                )
            )
            for word, sort in zip(re.findall(WORD, phrase), self._sorts(phrase), strict=False)
        )

    def _streets(self, text: str) -> Iterator[tuple[int, int]]:
        for match in _CERTAIN.finditer(text):
            street = _STREET_BEFORE_UNIT.search(text, max(0, match.start() - 80), match.start())
            yield (street or match).start(), match.end()
        for match in _NUMBER_FIRST.finditer(text):
            plain = [word for word in (match[1] or "").split() if word.islower() and len(word) > 1]
            if Sort.GRAMMAR not in self._sorts(" ".join(plain)) and not (
                plain and match[0].endswith(("str", "drive")) and not self._is_foreign(match[1])
            ):
                yield match.span()
        yield from self._continental(text)
        for match in _NAMED_STREET.finditer(text):
            yield match.span(1)
        for match in _AT.finditer(text):
            if self._is_foreign(match[1]) and not _MONTH.search(match[1]):
                yield match.span(1)
        for match in _CORNER.finditer(text):
            if re.search(r"\d", match[1]) or not match[1].islower():
                yield match.span()
        for match in _INTRODUCED.finditer(text):
            if self._sorts(match[1]) and not _MONTH.fullmatch(re.findall(WORD, match[1])[0]):
                if match[1][0].isdigit() or self._is_foreign(match[1]):
                    yield match.span(1)

    def _continental(self, text: str) -> Iterator[tuple[int, int]]:
        """Streets whose type comes first, or whose number comes last."""
        for match in _TYPE_FIRST.finditer(text):
            numbered = match[3] or re.search(r"\d,? \Z", before(match, 3))
            english = match[1].lower() in ("via", "place", "route", "r.", "al.", "plaza", "str.")
            if (
                self._is_foreign(match[2]) and numbered
                if english
                else numbered or (match[1].istitle() and not match[2].islower())
            ):
                yield match.span()
        for number in _NUMBER_LAST.finditer(text):
            if _TYPE_AT_END.search(text, max(0, number.start() - 8), number.start()):
                street = _STREET_BEFORE_NUMBER.search(
                    text, max(0, number.start() - 60), number.start()
                )
                if street and max(self._sorts(street[1] or street[2])) > (
                    Sort.GRAMMAR if street[1] else Sort.RARE
                ):
                    if not street[0].endswith(("gate", "str", "tee")) or self._is_foreign(
                        street[0]
                    ):
                        yield street.start(), number.end()
        for match in _UNTYPED.finditer(text):
            if self._is_foreign(match[1]) and not any(
                _MONTH.fullmatch(w.strip("."))
                or w in ("and", "in", "to", "of", "for", "at", "the", "by")
                for w in match[1].split()
            ):
                yield match.span()

    def _town_end(self, text: str, end: int) -> int:
        """Take in the words that follow, as far as a postcode or else the end of the line."""
        position, on_line, lower_case = end, True, text[max(0, end - 24) : end].islower()
        for _ in range(12):
            piece = _PIECE.match(text, position)
            if piece is None or (
                piece[1].startswith(". ")
                and not re.search(
                    r"(?i)\b(st|rd|ave|dr|blvd)\Z|\d\Z", text[max(0, position - 5) : position]
                )
            ):
                break
            position, word = piece.end(), piece[3]
            on_line = on_line and "\n" not in piece[1]
            if word is None:
                end, on_line = position, True
                continue
            sort = self._lexicon.look_up(word.lower()[:40]).sort
            if (
                sort == Sort.GRAMMAR
                and not (word.isupper() and len(word) == 2)
                and not re.fullmatch(_LINK, word)
            ):
                break
            if (
                not word[0].isupper()
                and not re.fullmatch(_LINK, word)
                and not (lower_case and sort > Sort.WORD)
                and not (lower_case and len(word) == 2)
            ):
                break
            if sort != Sort.GRAMMAR and (
                (on_line and not piece[1].startswith(". ")) or sort == Sort.PLACE
            ):
                end = position
        return end

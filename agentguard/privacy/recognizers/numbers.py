"""Cards, bank and government numbers, and birth dates: by checksum, shape or the words before."""

import re
from collections.abc import Iterator

from presidio_analyzer import predefined_recognizers as presidio

from agentguard.privacy.recognizers.base import MONTH, NUMBER_WORD, Finding, Search, before, rule

_START = r"(?<![A-Za-z\d])(?<!\d\.)"
_END = r"(?![A-Za-z\d]|\.\d)"
_CARDS = presidio.CreditCardRecognizer()
_WALLETS = presidio.CryptoRecognizer()
_NATIONAL = (
    presidio.EsNifRecognizer(),
    presidio.EsNieRecognizer(),
    presidio.ItFiscalCodeRecognizer(),
    presidio.FiPersonalIdentityCodeRecognizer(),
    presidio.InPanRecognizer(),
    presidio.SgFinRecognizer(),
)

_DAY = (
    r"(?:\d\d?(?:st|nd|rd|th)?|(?i:(?:twenty|thirty)[ -])?"
    r"(?i:first|second|third|(?:four|fif|six|seven|eigh|nin|ten|eleven|twelf|[a-z]{3,5}teen"
    r"|twentie|thirtie)th))"
)
_YEAR = rf"(?:\d{{4}}|(?i:nineteen|twenty|two thousand(?: and)?)(?:[ -]{NUMBER_WORD}\b){{0,2}})"
DATE = (
    rf"(?:\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|\d{{4}}年\d\d?月\d\d?日"
    rf"|{_DAY}\.?[ /-]?(?:of )?{MONTH}(?![a-z])\.?(?:,?[ /-]?(?:{_YEAR}|\d\d))?"
    rf"|{MONTH}\.? (?:the )?{_DAY}\b(?:,? {_YEAR})?|(?:19|20)\d{{6}})"
)
_CUES = {
    "SSN": r"ssn|ss#|social security|social insurance",
    "GOVERNMENT_ID": r"passport|driv(?:er['’]?s?|ing) licen[cs]e|licen[cs]e (?:number|no|plate)"
    r"|policy (?:number|no)"
    r"|(?:tax|taxpayer|national|state|voter|personal|government) (?:id|identification|identity"
    r"|insurance|file)"
    r"|i?tin|ein|nino|nhs|aadhaa?r|cpf|dni|pesel|bsn|medicare|medicaid|mrn|medical record|id card",
    "BANK_ACCOUNT": r"(?:bank|checking|savings|current) account|account ?(?:number|no|#)|acct|a/c"
    r"|routing|aba|sort code|bsb|iban",
    "CARD": r"card|cc|visa|mastercard|amex",
}
_CUE = re.compile(
    r"(?<!\w)(?:" + "|".join(f"(?P<{kind}>{cue})" for kind, cue in _CUES.items()) + r")(?![a-z_])",
    re.IGNORECASE,
)
_CUED_NUMBER = re.compile(
    r"[ \t:#.,=*(\"'?-]{0,6}+(?:[^\W\d_]{1,12}+[ \t:#.,'’*)-]{1,4}+){0,4}?\s?"
    r"((?:[A-Z]{1,2}[ -])?[A-Za-z]{0,5}\d[A-Za-z\d]{0,33}+"
    r"(?:[ .-][A-Z]{0,3}\d[A-Z\d]{0,15}+){0,7}+)(?![_:/])"
)


_DATE_SUM_OR_HASH = re.compile(
    r"\d{4}-\d\d-\d\d.*|\d+\.\d\d|(?=.*[a-f].*[a-f].*[a-f])[\da-f-]{12,}"
)


def digits(text: str) -> str:
    return re.sub(r"\D", "", text)


def _cued(text: str) -> Iterator[Finding]:
    for cue in _CUE.finditer(text):
        number = _CUED_NUMBER.match(text, cue.end())
        fewest = 12 if cue.lastgroup == "CARD" else 5
        if (
            number
            and len(digits(number[1])) >= fewest
            and not _DATE_SUM_OR_HASH.fullmatch(number[1])
        ):
            yield Finding(*number.span(1), str(cue.lastgroup))


def _is_card(number: str) -> bool:
    # Timestamps and most generated ids begin with 1, as no common card does.
    issued = r"[3-6]\d{12,18}|2[1-7]\d{13,14}|1800\d{11}|(?:5[06-8]|6|06)\d{10,11}|8[12]\d{14}"
    return bool(re.fullmatch(issued, number) and _CARDS.validate_result(number))


_DIGIT_GROUPS = re.compile(r"(?<!\d)\d{3,19}+(?:(?:[ .-]| - |  )\d{1,19}+)*+")


def _cards(text: str) -> Iterator[Finding]:
    """A card may sit among other numbers, such as its expiry date, so try from every group."""
    for run in _DIGIT_GROUPS.finditer(text):
        if len(run[0]) < 12 or _within_id(run):
            continue
        groups = [group.span() for group in re.finditer(r"\d+", run[0])]
        for first, (start, first_end) in enumerate(groups):
            if first_end - start > 4:
                candidates = [] if run[0][start - 1 : start] == "." else [first_end]
            else:
                candidates = [end for _, end in reversed(groups[first + 2 : first + 5])]
            for end in candidates:
                written = run[0][start:end]
                if _CARD_LAYOUT.fullmatch(written) and _is_card(digits(written)):
                    yield Finding(run.start() + start, run.start() + end, "CARD")
                    break


_CARD_LAYOUT = re.compile(r"\d{12,19}|\d{4}(\D+)\d{4,6}\1\d{4,5}(?:\1\d{1,4}){0,2}")


def _within_id(match: re.Match[str]) -> bool:
    """Whether the digits are the fraction of a decimal, or part of a hash or a UUID."""
    following = match.string[match.end() : match.end() + 2]
    return bool(
        re.search(r"\d\.$|\d[a-f]{1,8}$|[\da-f]{4}-[\da-f]{4}-$", before(match, 10))
        or re.match(r"[a-f][\da-f]", following)
    )


_IBAN = re.compile(rf"{_START}(?=([A-Za-z]{{2}}\d\d(?:[ -]?[A-Za-z0-9]){{11,30}}))", re.ASCII)


def _ibans(text: str) -> Iterator[Finding]:
    for match in _IBAN.finditer(text):
        start = match.start()
        ends = [start + group.end() for group in re.finditer(r"\w+", match[1])]
        for end in reversed(ends):
            if not text[end : end + 1].isalnum() and _is_iban(text[start:end]):
                yield Finding(start, end, "IBAN")
                break


def _is_iban(written: str) -> bool:
    number = re.sub(r"\W", "", written)
    if len(number) < 15 or len(digits(number)) < 8 or re.fullmatch(r"[\da-f]+", number):
        return False
    if re.fullmatch(r"[A-Z]{2}\d\d(?:[A-Z]{4})?\d{12,26}", number):
        return True  # A mistyped account number is still someone's.
    return int("".join(str(int(c, 36)) for c in number[4:] + number[:4])) % 97 == 1


def _national(match: re.Match[str]) -> bool:
    """Presidio's own recognizers, given one short token, so that they cannot time out."""
    return any(
        result.score >= 0.5 and result.end - result.start == len(match[0])
        for rule in _NATIONAL
        for result in rule.analyze(match[0], rule.supported_entities)
    )


_NATIONAL_SHAPES = (
    r"\b(?:[A-Z\d]\d{7}[A-Z]|[A-Z]{5}\d{4}[A-Z]|[A-Z]{6}\d\d[A-Z\d]{8}|\d{6}[-A]\d{3}[A-Z\d])\b"
)
_NATIONAL_INSURANCE = r"\b[A-CEGHJ-PR-TW-Z]{2} ?\d\d ?\d\d ?\d\d ?[A-D]\b"
_WALLET = r"\b(?:bc1|[13])[A-Za-z0-9]{25,59}\b"
_BORN = r"\b(?:(?i:born|birth(?:day|date)?|b['-]?day|d[. ]?o[. ]?b)\b|b\. )"

SEARCHES = (
    Search(r"\d{12}|\d{4}[ .-]+\d{4,6}[ .-]+\d{4}", _cards),
    Search(r"(?i)(^|[^a-z\d])[a-z]{2}\d\d([ -]?[a-z\d]){11}", _ibans),
    rule("CARD", rf"{_START}(?<!-)[3-6]\d{{3}}(?:-\d{{4}}){{3}}(?![\w-])", needs=r"(-\d{4}){3}"),
    rule(
        "SSN",
        rf"{_START}(?<!\d-)\d{{3}}(?:-\d\d-|\.\d\d\.|(?<!\d \d{{3}}) \d\d )\d{{4}}{_END}(?!-\d)",
        needs=r"\d{3}[ .-]\d\d[ .-]\d{4}",
    ),
    Search(rf"(?i)\b({'|'.join(_CUES.values())})([^a-z_\d]\D*)?\d", _cued),
    rule("BANK_ACCOUNT", rf"(?i:account) (\d{{8,11}}){_END}", needs=r"(?i)account \d{8}"),
    rule("GOVERNMENT_ID", _NATIONAL_INSURANCE, needs=_NATIONAL_INSURANCE),
    rule("GOVERNMENT_ID", rf"{_START}\d{{3}}\.\d{{3}}\.\d{{3}}-\d\d{_END}", needs=r"\.\d{3}-\d\d"),
    rule("GOVERNMENT_ID", _NATIONAL_SHAPES, _national, needs=_NATIONAL_SHAPES),
    rule("BANK_ACCOUNT", _WALLET, lambda match: _WALLETS.validate_result(match[0]), needs=_WALLET),
    # The date may be the answer to a question, on the next line.
    rule(
        "BIRTH_DATE",
        rf"{_BORN}(?:[^\d\n?]{{0,40}}\?\s{{1,4}}+)?(?:[^\d\n]{{0,30}}? ?|[^\d\n,;|\t]{{0,30}}\n)"
        rf"({DATE})",
        needs=_BORN,
    ),
)

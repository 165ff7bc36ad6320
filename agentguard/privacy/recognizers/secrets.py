"""Credentials that their shape gives away. Those that only a key gives away are in `fields`."""

import re
from collections.abc import Iterator
from functools import cache, partial
from itertools import pairwise

from kingfisher_sdk import Scanner

from agentguard.privacy.decoding import QUOTES
from agentguard.privacy.lexicon import Lexicon, Sort
from agentguard.privacy.masking import is_id
from agentguard.privacy.recognizers.base import Finding, Search, before, either, rule
from agentguard.privacy.spelling import parts_of

_EDGE = r"(?<![A-Za-z0-9])"
# Kingfisher wants a token whole and valid. These prefixes also give away one that is cut short.
_ISSUERS = (
    r"sk-|[srp]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|gl(?:pat|rt|dt|sa)[-_]|xox[a-z][-.]"
    r"|xapp-|hf_|gsk_|xai-|pplx-|r8_|npm_|pypi-|lsv2_|ls__|llx-|tvly-|pcsk_|nvapi-|dop_v1_|dapi"
    r"|shp(?:at|ss|ca)_|sq0[a-z]{3}-|AIza|ya29\.|GOCSPX-|SG\.|hv[sb]\.|dckr_pat_|lin_api_|ntn_"
    r"|sk_|key-|secret_|sbp_|ATATT|fw_|fc-|LTAI|oy2|NR[A-Z]{2}-"
)
# Words, paths and times do not mix letters and digits, or the two cases, as closely as this.
_OPAQUE = (
    r"[A-Za-z]\d+[A-Za-z]{1,9}\d|[a-z][A-Z]+[a-z]{1,2}[A-Z]|[A-Z]{9}\d|[a-z]\d*[A-Z]{2,}\d+[a-z]"
)
_IS_OPAQUE = re.compile(_OPAQUE).search
_TOKEN = re.compile(r"(?<![\w+/.:=~-])[\w+/.:=~-]{16,}+", re.ASCII)
_ONE_CASE = re.compile(r"(?=[A-Za-z\d]{19})[A-Za-z]*+(?:\d++[A-Za-z]++){2}\d")
_HEXADECIMAL = re.compile(r"(?i)[\da-f-]{19}")
_SYLLABLE = re.compile(r"^[^aeiou]{0,2}[aeiouy]")
_LONGEST_ISSUED = 8192
_PREFIXED = re.compile(
    r"(?<![\w./+-])(?P<prefix>(?:(?:[a-z]{1,12}+|[A-Z]{1,12}+|[a-z]{1,4}+\d[a-z\d]?)[_.+-]){0,4}+)"
    r"(?P<body>[\w+-]{12,}+(?:\.[\w-]{6,}+){0,4}+)(?!/|\.\w)"
)
_BASE64 = re.compile(r"(?<![A-Za-z0-9+_-])[A-Za-z0-9+_-][A-Za-z0-9+/_-]{31,}+={0,2}")
_ACCESS_KEYS = r"A[KS]IA[A-Z0-9]{16}|SK[0-9a-f]{32}|[0-9a-f]{32}-us\d\d?"
_BEFORE_A_UUID = r"(?:HRKU|sdk|pat-[a-z]{2}\d|access-(?:production|development|sandbox))-"
_WEBHOOK = r"(?:hooks\.slack\.com/[a-z]+|discord(?:app)?\.com/api/webhooks)"
_CRYPT = r"\$(?:2[aby]|argon2i?d?|apr1|[156y])\$"
_ID_KEY = re.compile(
    r"(?:(?:\b|_)(?i:ids?|hash|etag|digest|checksum|cursor|integrity)|Ids?)\W{1,5}$"
    r"|sha\d+[-:=]$|base64,$"
)
_SAYS_SECRET = re.compile(
    r"(?i)(?<!cache_)(?:key|token|tkn|seck|secret|(?:\b|_)(?:pat|live|sk|api(?=_)))[_-]"
)
_SAYS_ID = re.compile(
    r"(?i)(?:resp|msg|rs|fc|ws|ci|ig|ctc|mcp[lr]?|cntr|run|req|job|txn?|doc|obj|img|tmp|log|app|pkg"
    r"|lib|sha\d?|md5|git|rev|ref|g?u{0,2}id|\w*cmpl|\w*toolu\w*|asst|evt|org|sub|pvc|gen)[_.-]"
)
_ABOUT_ACCESS = re.compile(
    r"(?i)\b(?:40[13]|unauthori[sz]ed|forbidden|revoked?|rotated?|leaked|credentials?|secret"
    r"|(?:api|new|old|this|my|invalid) (?:key|token))\b(?![^\n]{0,99}\n)"
)
_ULID_LENGTH = 26
_LONGEST_OBJECT_ID = 27  # Stripe's and OpenAI's have 24 characters, and a KSUID 27.
_OBJECT_ID = re.compile(r"[a-z]{2,10}[_-](?:[a-z]{2,8}_)?[A-Za-z0-9]{14,34}")
# Braces that open on a quote are no template: they hold a serialised object.
_REFERENCE = re.compile(
    rf"\$\{{.*|\{{(?! *[{QUOTES}]).*\}}|<.*>|\$[A-Z_]+|%s|%\(\w+\)s|\*+|\[?REDACTED\]?"
)
_DATA = re.compile(
    r"""\b(?:data|stringData)["'”]?:(?: ?(?P<braces>\{)|\r?\n(?=(?P<indent> {1,40}+)))"""
    r"(?P<entries>(?(braces)[^{}]*+|(?:(?P=indent)[^\n]*+\n?)++))"
)
_DATA_VALUE = re.compile(rf":[ {QUOTES}]{{1,2}}+([^\s{QUOTES}]{{3,}}+)")


def is_reference(value: str) -> bool:
    """Whether it only stands for a value: `${TOKEN}`, `<your key>`, `****`."""
    return bool(_REFERENCE.fullmatch(value))


def _not_words(token: str) -> bool:
    return bool(
        re.search(r"\d.*\d|[a-z][A-Z].*[a-z][A-Z]|[A-Z]{8}|([a-z])\1{5}|abcdef", token[:200])
    )


def _issued(match: re.Match[str]) -> bool:
    longest = max(re.split(r"[-_.]", match[0]), key=len)
    if match[0].startswith(("sk-", "xox", "gh", "github", "glpat", "AIza")):
        return len(longest) >= 20 or _not_words(match[0])
    return len(longest) >= 14 and _not_words(longest)


def _random(match: re.Match[str]) -> bool:
    token = match[0][:256]
    is_an_id = _OBJECT_ID.fullmatch(token) or _ID_KEY.search(before(match, 24))
    return not is_an_id and looks_random(token)


def looks_random(token: str) -> bool:
    """Random base64 switches between capitals, small letters and digits, as names do not."""
    classes = ["A" if c.isupper() else "a" if c.islower() else "0" for c in token if c.isalnum()]
    if min(classes.count("A"), classes.count("a")) <= len(classes) / 7:
        return False
    # A run of small letters is a sign of a word only if a vowel comes early in it.
    in_words = sum(len(run) for run in re.findall(r"[a-z]{4,}", token) if _SYLLABLE.search(run))
    changes = sum(a != b for a, b in pairwise(classes))
    if "0" not in classes:
        return len(token) > 19 and changes > 0.42 * len(classes) and in_words < 0.15 * len(token)
    return changes > 0.38 * len(classes) and in_words < 0.4 * len(token)


def _has_few_words(lexicon: Lexicon, body: str) -> bool:
    """Whether it has both cases, as an identifier has, but little of it is in the dictionary."""
    if min(len(re.findall(case, body)) for case in ("[a-z]", "[A-Z]")) < len(body) / 5:
        return False
    known = (p for p in parts_of(body) if len(p) > 2 and lexicon.look_up(p).sort != Sort.UNKNOWN)
    return sum(map(len, known)) < 0.35 * len(body)


def _is_credential(lexicon: Lexicon, match: re.Match[str]) -> bool:
    """Whether a prefix and a random body, from a vendor that nobody lists, is no hash or id."""
    prefix, body = match["prefix"], match["body"][:256]
    if not (prefix or "." in body) or _ID_KEY.search(before(match, 24)):
        return False
    mixed = looks_random(body) or (bool(prefix) and _has_few_words(lexicon, body[-32:]))
    if not (mixed or _ONE_CASE.search(body)) or not prefix:
        return mixed and len(body) > 40
    if _SAYS_SECRET.search(prefix) or _SAYS_ID.match(prefix):
        return bool(_SAYS_SECRET.search(prefix))
    refused = _ABOUT_ACCESS.search(before(match, 60))
    worded = any(lexicon.look_up(p).sort < Sort.POSSIBLE for p in parts_of(prefix) if len(p) > 3)
    if _HEXADECIMAL.search(body) and not mixed:
        # A program's name and a hyphen come before a commit's hash.
        return (
            not worded
            and bool(re.fullmatch(r"(?!v\d)\w{2,5}_", prefix))
            and len(body) >= (32 if refused else 40)
        )
    if prefix.isupper():
        return len(body) != _ULID_LENGTH
    if worded and "_prod_" not in prefix:
        return mixed and len(body) > 29
    as_id = re.fullmatch(r"[a-z]+_", prefix) and body.isalnum() and not refused
    return len(body) > (31 if not mixed else _LONGEST_OBJECT_ID if as_id else 15)


def _literal(match: re.Match[str]) -> bool:
    return not is_reference(match[1])


def _kubernetes_data(text: str) -> Iterator[Finding]:
    """Every value of a Secret is one, whatever its key. Its `kind` may come before or after."""
    for data in _DATA.finditer(text):
        for value in _DATA_VALUE.finditer(text, *data.span("entries")):
            if not is_reference(value[1]):
                yield Finding(*value.span(1), "SECRET")


@cache
def _scanner() -> Scanner:
    return Scanner(base64=False)


def _known_to_kingfisher(token: re.Match[str]) -> Iterator[tuple[int, int]]:
    """It knows several hundred shapes. It is shown no keys, which are read elsewhere."""
    scanned = _scanner().scan(token[0].rstrip(".:"))
    for secret in {found.secret for found in scanned if found.visible}:
        if not is_id(secret):
            for place in re.finditer(rf"{re.escape(secret)}[\w-]*+(?::\w{{16,}}+)?", token[0]):
                yield token.start() + place.start(), token.start() + place.end()


def opaque_tokens(lexicon: Lexicon) -> Search:
    checks = ((_PREFIXED, partial(_is_credential, lexicon)), (_BASE64, _random))

    def find(text: str) -> Iterator[Finding]:
        for token in _TOKEN.finditer(text):
            if not is_id(token[0]) and _IS_OPAQUE(token[0]):
                spans = [*_known_to_kingfisher(token)] if len(token[0]) <= _LONGEST_ISSUED else []
                for pattern, check in checks:
                    spans += (m.span() for m in pattern.finditer(text, *token.span()) if check(m))
                yield from (Finding(*span, "SECRET") for span in spans)

    return Search(_OPAQUE, find)


SEARCHES = (
    Search(r"kind\W{1,4}Secret\b", _kubernetes_data),
    # The block may have been cut short, so its end line is optional.
    rule(
        "SECRET",
        r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----"
        r"(?:(?:[^-]|-(?!----)){0,16000}+-----END [A-Z0-9 ]{0,50}-----|[\w\s+/=:,-]*+)",
        needs="PRIVATE KEY",
    ),
    rule("SECRET", r"(?<![\w-])eyJ[\w-]{8,}+(?:\.[\w-]++){1,4}", needs="eyJ"),
    rule(
        "SECRET",
        rf"{_EDGE}(?:{_ISSUERS})[\w-]{{10,}}+(?:\.[\w-]{{16,}}+){{0,3}}",
        _issued,
        needs=rf"(^|[^A-Za-z0-9])({_ISSUERS})[\w-]",
    ),
    rule("SECRET", rf"{_EDGE}(?:{_ACCESS_KEYS})\b", needs=r"A[KS]IA|SK[0-9a-f]|-us\d"),
    rule("SECRET", rf"{_EDGE}{_BEFORE_A_UUID}[\w-]{{36,}}+", needs=_BEFORE_A_UUID),
    rule("SECRET", r"(?<!\d)\d{8,10}:AA[\w-]{30,}+", needs=":AA"),
    rule(
        "SECRET",
        rf"\b{either('bearer basic')} +([\w.~+/-]{{8,}}+=*+)",
        lambda match: _not_words(match[1]) or re.search(r"[\d=]", match[1]),
        needs="(?i)(bearer|basic) ",
    ),
    # A password may hold an unescaped @, so the last one ends it.
    rule(
        "SECRET",
        r"://[^\s/:\"']{0,128}:(?!\d{1,5}/)((?:(?!://)[^\s\"”]){1,256})@",
        _literal,
        needs=r"://\S*@",
    ),
    # The data source names of Go's MySQL driver and of Oracle's, which are no URLs.
    rule(
        "SECRET",
        r"(?:\w:(?=\S{1,128}@(?:tcp|unix)\()|:(?:thin|oci):\w{1,64}+/)([^\s:@]{1,128}+)@",
        _literal,
        needs=r"@(tcp|unix)\(|:(thin|oci):",
    ),
    # A line of .pgpass.
    rule(
        "SECRET",
        r"(?m)^[\w.*-]{1,200}+:[56]43\d:[\w*-]{1,64}+:[\w.*-]{1,64}+:(\S{1,200}+)\r?$",
        needs=r":[56]43\d:",
    ),
    rule("SECRET", r"://([\w-]{20,256})@", needs=r"://\S*@"),
    rule(
        "SECRET",
        r"(?i:auth|login|credentials?)\W{0,4}[(\[]\W[\w.@-]{1,64}\W, ?['\"”‛]([^'\"”‛\n]{1,256})"
        r"\W(?:[)\]]|, ?\W[\w.-]{1,64}\W\))",
        needs=r"(?i)(auth|login|credentials?)\W*[(\[]",
    ),
    rule(
        "SECRET",
        rf"getConnection\([^\n,]{{1,300}}+, [^\n,]{{1,64}}+, [{QUOTES}]([^\n{QUOTES}]{{1,256}}+)",
        needs="getConnection",
    ),
    rule(
        "SECRET",
        r"(?i:login|creds|credentials)(?: for \w{1,40}+)?(?::| is| are) "
        r"[\w.@-]{1,64}+ / (\S{4,200}+)",
        needs=r"(?i)(login|creds|credentials).* / ",
    ),
    rule(
        "SECRET",
        rf"(?<!\S)[{QUOTES}]?([^\s{QUOTES}]{{4,200}}+)[{QUOTES}]?"
        r" (?:as|is) (?:the|your|my) password",
        lambda match: re.search(r"\d", match[1]),
        needs=" (as|is) (the|your|my) password",
    ),
    rule("SECRET", rf"{_WEBHOOK}/([\w/-]++)", needs=_WEBHOOK),
    rule(
        "SECRET",
        r"(?i:identified(?: with \w{1,40})? by|with password) ['‛]([^'‛\n]{1,256})",
        _literal,
        needs="(?i)identified |with password",
    ),
    rule("SECRET", r'IDENTIFIED BY (?!PASSWORD|RANDOM|VALUES)["”]?(\w[^\s;"”]*+)', needs="IED BY "),
    rule("SECRET", rf"{_CRYPT}[\w$./+=,]{{20,}}+", needs=_CRYPT),
)

"""Credentials that their shape gives away. Those that only a key gives away are in `fields`."""

import re
from itertools import pairwise

from agentguard.privacy.decoding import QUOTES
from agentguard.privacy.recognizers.base import Rule, before, either

_EDGE = r"(?<![A-Za-z0-9])"
_ISSUERS = (
    r"sk-|[srp]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|gl(?:pat|rt|dt|sa)[-_]|xox[a-z][-.]"
    r"|xapp-|hf_|gsk_|xai-|pplx-|r8_|npm_|pypi-|lsv2_|ls__|llx-|tvly-|pcsk_|nvapi-|dop_v1_|dapi"
    r"|shp(?:at|ss|ca)_|sq0[a-z]{3}-|AIza|ya29\.|GOCSPX-|SG\.|hv[sb]\.|dckr_pat_|lin_api_|ntn_"
    r"|sk_|key-|secret_|sbp_|ATATT"
)
_ID_KEY = re.compile(
    r"(?:(?:\b|_)(?i:ids?|hash|etag|digest|checksum|cursor|integrity)|Ids?)\W{1,5}$"
    r"|sha\d+[-:=]$|base64,$"
)
_OBJECT_ID = re.compile(r"[a-z]{2,10}[_-](?:[a-z]{2,8}_)?[A-Za-z0-9]{14,34}")
# Braces that open on a quote are no template: they hold a serialised object.
_REFERENCE = re.compile(
    rf"\$\{{.*|\{{(?! *[{QUOTES}]).*\}}|<.*>|\$[A-Z_]+|%s|%\(\w+\)s|\*+|\[?REDACTED\]?"
)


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
    """Random base64 switches between capitals, small letters and digits, as names do not."""
    token = match[0][:256]
    if _OBJECT_ID.fullmatch(token) or _ID_KEY.search(before(match, 24)):
        return False
    classes = ["A" if c.isupper() else "a" if c.islower() else "0" for c in token if c.isalnum()]
    if len(set(classes)) < 3 or min(classes.count("A"), classes.count("a")) < len(classes) / 6:
        return False
    in_words = sum(map(len, re.findall(r"[a-z]{4,}", token)))
    changes = sum(a != b for a, b in pairwise(classes))
    return changes > 0.42 * len(classes) and in_words < 0.4 * len(token)


def _literal(match: re.Match[str]) -> bool:
    return not is_reference(match[1])


FINDERS = (
    # The block may have been cut short, so its end line is optional.
    Rule(
        "SECRET",
        r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----"
        r"(?:(?:[^-]|-(?!----)){0,16000}+-----END [A-Z0-9 ]{0,50}-----|[\w\s+/=:,-]*+)",
    ),
    Rule("SECRET", r"(?<![\w-])eyJ[\w-]{8,}+(?:\.[\w-]++){1,4}", needs="eyJ"),
    Rule("SECRET", rf"{_EDGE}(?:{_ISSUERS})[\w-]{{10,}}+(?:\.[\w-]{{16,}}+){{0,3}}", _issued),
    Rule("SECRET", rf"{_EDGE}(?:A[KS]IA[A-Z0-9]{{16}}|SK[0-9a-f]{{32}}|[0-9a-f]{{32}}-us\d\d?)\b"),
    Rule("SECRET", r"(?<!\d)\d{8,10}:AA[\w-]{30,}+", needs=":AA"),
    Rule("SECRET", r"(?<![A-Za-z0-9+_-])[A-Za-z0-9+_-][A-Za-z0-9+/_-]{31,}+={0,2}", _random),
    Rule(
        "SECRET",
        rf"\b{either('bearer basic')} +([\w.~+/-]{{8,}}+=*+)",
        lambda match: _not_words(match[1]) or re.search(r"[\d=]", match[1]),
        needs="(?i)bearer|basic",
    ),
    # A password may hold an unescaped @, so the last one ends it.
    Rule(
        "SECRET",
        r"://[^\s/:\"']{0,128}:(?!\d{1,5}/)((?:(?!://)[^\s\"”]){1,256})@",
        _literal,
    ),
    Rule("SECRET", r"://([\w-]{20,256})@"),
    Rule("SECRET", r"(?i:auth)\W{0,4}[(\[]\W[\w.@-]{1,64}\W, ?['\"”‛]([^'\"”‛\n]{1,256})\W[)\]]"),
    Rule("SECRET", r"(?:hooks\.slack\.com/[a-z]+|discord(?:app)?\.com/api/webhooks)/([\w/-]++)"),
    Rule("SECRET", r" (?:-u|--user) ['\"]?[\w.@-]{1,64}:(?!\d+\s)([^\s'\"”]++)", _literal),
    Rule(
        "SECRET",
        r"(?:mysql(?<![/.-]mysql)\w{0,6} [^\n]{0,120}?(?<= )-p|sshpass -p ?)['\"]?([^\s'\"]++)",
        _literal,
    ),
    Rule("SECRET", r"(?i:identified by|with password) ['‛]([^'‛\n]{1,256})", _literal),
    Rule("SECRET", r"\$(?:2[aby]|argon2i?d?|[156y])\$[\w$./+=,]{20,}+"),
)

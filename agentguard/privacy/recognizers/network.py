"""E-mail, IP and hardware addresses, and the account named in a home folder's path."""

import re
from collections.abc import Iterator
from ipaddress import ip_address

from agentguard.privacy.recognizers.base import Finding, Search, after, before, rule
from agentguard.privacy.spelling import words

_LOCAL_PART = re.compile(r"(?<![^\W_])\w[\w.+%-]{0,127}+(?:['’]\w[\w.+%-]{0,63}+){0,3}+@")
_EMAIL = re.compile(rf"{_LOCAL_PART.pattern}[^\W_][\w-]{{0,62}}+(?:\.[^\W_][\w-]{{0,62}}+){{0,8}}")
_LONGEST_PART = 256
_FILE_ENDINGS = words("png jpg jpeg gif svg webp js css service")
_SHARED_ACCOUNTS = words("user users runner ubuntu admin app node shared public default jovyan")


def _emails(text: str) -> Iterator[Finding]:
    """An @ is far quicker to find than the start of the word that holds it."""
    position = 0
    while (at := text.find("@", position)) >= 0:
        start = max(position, at - _LONGEST_PART, text.rfind(" ", position, at))
        local = _LOCAL_PART.search(text, start, at + 1)
        match = local and _EMAIL.match(text, local.start())
        if match and _is_email(match):
            yield Finding(*match.span(), "EMAIL")
        position = match.end() if match else at + 1


def _is_email(match: re.Match[str]) -> bool:
    local, _, domain = match[0].rpartition("@")
    if local == "git" or domain.rpartition(".")[2] in _FILE_ENDINGS:
        return False
    if len(local) >= 20 and "." not in local and before(match, 3) == "://":
        return False  # A key and a host.
    if "://" in before(match, 140) and re.search(
        r"://[^\s/:]*:(?:[^\s/]*@[^\s@]*)?$", before(match, 140)
    ):
        return False  # A URL's password and host.
    if "." in domain:
        return not re.fullmatch(r"v?[\d.x]+(?:-.*)?", domain)  # A package and its version.
    return (
        min(len(local), len(domain)) > 2
        and not re.fullmatch(r"latest|main|master|next|beta|stable|sha\d+|[\da-f]+|v\d+", domain)
        and after(match, 1) != "("
        and not (local.isupper() and before(match, 1) == "/")  # A unit in a mail directory.
    )


def _ip(match: re.Match[str]) -> bool:
    text = match[0]
    if ":" not in text:
        if re.search(
            r"(?i)(?:(?:version|linux|kernel|build|firmware)\W{0,4}|==|[a-z]{3}e/)$",
            before(match, 12),
        ):
            return False
        text = ".".join(str(int(part)) for part in text.split("."))
    elif len(re.sub(r"\W", "", text)) < 5 or not re.search(r"\d", text):
        return False  # A slice or a scope in code: `a[1::2]`, `Face::Add`.
    try:
        address = ip_address(text)
    except ValueError:
        return False
    return not (address.is_loopback or address.is_unspecified or text.startswith("255."))


SEARCHES = (
    Search(r"\S@[\w[:^ascii:]]", _emails),
    rule(
        "EMAIL",
        r"(?i)\b[\w.+-]{1,64}+ ?[\[(]at[\])] ?[\w-]{1,63}+"
        r"(?:(?:\.| ?[\[(]dot[\])] ?)[\w-]{1,63}+){1,4}",
        needs=r"[\[(](?i:at)[\])]",
    ),
    rule(
        "EMAIL",
        r"(?i)\b\w{1,40}+(?: (?:dot|underscore|dash) \w{1,40}+){0,4} at \w{1,40}+"
        r"(?: dot \w{1,40}){0,2} dot (?:com|org|net|edu|gov|io|uk|de)\b",
        needs=r"(?i) at \w+ dot ",
    ),
    rule(
        "IP",
        r"(?<![A-Za-z\d])(?<!\d\.)\d{1,3}(?:\.\d{1,3}){3}(?![A-Za-z\d]|\.\d)",
        _ip,
        needs=r"\d\.\d+\.\d+\.\d",
    ),
    rule(
        "IP",
        r"(?i)(?<!\w)(?:[\da-f]{1,4}|(?=::))(?::[\da-f]{0,4}){1,7}:(?:\d{1,3}(?:\.\d{1,3}){3}"
        r"|[\da-f]{1,4}|(?<=::))(?!\w)",
        _ip,
        needs=r"::|(:[[:xdigit:]]{1,4}){6}",
    ),
    rule("MAC", r"(?i)(?<![\w:-])[\da-f]{2}(?::[\da-f]{2}){5}(?![\w:])", needs=r"(:\w\w){5}"),
    rule(
        "USERNAME",
        r"(?:/home/(?<![\w.]/home/)|/Users/|\\Users\\{1,4})(\w[\w.-]{1,63}+)",
        lambda match: match[1].lower() not in _SHARED_ACCOUNTS,
        needs=r"/home/|Users[/\\]",
    ),
)

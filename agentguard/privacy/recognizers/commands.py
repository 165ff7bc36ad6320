"""Passwords and other values on a command line, written as one string or as a list of arguments."""

import re
from collections.abc import Iterator, Sequence

from agentguard.privacy.decoding import QUOTES
from agentguard.privacy.lexicon import Lexicon
from agentguard.privacy.recognizers.base import Finding, Search
from agentguard.privacy.recognizers.keys import THING, Hint, hint_of
from agentguard.privacy.recognizers.values import keyed_value

_PASSWORD = Hint("SECRET", True)

_JOINED_ONLY = (
    r"mysql\w*|mariadb[\w-]*|7z[az]?|(?:un)?rar"  # Apart, the next is a database or file.
)
# A letter means what its program says: -p is as often a port or a path.
_LETTERS = {
    _JOINED_ONLY: "-p",
    r"sshpass|login|mongo(?:sh|dump|restore|export|import)?|cqlsh|cypher-shell": "-p",
    r"user(?:add|mod)|(?:create|unlock)-keychain": "-p",
    r"[xw]l?freerdp3?|schtasks|cmdkey|signtool": "/p: /rp /RP /pass:",
    r"(?:redis|valkey|keydb)-(?:cli|benchmark)": "-a",
    r"sqlcmd|bcp|[io]sql|mosquitto_[ps]ub|ipmitool|zip|unzip": "-P",
    r"ldap(?:search|add|modify|delete|whoami|passwd)|security": "-w",
    r"ssh-keygen": "-N -P",
    r"openssl": "-k",
    r"snmp(?:get|walk|set)": "-c -A -X",
}
# What precedes a password that has no option: the program's words, and then so many others.
_POSITIONS = re.compile(
    r"(?:htpasswd -\w*b\w*(?: -\w+)* \S+ \S+|net user \S+|vault login"
    r"|net use .*/(?i:user):\S+|rabbitmqctl (?:add_user|change_password) \S+"
    r"|ConvertTo-SecureString(?: -String)?|mysqladmin .*password|wpa_passphrase \S+) \Z"
)
_PROGRAMS = {re.compile(program): letters.split() for program, letters in _LETTERS.items()}
_SETS = r"set|setx|[sS]et[eE]nv|(?:proxy_set|add)_header|put|config|ENV|ARG"
_USER_OPTIONS = ("-u", "-U", "--user", "--username", "--proxy-user", "--auth", "-a", "-A")
_OPTION = re.compile(r"--?[A-Za-z][\w-]{2,}")
_LONG_OPTION = re.compile(r"-[a-z]{2,9}")  # As -port and -passout.
_NO_PASSWORD = re.compile(r"[-<>/$]|[\d:.]+(?:/\w+)?\Z|\Z")
_USER_AND_PASSWORD = re.compile(r"[\w.@\\-]{1,64}[:%](?!(?:\w+:)?//|\d+\Z)(?=.)")
# Where a program has its own way to join a user and a password.
_LOGINS = {
    "lftp": re.compile(r"[\w.@-]{1,64},(?=.)"),
    **dict.fromkeys(
        ("sqlplus", "expdp", "impdp", "rman"), re.compile(r"\w{1,64}/(?!.*\.sql)(?=\w)")
    ),
}

_OPENS = (
    rf"(?:{'|'.join((*_LETTERS, *_LOGINS))}|htpasswd|net|rabbitmqctl|vault|ConvertTo-SecureString"
    rf"|wpa_passphrase|curl|https?|{_SETS}|-[uU]|--?[A-Za-z][\w-]{{2,}})"
)
_COMMAND = re.compile(rf"(?<![\w.-]){_OPENS}(?=[ {QUOTES}\n])")
_STRING = "|".join(f"{q}([^{q}\\n]{{0,2000}}+){q}" for q in QUOTES)
_ARGUMENT = re.compile(rf"(-\w)?(?:{_STRING})|([^\s{QUOTES}`;|]++)")
_GAP = re.compile(r"(?: ++\\*+\r?|,)?\n[ \t]++(?:- )?|,? ++|,")
_PIPED = re.compile(
    rf"\b(?:echo|printf)(?: -n)? [{QUOTES}]?(?:[\w.-]{{1,64}}:)?([^\s{QUOTES}]{{1,200}}+)"
    rf"[{QUOTES}]? ?\|[^|\n]{{0,200}}?"
    r"(?:chpasswd|sudo -S|passwd --stdin|-(?:password|passphrase)-(?:stdin|fd)|--with-token)"
)


def marked_arguments(arguments: Sequence[str]) -> Iterator[tuple[int, int, Hint]]:
    """Each argument that the others mark: its index, where its value starts, and their hint."""
    letters: list[str] = []
    joined_only, login = False, None
    for at, word in enumerate(arguments):
        previous = arguments[at - 1] if at else ""
        names_user = previous in _USER_OPTIONS or word.startswith("-u")
        joined = next((len(own) for own in letters if word.startswith(own) and word != own), 0)
        if user := (names_user and _USER_AND_PASSWORD.match(word)) or (login and login.match(word)):
            yield at, user.end(), _PASSWORD
        elif joined and (joined_only or not _LONG_OPTION.fullmatch(word)):
            yield at, joined + (word[joined] == "="), _PASSWORD
        elif previous in letters and not joined_only and not _NO_PASSWORD.match(word):
            yield at, 0, _PASSWORD
        elif not word.startswith(("-", "/add", "/persistent")) and (
            hint := _hint_before(arguments, at)
        ):
            yield at, len("pass:") * word.startswith("pass:"), hint
        program = word.rpartition("/")[2]
        login = _LOGINS.get(program, login)
        if own := _letters_of(program):
            letters, joined_only = own, bool(re.fullmatch(_JOINED_ONLY, program))
        elif previous in ("-u", "-U") and not letters:
            letters = ["-p"]  # Beside a user's name, and no port.
        elif previous in letters and arguments[0].endswith("sshpass"):
            letters = []  # The rest is another program's.


def _letters_of(program: str) -> list[str]:
    return next((own for name, own in _PROGRAMS.items() if name.fullmatch(program)), [])


def _hint_before(arguments: Sequence[str], at: int) -> Hint | None:
    """What an option such as `--password`, or a `set` and a setting's name, says of the next."""
    earlier = arguments[max(0, at - 6) : at]
    if not earlier:
        return None
    if _POSITIONS.search(" ".join(earlier) + " ") or (
        earlier[-1].startswith("-pass") and arguments[at].startswith("pass:")
    ):
        return _PASSWORD
    if earlier[-1] in ("--body", "--value", "-v") and len(earlier) > 1:
        return hint_of(earlier[-2])
    is_setting = len(earlier) > 1 and re.fullmatch(_SETS, earlier[-2]) and not earlier[-1].isalpha()
    hint = hint_of(earlier[-1]) if is_setting or _OPTION.fullmatch(earlier[-1]) else None
    return hint if hint and hint.kind != THING and "=" not in earlier[-1] else None


class Commands:
    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon = lexicon

    def searches(self) -> list[Search]:
        return [
            Search(rf"(^|[^\w.-]){_OPENS}[ {QUOTES}\n]", self._arguments),
            Search(r"(echo|printf) .*\|", self._piped),
        ]

    def _arguments(self, text: str) -> Iterator[Finding]:
        position = 0
        while opening := _COMMAND.search(text, position):
            spans = list(_split(opening))
            words = [option + text[start:end] for option, start, end in spans]
            for at, offset, hint in marked_arguments(words):
                option, start, end = spans[at]
                start += max(0, offset - len(option))
                yield from keyed_value(self._lexicon, hint, text, start, end)
            position = spans[-1][2]

    def _piped(self, text: str) -> Iterator[Finding]:
        for piped in _PIPED.finditer(text):
            yield from keyed_value(self._lexicon, _PASSWORD, text, *piped.span(1))


def _split(opening: re.Match[str]) -> Iterator[tuple[str, int, int]]:
    """A command's arguments: where each is within its quotes, after any letter joined to them."""
    text, position = opening.string, opening.end()
    yield "", *opening.span()
    position += text[position] in QUOTES
    while (gap := _GAP.match(text, position)) and (argument := _ARGUMENT.match(text, gap.end())):
        # A new line carries a command on only after a backslash or a comma, or with an option.
        if gap[0].strip(" \t") == "\n" and not argument[0].startswith("-"):
            return
        start, end = argument.span(argument.lastindex or 0)
        if argument[0] in ("&&", "&") or (" " in argument[0] and _COMMAND.search(text, start, end)):
            return  # Another command follows, or is quoted, as after `sh -c`.
        yield argument[1] or "", start, end
        position = argument.end()

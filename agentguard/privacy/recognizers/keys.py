"""What a key says about its value: `apiKey`, `DB_PASSWORD`, `Date of birth`, `billing.zip`."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from agentguard.privacy.spelling import parts_of


class Hint(NamedTuple):
    kind: str
    sure: bool
    """Whether the key alone decides. If not, the value must look the part too."""


THING = "THING"
"""The kind of a value that is nobody's, though it may be named after someone: a product, a plan."""

_NUMBER = "(numbers?|no|num|nr|nbr)"
_WHICH = "( (hash|digest|confirm|confirmation|again|repeat|old|new|prod|live|data|id|base|b))?"
# Words at a key's end that say only how its value is written: `dob_iso`, `ssn_last4`.
_NOTATION = re.compile(r" (?:value|string|str|txt|plain|plaintext|raw|iso|dt|e|formatted)$")

# Each pattern is matched against the end of the key's words, and the first to match decides.
_KEYS: dict[Hint | None, tuple[str, ...]] = {
    None: (
        "(page|next|prev|continuation|sync|eos|bos|pad|unk|sep|stop|start|end|max|per) token",
        "(cache|idempotency|dedup|partition|primary|foreign|sort|row|object|issue|project) key",
        "(ch|ht|smb|ldap|mk)passwd",
        "(ip|ipv|mac|e ?mail|memory|base|server|host|bind|listen|remote|local|web) addr(ess)?",
    ),
    Hint("SECRET", True): (
        rf"(\w*pass ?(word|wd|phrase|code)s?|\w*secrets?|pwd|psw|pswd|pword){_WHICH}",
        "(root)?pw|(pass|pw) hash|secret key base",
        "(db|database|user|admin|root|smtp|imap|e?mail|s?ftp|redis|mysql|pg|mongo|rabbitmq|ldap|bind"
        "|proxy|auth|ssh|sudo|become|vpn|wifi|login|default|require|current|new|old"
        "|\\w*store|\\w*key) ?(pass|pw)",
        rf"(\w*api|access|secret|private|signing|encryption|licen[cs]e|account) ?keys?{_WHICH}",
        "(auth|master|app|wi ?fi|wpa|subscription|routing|client|shared|ssh) ?keys?|psk|masterauth",
        f"(access|refresh|auth|api|bearer|session|id|bot|security|csrf|oauth) ?tokens?{_WHICH}",
        "authorization|cookies?|credentials?|cv[vc]|t?otp|seed phrase|mnemonic",
        "(security|secret) answer|memorable (word|answer)|(snmp|ro|rw) ?community",
        "(security|verification|recovery|backup|pin|otp|mfa|fa|one time|door|access) codes?",
    ),
    Hint("SECRET", False): (
        r"\w*token|key|auth|pass|pin|sig|signature|hmac|salt|pepper|jwt|bearer|\w*sess(ion)?id",
    ),
    Hint("SSN", True): (f"(ssn|social security|social insurance)( {_NUMBER})?",),
    Hint("GOVERNMENT_ID", True): (
        f"(passport|(drivers?|driver s|driving) licen[cs]e|national insurance)( ({_NUMBER}|id))?",
        f"(tax(payer)?|national|gov(ernment)?|nhs|ni|dl|medicare|insurance) (id|{_NUMBER})",
        f"medical record (id|{_NUMBER})",
        f"(licen[cs]e|id|id card|identity|doc|document|policy) {_NUMBER}",
        "licen[cs]e plate|i?tin|ein|nino|nin|mrn|cpf|dni|pesel|bsn|aadhaa?r",
    ),
    Hint("BANK_ACCOUNT", True): (
        f"iban|(account|acct|acc|routing) ?{_NUMBER}|bank (account|acct)|sort code",
    ),
    Hint("BANK_ACCOUNT", False): ("account|acct|routing|bank",),
    Hint("CARD", True): (f"(card|cc) ?{_NUMBER}|(credit|debit) card|pan",),
    Hint("BIRTH_DATE", True): (
        "dob|d o b|b ?(day|date)|bi?rth( ?(date|day|year|dt))?",
        "(date|year) ?of ?birth|born( on| at)?",
    ),
    Hint("PHONE", True): (
        "((tele|cell|mobile)?phones?|tel|telefon|mobile|mob|cell|fax|pager|msisdn|whatsapp)"
        f" ?({_NUMBER}|home|work)?",
        f"(contact|callback|ph) {_NUMBER}|(home|work) ph|caller id|callback",
    ),
    Hint("POSTCODE", True): ("zip( ?code)?|post(al)? ?code",),
    Hint("ADDRESS", True): (f"street( (address|name))?|address ?line|(house|apartment) {_NUMBER}",),
    Hint("ADDRESS", False): (
        "address(es)?|addr|(ship|deliver|bill) to|residence|shipping|billing",
    ),
    Hint("USERNAME", True): ("user ?name|login( name)?|screen name|s ?am ?account ?name",),
    Hint(THING, True): (
        "(product|item|plan|service|package|library|app|brand|tool|image|tier)( (name|title))?",
        "(company|organi[sz]ation|airline|carrier|city|country)( name)?",
    ),
    Hint("PERSON", True): (
        "(first|last|middle|given|family|maiden|sur|fore|nick) ?(names?|nm)|[el]name",
        "(patient|passenger|guest|employee|person|holder|legal) name|(card|account) ?holder",
    ),
    Hint("PERSON", False): (
        r"\w*names?|manager|person|people|spouse|from|to|b?cc|by|attn|who|uid|next of kin",
        "(author|sender|recipient|assignee|owner|customer|user|contact|patient|passenger)(s| id)?",
        "(guest|attendee|participant|employee|reviewer|member|signer|holder|payee|payer)s?",
        "(applicant|candidate|student|requester|reporter|tenant|buyer|beneficiary|travell?er)s?",
        "nm|first|last|given|family|guardian|parent|doctor|physician|driver|caller|approver|committer|creator",
    ),
}
_COMPILED = {hint: re.compile(f" (?:{'|'.join(keys)})$") for hint, keys in _KEYS.items()}
# Keys in other languages are read as the English ones.
_TRANSLATIONS = {
    "password": "passwort|kennwort|mot de passe|senha|contraseña|wachtwoord|hasło|пароль"
    "|密码|密碼|口令|验证码|パスワード|暗証番号|비밀번호",
    "dob": "geburtsdatum|date de naissance|fecha de nacimiento|data de nascimento|дата рождения"
    "|出生日期|生日|生年月日|생년월일",
    "surname": "vorname|nachname|prénom|^nom|cognome|achternaam|apellidos?|фамилия",
    "name": "姓名|联系人|收件人|氏名|名前|担当者|이름|성명|담당자",
    "phone": "teléfono|téléphone|телефон"
    "|(?:电话|電話|手机|手機)(?:号码?|號碼|番号)?|전화번호|연락처",
    "national id": "身份证(?:号码?)?|身分證(?:字號)?|护照号码?|マイナンバー|주민등록번호",
    "account number": "kontonummer|numéro de compte|número de cuenta|账号|口座番号",
    "street": "(?:收货|家庭)地址|住址|住所",
}
_FOREIGN = {key: re.compile(f"(?:{words})$") for key, words in _TRANSLATIONS.items()}
_FLAG = re.compile(r"(?:is|has|use|show|require|requires|num|n) ")
_LONGEST = 64
_SELF_DESCRIBING = frozenset({"type", "kind", "format", "description", "title", "id", "provider"})
_WRAPPERS = frozenset({"S", "N", "value", "number", "stringValue"})
_NAME_PARTS = frozenset({"first", "last", "middle", "given", "family"})

# A record may name a field under one key and hold its value under another.
LABEL_KEY = (
    r"(?i:(?:(?:parameter|param|attribute|field|header|option|var|aria)[_-]?)?(?:name|key|label)"
    r"|id|type|field|setting|variable|variable_name|property|parameter|header|placeholder"
    r"|selector|locator|xpath|element|target|question"
    r"|(?:field|element|input)_?(?:id|type|description)|css_?selector)"
)
VALUE_KEY = r"(?i:(?:[a-z]{1,12}[_-]?)?values?|val|text|string|keys|answer)"
_LABEL_KEY, _VALUE_KEY = re.compile(LABEL_KEY), re.compile(VALUE_KEY)
_AFTER_A_LABEL = re.compile(
    r"(?:[\W_]|(?i:input|field|textbox|box|text|entry|required|optional))++\Z"
)


def are_titles(hints: list[Hint | None]) -> bool:
    """Whether a first row with these hints names columns. A key and its value does not."""
    return any(hints[1:] if len(hints) <= 2 else hints)


def hint_within(outer: Hint | None, key: str) -> Hint | None:
    """The hint of `key` in an object that is itself under a key, such as `credentials`."""
    own = hint_of(key)
    if outer is None or (own and own.sure) or key in _SELF_DESCRIBING:
        return own
    if outer.kind == "PERSON" and key in _NAME_PARTS:
        return Hint("PERSON", True)
    if outer.kind == "ADDRESS" and key.startswith("line"):
        return Hint("ADDRESS", True)
    if key.isdigit() or key in _WRAPPERS:  # A data frame's column is keyed by row number.
        return outer
    return outer if outer.sure and outer.kind in ("SECRET", "BIRTH_DATE", "PHONE") else own


def is_label_key(key: object) -> bool:
    return isinstance(key, str) and bool(_LABEL_KEY.fullmatch(key))


def is_value_key(key: object) -> bool:
    return isinstance(key, str) and bool(_VALUE_KEY.fullmatch(key))


def hint_of_labels(labels: Iterable[str]) -> Hint | None:
    """What a field's labels say together, such as its `type`, its `name` and its selector."""
    hints = [hint for hint in map(hint_of_label, labels) if hint and hint.kind != THING]
    return max(hints, key=lambda hint: hint.sure, default=None)


def hint_of_label(label: str) -> Hint | None:
    """The hint of a title or a selector: `Account #`, `Birthday (optional)`, `#password-input`."""
    label = label.rstrip()[-_LONGEST:]
    if label.endswith("#"):
        return hint_of(label + " number")
    return hint_of(_AFTER_A_LABEL.sub("", re.sub(r"\([^()'\"]*\)", "", label))) or hint_of(label)


def hint_of(key: str) -> Hint | None:
    return _hint_of(key[-_LONGEST:])


@lru_cache(maxsize=4096)
def _hint_of(key: str) -> Hint | None:
    spaced = key.lower().replace("_", " ")
    english = (word for word, foreign in _FOREIGN.items() if foreign.search(spaced))
    phrase = next(english, None) or " ".join(parts_of(key))
    if _FLAG.match(phrase) and " " not in key:
        return None
    if key.endswith(("_PASS", "_PW")):  # In lower case it is as often a verb: `second_pass`.
        return Hint("SECRET", True)
    phrase = " " + _NOTATION.sub("", phrase.removesuffix(" last" * key[-1:].isdigit()))
    return next((hint for hint, pattern in _COMPILED.items() if pattern.search(phrase)), None)

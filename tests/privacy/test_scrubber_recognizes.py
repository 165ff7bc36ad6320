"""What goes and what stays. «Marked» parts must go, and all the rest must be left as it is."""

import json
import re

import pytest

from tests.support.scrubbing import scrub

# Made-up keys, joined here so that secret scanners pass over this file.
TAIL = "Zq7Lm2Xw9Rt4" + "Kp8Vb3Nc6Hd1" + "Js5Gf0Ya2Ue7"
JWT = "eyJhbGciOiJIUzI1NiJ9" + ".eyJzdWIiOiIxMjM0In0." + TAIL
PEM = "-----BEGIN RSA PRIVATE" + f" KEY-----\nMIIB{TAIL}\n{TAIL}==\n"

PRIVATE = {
    "PERSON": [
        "Please ask «Priya Raman» about it.",
        "Hi «Will»,\nwill you come?",
        "Thanks,\n«Rose»",
        "Can you check with «Clay» about the invoice?",
        "«Herb» is out of the office, and my roommate «Tad» disagrees.",
        "Dr. «Field» will see you now.",
        "my name is «lena varga» and i need help",
        "To: «Hall», «Rusty»; «Okafor», «Chidi»",
        "«Zoë Müller» and «Łukasz Żak» met «Ludwig van der Berg».",
        "first_name: «Page»",
        "customer: «李明»",
        "GET /people/«jane_baker»_17/orders",
        "<lastName>«Young»</lastName>",
        "CUSTOMER «MARIA GONZALEZ» CALLED",
    ],
    "EMAIL": [
        "Write to «a.b+tag@example.co.uk».",
        "«ops@db7.corp.internal» or «root@mailhost»",
        "«søren@blåbær.example», «o'hara@example.com»",
        "https://example.com/u?email=«kk%40example.com»&page=2",
        "«kk [at] example [dot] com»",
    ],
    "PHONE": [
        "«(415) 555-0132» or «415.555.0132» or «+1 415 555 0132»",
        "It is «+44 (0)20 7946 0958».",
        "call me on «5550132»",
        "電話は«090-1234-5678»です",
        "Tel: «020 7946 0958»",
        "«06 12 34 56 78» (mobile)",
        "«415\u2011555\u20110132»",
        "«415-555-0132» «415-555-0133»",
    ],
    "CARD": [
        "paid\n«4111111111111111»",
        "«4111 1111 1111 1111» 12/27",
        "«3782-822463-10005»",
        "7,«5555555555554444»,12.50",
        "my card number is «1234 5678 9012 3456»",
    ],
    "SSN": ["It is «078-05-1120».", "SSN «078051120»"],
    "IBAN": ["to «DE89 3704 0044 0532 0130 00» from me", "«gb82west12345698765432»"],
    "BANK_ACCOUNT": ["routing number «021000021», account no. «00123456789»"],
    "GOVERNMENT_ID": ["Passport no: «X1234567»", "It reads «12345678Z».", "NI «AB 12 34 56 C»"],
    "IP": ["from «203.0.113.7»:8080", "[«2001:db8::8a2e:370:7334»]:443", "ip:«10.0.0.12»."],
    "BIRTH_DATE": ["She was born on «4 May 1980».", "DOB: «05/04/1980»"],
    "ADDRESS": [
        "Ship it to «221B Baker Street, London NW1 6XE» by Friday.",
        "«1600 Elm Ave, Apt 4\nSpringfield, IL 62704»\n\nSee you.",
        "We are at «Hauptstraße 12, 10115 Berlin».",
        "«12 rue de la Paix, 75002 Paris»",
        "i live at «42 maple road» now",
        "«PO Box 1234»",
    ],
    "USERNAME": ['File "/home/«jdoe»/app/main.py", line 3', r"C:\Users\«tvarga»\notes.txt"],
    "SECRET": [
        *(f"use «{prefix}{TAIL}» here" for prefix in ("sk-proj-", "sk-ant-api03-", "ghp_", "")),
        "id «AKIA" + "IOSFODNN7EXAMPLE»",
        f"«{JWT}»",
        f"«{PEM}-----END RSA PRIVATE KEY-----» is the key",
        f"cut short: «{PEM}»",
        "Authorization: Bearer «abc.def-123»",
        "Cookie: «sid=abc; theme=dark»",
        "postgres://app:«p@ss/w0rd»@db.example.com:5432/shop",
        "redis://:«swordfish»@cache:6379",
        "https://example.com/f.pdf?X-Amz-Expires=60&X-Amz-Signature=«9f86d081884c7d65»&v=2",
        "DB_PASSWORD=«swordfish»\nDB_PORT=5432",
        "export API_KEY='«two words»'",
        'password: str = "«swordfish»"',
        'connect(password="«a, b»", port=1)',
        "Server=db;Pwd=«sword!fish»;Database=shop",
        "mysql -u root -p«swordfish» shop",
        "login --password «swordfish» --verbose",
        "my password is «hunter2!»",
        "password=«Pa(ss)word1»\npassword=«abc(123»",
        "password: «correct horse battery»\nport: 1",
        "TOKEN=«supersecrettoken»",
        "get(url, auth=('admin', '«swordfish»'))",
        "**Password:** «swordfish»",
        "- name: DB_PASSWORD\n  value: «swordfish»",
        "secret: |\n  «one\n  two»\nnext: 1",
        "[('x-api-key', '«swordfish»')]",
        "INSERT INTO users (id, seen, password) VALUES (1, NOW(), '«sword, fish»'), (2, 0, '«a»')",
        "id,password,plan\n1,«swordfish»,pro\n2,«tuna»,free",
        "id;password;\r\n\r\n1;«swordfish»;\r\n  \r\n2;«tuna»;\r\n",
        'note,password\n"two\nlines",«swordfish»',
        "| id | Password |\n|---|---|\n| 1 | «swordfish» |",
        "\x1b[1mpassword\x1b[0m=«swordfish»",
    ],
}

HARMLESS = [
    "https://api.example.com/v2/orders/8841?limit=50&sort=created_at#top",
    "2024-05-15T10:00:00.123Z 2024-05-15 10:00:00 +0200 15/05/2024 1715767200 1715767200123",
    "550e8400-e29b-41d4-a716-446655440000 9fceb02d0ae598e95dc970b74767f19372d61af8",
    "call_Ab3dEf6hIj9kLm2nOp5qRs8t toolu_01A09q90qw90lq917835lq9 "
    "chatcmpl-9Xy7Zq2Lm4Np6Rs8Tu0Vw1Xy3Za5B",
    'Traceback (most recent call last):\n  File "/srv/app/db/models.py", line 412, in '
    "save\nKeyError: 7",
    "password = request.form['password']\nuser = authenticate(username=username, "
    "password=password)",
    'token = tokens[0]\nsecret = os.environ["SECRET"]\nanswer = input("Password: ")\nprint("done")',
    "api_key: ${API_KEY}\npassword: null\nmax_tokens: 4096\nnext_page_token: abc123\nkey: PROJ-12",
    "The password is wrong. Reset your password to continue.",
    "Listening on 127.0.0.1:8000 and 0.0.0.0; version 1.2.3.4; x[1::2]; std::vector",
    "npm i react@18.2.0; git clone git@example.com:a/b.git; icon@2x.png",
    "Total $1,234,567.89 for order 12345678, 0.4111111111111111 of 1990-2000.",
    "[[ 100 200 3000]\n [ 400 500 6000]]",
    "-rw-r--r-- 1 root root 4096 May 15 10:00 README.md",
    "We flew from San Diego to Paris on Monday, May 5. Mark the task as done.",
    "The rent is due from May to August, or on May 5.",
    "INSERT INTO users (password, ssn, plan) VALUES (?, %s, 'pro'), ($1, :ssn, NULL)",
    "required = ['password', 'plan']",
    "Use Python, Django and Kubernetes. Will it scale? It took 3 hours to drive there.",
    '{"name": "get_weather", "from": "JFK", "city": "New York", "price": 523, "status": "Open"}',
    "AbstractSingletonProxyFactoryBean2Test src/Main/Java/Com/Example/HttpClient2/Util",
]


def cases():
    return [(kind, marked) for kind, examples in PRIVATE.items() for marked in examples]


def unnumbered(text):
    return re.sub(r"(<[A-Z_]+?)_\d+(?:_[A-Z]+)?>", r"\1>", text)


def split(kind, marked):
    return re.sub("[«»]", "", marked), re.sub("«[^»]*»", f"<{kind}>", marked)


@pytest.mark.parametrize(("kind", "marked"), cases())
def test_the_private_part_goes_and_nothing_else(kind, marked):
    text, expected = split(kind, marked)
    assert unnumbered(scrub(text)) == expected


@pytest.mark.parametrize(("kind", "marked"), cases())
def test_the_same_goes_from_serialised_json(kind, marked):
    text, expected = split(kind, marked)
    result = json.loads(scrub(json.dumps({"output": text})))
    assert unnumbered(result["output"]) == expected


@pytest.mark.parametrize("text", HARMLESS)
def test_what_debugging_needs_is_kept(text):
    assert scrub(text) == text
    assert scrub(json.dumps([text])) == json.dumps([text])

"""Structure marks values, and code stays whole. «Marked» parts must go, and nothing else."""

import ast
import hashlib
import json
import random
import re
import string
import uuid

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich import box
from rich.console import Console
from rich.table import Table

from agentguard.privacy.matching import PatternSet
from agentguard.privacy.scrubber import Placeholders
from benchmarks import scrubbing as benchmark
from tests.support.scrubbing import scrub, scrubber

TITLES = ["ref", "Last name", "dob", "password", "joined"]
ROWS = [
    ["70412", "Green", "1971-02-09", "haddock", "2024-03-01"],
    ["70413", "van der Post", "1988-12-24", "smoked-eel", "2023-07-15"],
    ["70414", "Day", "", "pilchards", "2022-01-30"],
]
FRAME = pd.DataFrame(ROWS, columns=TITLES)


def drawn(style):
    table, console = Table(*TITLES, box=style), Console(width=120, force_terminal=True)
    for row in ROWS:
        table.add_row(*row)
    with console.capture() as capture:
        console.print(table)
    return capture.get()


TABLES = {
    "frame": FRAME.to_string(),
    "frame without an index": FRAME.rename(columns={"Last name": "last_name"}).to_string(
        index=False
    ),
    "csv": FRAME.to_csv(),
    "tsv": FRAME.to_csv(sep="\t", index=False),
    "counted rows": FRAME.set_axis([1, 2, 3]).to_csv(sep="|"),
    "html": FRAME.to_html(),
    "columns": FRAME.to_json(),
    "rows": json.dumps({"columns": TITLES, "data": ROWS}),
    "one row": "\n\n".join(row.to_string() for _, row in FRAME.iterrows()),
    **{name: drawn(getattr(box, name)) for name in ("HEAVY_HEAD", "ASCII", "SIMPLE", "MARKDOWN")},
}

MARKED = [
    "-[ RECORD 1 ]----\npassword | «haddock»\nrole     | admin\nsurname  | «Green»",
    "Key         Value\n---         -----\ndb_pass     «haddock»\nregion      north",
    "<tr><th>Born</th><td><i>«1971-02-09»</i></td></tr><tr><th>Seen</th><td>2024-03-01</td></tr>",
    "<p><b>Passport:</b> <span>«C01X00T47»</span></p>",
    "Ship to,Item\n«9 Mill Lane»,Victoria Sponge Tin",
    "podman login quay.example -u ci -p «haddock» && podman run -p 80:80 web",
    "valkey-cli \\\n  -a «haddock» \\\n  ping",
    "sshpass -p '«smoked eel»' ssh -p 22 host",
    "sh -c 'mariadb -uroot -p«haddock» shop'",
    "mysql -u root -p shop",
    "jarsigner -keypass «haddock» app.jar release",
    "npm config set registry_token «tuna4cod»",
    "rabbitmqctl add_user worker «haddock»",
    "printf '«haddock»' | sudo -S reboot",
    'run(["redis-cli", "-a", "«haddock»", "ping"])',
    "args:\n  - --db-password\n  - «haddock»\n  - --verbose",
    "psql -U app -p 5432 shop; tar -cf a.tar -P src; useradd -u 1000 -m app",
    "- value: «haddock»\n  name: DB_PASSWORD\n- name: MODE\n  value: fast",
    '<input value="«haddock»" type="password"><input name="q" value="boots">',
    '<input type="password"><input name="q" value="boots">',
    "page.get_by_placeholder('Your surname').fill('«Green»')\npage.fill('#city', 'Leeds')",
    "password_box.send_keys('«haddock»')",
    '- textbox "PIN" [active] [ref=e4]: "«4821»"\n- textbox "Notes" [ref=e5]: none yet',
    "Typed '«haddock»' into the password field and pressed Enter",
    "What is your date of birth?\nuser: the «ninth of February nineteen seventy one»",
    "Which number can we ring?\nIt's «oh two oh, seven nine four six, double oh one eight».",
    "the PIN is «four eight two one», and I have two or three cards",
    "one two three four five six seven, testing",
    "連絡先は«kk@example.com»、カードは«4111111111111111»です",
    "请联系«Priya Raman»确认，密码password=«haddock»即可",
    "id,pin\n1,«4821»\n\nplan,seats,dob\npro,1200,«1971-02-09»\nssn,dob,ref\n«078051120»,,1971",
    "| dob | n |\n|---|---|\n| «1971-02-09» | 1 |\n\n| seen | n |\n|---|---|\n| 2024-03-01 | 2 |",
    "role,kind,password\nowner,customer,«haddock»\nguest,member,«pilchards»",
    "COPY staff (id, born, pin) FROM stdin;\n7\t«1971-02-09»\t«4821»\n",
    "| Setting | Meaning |\n|---|---|\n| password | Used when it signs in |\n| port | 5432 |",
    "Column | Type | Null\n-------+------+-----\npin    | text | no\nline2  | text | yes",
    "Member(born=datetime.date(«1971, 2, 9»), seen=datetime.date(2024, 3, 1))",
    '1) "passcode"\n2) "«haddock»"\n3) "plan"\n4) "pro"',
    "agent: And your PIN?\nuser: «4821»",
    "scan_«okafor_priya»_2024.pdf, assignee: «jkowalski»",
    "\x1b[2K\x1b[38:5:9mapi_key\x1b(B\x1b[m: «haddock»",
]
NUMBERINGS = ["{:6}\t", "{}:", "{:4}→", "{:3} | ", "conf/app.txt:{}:"]


def split(marked):
    return re.sub("[«»]", "", marked), re.sub("«[^»]*»", "<>", marked)


def anonymous(text):
    return re.sub(r"<[A-Z_]+_\d+(?:_[A-Z]+)?>", "<>", text)


def numbered(text, style):
    return "\n".join(style.format(n) + line for n, line in enumerate(text.split("\n"), 8))


@pytest.mark.parametrize("write", [str, lambda table: json.dumps({"rows": 3, "output": table})])
@pytest.mark.parametrize("style", TABLES)
def test_a_title_marks_its_column_however_the_table_is_drawn(style, write):
    result = scrub(write(TABLES[style]))
    assert re.findall("Green|van|Post|Day|1971|1988|haddock|smoked|eel|pilchards", result) == []
    assert [cell for row in ROWS for cell in (row[0], row[4]) if cell not in result] == []


@pytest.mark.parametrize("marked", MARKED)
def test_a_fields_name_marks_its_value_wherever_the_two_stand(marked):
    text, expected = split(marked)
    assert anonymous(scrub(text)) == expected
    assert anonymous(json.loads(scrub(json.dumps([text])))[0]) == expected


@pytest.mark.parametrize("write", [lambda value: value, json.dumps, repr])
@pytest.mark.parametrize(
    "shape",
    [
        lambda value: {"text": value, "locator": "form > input[name=passcode]", "delay": 5},
        lambda value: [{"label": "Password (required)", "value": value}, {"id": "q", "value": "a"}],
        lambda value: {"args": ["sqlcmd", "-S", "db", "-P", value, "-Q", "SELECT 1"]},
    ],
)
def test_a_value_is_read_alike_parsed_and_serialised(shape, write):
    assert scrub(write(shape("haddock"))) == write(shape("<SECRET_1>"))


@pytest.mark.parametrize("style", NUMBERINGS)
@pytest.mark.parametrize(
    "text",
    [
        TABLES["frame"],
        TABLES["tsv"],
        "pin: |\n  4821\nok: 1",
        "See you.\n\nThanks,\nRose",
        MARKED[17],
    ],
)
def test_line_numbers_make_no_difference(text, style):
    assert scrub(text) != text
    assert scrub(numbered(text, style)) == numbered(scrub(text), style)


def test_a_path_beside_a_line_number_is_still_scrubbed():
    assert "jdoe" not in scrub(numbered("one\ntwo", "/home/jdoe/a.txt:{}:"))


@pytest.mark.parametrize(
    ("prefix", "alphabet", "length"),
    [
        ("rubygems_", "0123456789abcdef", 48),  # Only the vendors' rule set knows it.
        ("zq7_", "0123456789abcdef", 40),
        ("acme-key-", string.ascii_lowercase + string.digits, 28),
        ("ACME-", string.ascii_uppercase + string.digits, 30),
    ],
)
def test_a_vendors_token_goes_with_nothing_to_mark_it(prefix, alphabet, length):
    token = prefix + "".join(random.Random(1).choices(alphabet, k=length))
    assert scrub(f"Try ({token}), or {token}.") == "Try (<SECRET_1>), or <SECRET_1>."


def test_no_uuid_or_hash_is_damaged():
    draw, run = random.Random(0), Placeholders()
    scrub("Ada Abe and Dee Fabbe", run)
    ids = [str(uuid.UUID(int=draw.getrandbits(128), version=4)) for _ in range(3000)]
    for name in ("md5", "sha1", "sha256"):
        ids += [hashlib.new(name, draw.randbytes(8)).hexdigest() for _ in range(500)]
    ids += ["41111111-1111-1111-a111-415555013200", *map(str.upper, ids[::10])]
    frames = ["call {}", '"account_number": "{}"', "card {},", "build_{}.log", "resp_{}"]
    text = "\n".join(draw.choice(frames).format(each) for each in ids)
    assert scrub(text, run) == text


def test_identifiers_stay_and_scrubbed_code_parses():
    source, expected = split(
        "# By «Ann Marshall», who asked «Tim Okafor».\n"
        "from tim import Marshall\n"
        "def load(ann, passwd):\n"
        "    for tim in ann:\n"
        "        password = passwd\n"
        "        connect(\n"
        "            ann,\n"
        "            secret=phrase,\n"
        "            password='«haddock»',\n"
        "        )\n"
    )
    result = scrub(source + "    return dict(phone=4155550132)\n")
    assert anonymous(result) == expected + "    return dict(phone='<>')\n"
    ast.parse(result)


def test_settings_and_output_beside_code_are_still_scrubbed():
    text, expected = split(
        "def main():\n    self.run()\nDB_PASSWORD=«haddock»\npassword = «pilchards»\n"
        "User(first_name=«Anna», password=«tuna4cod»)\nThanks,\n«Priya»"
    )
    assert anonymous(scrub(text)) == expected


def test_the_standard_librarys_files_still_parse():
    for file in benchmark.library_files(25):
        ast.parse(scrub(file.read_text(encoding="utf-8")))


def test_a_product_keeps_its_name_but_no_person_hides_under_its_key():
    things = {"product": "Victoria Sponge Tin", "item": "Mug for Priya", "plan": "Anna Varga"}
    assert [anonymous(value) for value in scrub(things).values()] == [
        "Victoria Sponge Tin",
        "Mug for <>",
        "<>",
    ]


def test_no_search_is_skipped_where_it_would_find_something(monkeypatch):
    texts = [split(marked)[0] for marked in MARKED] + [row["text"] for row in benchmark.emails()]
    find = scrubber()._analyzer.find
    found = [find(text, None) for text in [*texts, *TABLES.values()]]
    monkeypatch.setattr(PatternSet, "matching", lambda self, text: range(len(self.sources)))
    assert [find(text, None) for text in [*texts, *TABLES.values()]] == found


def test_the_model_is_not_asked_about_ordinary_capitals_or_names_under_a_key(monkeypatch):
    asked = []
    model = scrubber()._analyzer.names._model
    monkeypatch.setattr(model, "entities", lambda passages: asked.extend(passages) or [])
    text = "The Annual Report by Priya Raman covers the Sales Office. Growth was slow."
    assert anonymous(str(scrub({"surname": "Zorblatt", "text": text}))) == str(
        {"surname": "<>", "text": text.replace("Priya Raman", "<>")}
    )
    assert asked == []


PIECES = st.sampled_from(
    [
        *"|,;\t\n\"'[](){}:=-│1",
        *("  ", "---", "password", "dob", "name", "value", "<tr>", "<td>", "</th>", "VALUES"),
        *(" -p ", "mysql ", "--password ", "\n2:", "\n3:", "def f(", ".fill(", "电"),
    ]
)


@settings(max_examples=300, derandomize=True)
@given(st.lists(PIECES, max_size=40).map("".join))
def test_any_broken_table_or_command_is_handled_and_what_follows_is_scrubbed(noise):
    assert "kk@example.com" not in scrub(noise + "\nkk@example.com")

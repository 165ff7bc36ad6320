"""Less usual layouts, and other scripts. «Marked» parts must go, and nothing else."""

import re

import pytest

from tests.support.scrubbing import scrub

MARKED = [
    "||Ticket||Password||State||\n|OPS-1|«haddock»|Open|",
    "Ward & \\textbf{Born} & Bed \\\\ \\hline\nEast & «1971-02-09» & 14 \\\\\n",
    '{| class="wikitable"\n! Team !! Born !! Seen\n|-\n| Ops || «9 May 1971» || 2024-03-01\n|}',
    "┌─ref─┬─password─┬─role──┐\n│ 704 │ «haddock»  │ admin │\n└─────┴──────────┴───────┘",
    "PID|1||«70412^^^A^MR»||«GREEN^DAY»||«19710209»|F\rOBX|1|NM|2345-7||5.4",
    "machine files.example login ci password «table»",
    "port 6379\nmasterauth yes\nrequirepass «haddock»\n",
    "password reset\nsecret sharing\npassword text,",
    "smtp:\n  user: ci\n  pass: «haddock»",
    "tests:\n  pass: everything\n  fail: nothing",
    "pg.example:5432:shop:app:«haddock»",
    "data:\n  dsn: «aGFkZG9jaw==»\nkind: Secret\nmetadata:\n  name: shop",
    '{"kind": "Secret", "data": {"dsn": "«aGFkZG9jaw==»"}, "type": "Opaque"}',
    "kind: ConfigMap\ndata:\n  mode: fast",
    "lftp -u ci,«haddock» files.example",
    "xfreerdp /u:ci /p:«haddock» /v:desk",
    "net use Z: \\\\files\\share /user:ci «haddock»",
    "7z x -p«haddock» all.7z",
    "sqlplus ci/«haddock» @report.sql",
    "CREATE USER ci IDENTIFIED BY «haddock»;",
    "WHERE surname IN ('«Green»', '«Day»') AND team IN ('Ops')",
    "ci:«haddock»@tcp(db:3306)/shop",
    'source.setPassword("«haddock»"); source.setSchema("shop");',
    "const secret: string = '«haddock»';",
    "connect(process.env.DB_PASSWORD ?? '«haddock»')",
    '#define MQTT_PASSWORD "«haddock»"',
    'Content-Disposition: form-data; name="password"\r\n\r\n«haddock»\r\n--x',
    "def main():\n    login(password=«haddock»)",
    "def main(typed):\n    login(password=typed)",
    "def listen(address, authkey=None):\n    def send(size=None):\n        pass",
    "def check(header):\n    authorization = base64.decodebytes(header).strip()",
    "请转告«王小明»，他的电话是«13900001111»。",
    "我叫«高远»，请问«周»经理在吗？",
    "这张文件放在行李里，高级会员可以查看。",
    "«佐藤»さんに拡張子を確認してください。",
    "«박도윤» 님, 지정자를 확인하세요.",
    "姓名：«高峰»，密码：«haddock»",
    "contraseña: «haddock»",
    '{"company": "Harper Lane Ltd", "city": "Tjæreborg"}',
    "She flew to Tjæreborg for Galorath Incorporated.",
    "The request is originally from «Priya».",
    "class JacksonReader extends Base {",
]


@pytest.mark.parametrize("marked", MARKED)
def test_only_the_marked_parts_go(marked):
    scrubbed = scrub(re.sub("[«»]", "", marked))
    assert re.sub(r"<[A-Z_]+_\d+>", "«»", scrubbed) == re.sub("«.*?»", "«»", marked)


def test_an_object_is_read_as_its_text_is():
    secret = {"kind": "Secret", "data": {"dsn": "aGFkZG9jaw=="}}
    assert scrub(secret) == {"kind": "Secret", "data": {"dsn": "<SECRET_1>"}}
    assert scrub({"user": "ci", "pass": "haddock"}) == {"user": "ci", "pass": "<SECRET_1>"}
    assert scrub({"pass": "haddock"}) == {"pass": "haddock"}


def test_text_is_refused_if_the_vendors_rules_cannot_be_loaded(monkeypatch):
    scrub("Load the model.")

    def broken():
        raise RuntimeError("no rules")

    monkeypatch.setattr("agentguard.privacy.recognizers.secrets._scanner", broken)
    with pytest.raises(RuntimeError, match="no rules"):
        scrub("use vendor_4k9Zq2Lm7Xw1Rt5Bn8 here")

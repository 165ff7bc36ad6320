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
    # Near a word about logging in, a password's build gives it away.
    "enable secret 0 «Had0ck!net»",
    'link = new mysqli("localhost", "shop", "«haddockchips7»");',
    'expect("Password:")\nsendline("«Haddock-pie-7»")',
    "I typed «q7ZkT2mWx9Lb» and it says wrong password",
    "try «Haddock417!» instead",
    "Password rotation on postgres14 and Windows2019 is in SEC-4410.",
    'user.set_password(form["password1"])',
    '{"auth": true, "request": "q7ZkT2mWx9Lb"}',
    # A field's name, however the language writes it.
    '["password"]=>\n  string(7) "«haddock»"',
    'let api_key: &str = "«haddock»";',
    "define( 'DB_PASSWORD', '«haddock»' );",
    'user.set_password("«haddock»"); vault.get_secret("shop")',
    "storePassword '«haddock»'",
    '<property name="db.password">«haddock»</property><label id="password">Choose one</label>',
    "DETAIL: Key (passport)=(«X1203344») already exists.",
    "ALTER LOGIN ci WITH PASSWORD = N'«7 haddock»';",
    "dob_iso=«1971-02-09» ssn_last4=«4410» ph_num=«4155550132»",
    "My PIN is «4410».",
    "--set db.password=«haddock»,db.size=8Gi",
    "PWD=/srv/shop",
    "useradd -m -p «haddock» ci",
    "beeline -u jdbc:hive2://hive:10000",
    # Rows that come after the statement that names their columns.
    "select pw, seen from staff\n[('«haddock»', '2024-03-01')]",
    "INSERT INTO staff (dob, team) VALUES (?, ?)]\n[parameters: ('«1971-02-09»', 'ops')]",
    '{"columns":["dob","seen"],"index":[0],"data":[["«1971-02-09»","2024-03-01"]]}',
    # Names within logins and file names, and things that are named like people.
    "session opened for «tkowalski» and «r.nakamura»",
    "cv/«zanele-khumalo».pdf cv/«tomasz-wisniewski».pdf",
    "«Folake_Thorsgaard»_cv.pdf «okonjo-tendai».txt «SiobhanMcAllister».doc «daiki.muller»",
    "sklearn.datasets pytest-asyncio sans-serif lookup_kwarg",
    '{"full_name": "«keiko tolliver»", "name": "desk lamp"}',
    "hi this is «tendai bellandi», my order is late",
    "['Ms. «Field»']",
    "«Alex Rivera-Software» Engineering",
    "The Jasper Hiking Boots ship to North Dakota, and are made in Georgia.",
    "We run Cassandra 4.1 with the Adam optimizer on Apache Flink.",
    "at Newtonsoft.Json.JsonConvert.DeserializeObject(String value)",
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
    "Is the Vega Office Stool in stock?",
    "[09:15] «Soren Delacroix»: on my way",
    '{"user_id": "«bao_featherstone»_12", "owner": "«rtakemura»", "name": "portname"}',
    "see «dinapetrova» about refetching",
    # Any mark may part a table's cells.
    "ref^dob^seen\n7^«1971-02-09»^2024-03-01",
    "host:port:password\nfiles:21:«haddock»",
    "│ (index) │ pin │\n│ 0 │ '«441072»' │",
    "ticket,state,cell\n611235,open,«4155550132»",
    "the spare key is «7Hk2PxW9», and the cache key is page2b",
    # The other cells of its column, or of its row, say what a cell is.
    "rep|dob|area\n«FARKAS, MARIA»||N\n«VIDOV, LUKA»||S",
    "product|stock\nCedar Garden Bench|4\nCeramic Tea Pot|2\nStanley Flask|9",
    "(7, '«Anna Varga»', '«1971-02-09»', '«4155550132»', '«K7223380»', '2024-03-01')",
    "(7, 'desk lamp', '1971-02-09', '4155550132')\n(8, '«Anna Varga»')",
    "name,hired,order\n«Anna Varga»,1999-02-09,4155550132",
    "{acctNo: «9014734864», bic: DEUTDEFF, secret_word: «haddockchips7» }",
    # A prefix and a random body make a token, unless they make an id or hold a hash.
    "use «zq-7Hk2PxW9mQ4vLt8RbN3c» or «zq_live_7Hk2PxW9mQ4vLt»",
    "401 for «zq_7Hk2PxW9mQ4vLt8RbN3c» in req_4Tb8NwQ2xZk7Lm3VcR9p",
    "made zq_7Hk2PxW9mQ4vLt8RbN3c with on-clickHandlerForButton2",
    "401 for zorp-3f2b8c1e-7a4d-4e9b-b6c5-0d1a2e3f4b5c at zorp-" + "9fce41b07a" * 4,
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

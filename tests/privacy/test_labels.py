import random
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentguard.privacy.keys import store_key
from agentguard.privacy.labels import Pseudonyms, Unchosen, choose, pseudonyms_for
from agentguard.privacy.shapes import is_sensitive
from agentguard.store.filters import RunFilter
from tests.support.records import Script

SENSITIVE = """
jo@example.com
jo@intranet
ticket for jo%40example.com
+44 20 7946 0958
(415) 555-0132
4155550132
555-0132
415-555-0132x44
78 651 450
F162823540116
4111 1111 1111 1111
order-4111111111111111
078-05-1120
GB82WEST12345698765432
QQ 12 34 56 C
203.0.113.7
203.0.113.7:8080
2001:db8::1
::1
00:1b:44:11:3a:b7
51.5074,-0.1278
12/31/1984
221 Baker Street
sk-test-00000000madeup00000000
AKIAMADEUP0000000000
eyJhbGciOiJub25lIn0.e30.
password=hunter2
postgres://app:hunter2@db/orders
Jane Doe
jane doe
jane.doe
refund_for_maria
JaneDoe
Oluwaseun Adeyemi
Björk Guðmundsdóttir
Ludwig van Beethoven
Adeyemi, Oluwaseun
Refund Oluwaseun Adeyemi
Dr. Okafor
田中太郎
Иван Петров
/home/okafor/notes
where is my order
cancel order 12 and send money back
Cancel it.
SELECT * FROM users
select name from users
update users set a=1
""".strip().splitlines()

ORDINARY = """
acme
Acme Corp
Acme, Inc.
refund
fetch_url
load orders
select plan
Research Agent
Senior Data Analyst
Billing & Refunds
LangGraph
RunnableSequence
RetrieverQueryEngine.query
ChatPromptTemplate
RunnableParallel<context,question>
(unknown tool)
transfer_to_billing_agent
mcp__github__create_issue
skill_search_by_keyword2
hf_hub_download_model_v2
get_user_email
TimeoutError
GET /orders/{id}
orders.v2
gpt-4o-2024-08-06
gpt-4-0125-preview
claude-3-5-sonnet-20241022
claude-3-5-sonnet-v2@20241022
us.anthropic.claude-3-5-sonnet-20241022-v2:0
arn:aws:bedrock:us-east-1:123456789012:inference-profile/abc
meta-llama/Meta-Llama-3.1-405B-Instruct-FP8
Qwen/Qwen3-235B-A22B-Instruct-2507
@cf/meta/llama-3-8b-instruct
ft:gpt-4o-mini-2024-07-18:acme::9xYzAbCd
ft:gpt-4o-mini-2024-07-18:acme::AbCd1234
text-embedding-ada-002
llama3.2:3b
cus_NffrFeUfNV2Hib
u_1842
12345678
order-1234567890
2027-01-31
2027-01-31T09:30:00Z
v1.2.3
us-east-1
café
""".strip().splitlines()


@pytest.mark.parametrize(
    "text",
    [*SENSITIVE, "a\x1b[2Jb", "two\nlines", "\ud800", "x" * 10**6],
    ids=lambda text: ascii(text[:30]),
)
def test_personal_data_and_free_text_are_caught(text):
    assert is_sensitive(text)
    assert is_sensitive(text, "ref")


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_names_stay_readable(text):
    assert not is_sensitive(text)
    assert not is_sensitive(text, "ref")


@pytest.mark.parametrize(
    ("key", "value", "caught"),
    [
        ("email", "jdoe", True),
        ("billingAddress", "x", True),
        ("X-API-Key", "abc", True),
        ("first_name", "Zed", True),
        ("user", "jdoe", True),
        ("dob", "1984-12-31", True),
        ("question", "refund status", True),
        ("customer", "oluwaseun adeyemi", True),
        ("customer", "acme industries", False),
        ("customer", "Acme", False),
        ("customer_name", "Okafor", True),
        ("customername", "Okafor", True),
        ("assignee_name", "Okafor", True),
        ("maiden_name", "Okafor", True),
        ("passenger", "Okafor", True),
        ("passenger", "p_1842", False),
        ("hostname", "web", False),
        ("user", "u_1842", False),
        ("user_id", "abc", False),
        ("user_id", "1234567890", False),
        ("user_id", "jo@example.com", True),
        ("order_id", "4111111111111111", True),
        ("model_name", "gpt-4o", False),
        ("email_template", "welcome", False),
        ("prompt", "v3", False),
        ("vaultPassphrase", "abc", True),
        ("smtp-pass", "abc", True),
        ("ENCRYPTION_KEY", "abc", True),
        ("auth", "abc", True),
        ("recovery_code", "abc", True),
        ("born", "1984-12-31", True),
        ("key_account", "acme", False),
    ],
)
def test_a_key_can_tell_what_its_value_is(key, value, caught):
    assert is_sensitive(value, key) == caught


@pytest.mark.parametrize(
    "word",
    """phone telephone tel mobile msisdn fax street postcode zip zipcode ssn nino passport iban cvv
    pan otp mrn accountnumber routingnumber dob birthday birthdate username surname firstname
    lastname nickname login password passwd pwd secret apikey accesskey privatekey credential
    credentials authorization cookie email token card""".split(),  # noqa: SIM905
)
def test_a_telling_word_may_stand_anywhere_in_a_key(word):
    assert all(is_sensitive("x", key) for key in (word, f"old_{word}", f"my_{word}_hint"))


@pytest.mark.parametrize(
    ("key", "value", "readable"),
    [
        ("customer", "acme", True),
        ("Tenant-ID", "t_17", True),
        ("promptVersion", "v3", True),
        ("thread_id", "7", True),
        ("thread_id", "+14155550132", False),
        ("thread_id", "14155550132", False),
        ("conversation_id", "whatsapp:447700900123", False),
        ("thread_id", "12345678-7a4d-4e9b-b6c5-014155550132", True),
        ("task_id", "t-41", True),
        ("task", "cancel ivf appointment", False),
        ("job", "nurse", False),
        ("customer", "jo@example.com", False),
        ("treatment_plan", "chemo", False),
        ("密码plan", "gold", False),
        ("session_id", "abc123", False),
        ("user_id", "00000023T", False),
        ("locker", "4821", False),
        ("locker", "", True),
    ],
)
def test_an_unchosen_value_is_readable_only_under_a_safe_key(key, value, readable):
    (shown,) = Pseudonyms(b"k" * 32).labels({key: Unchosen(value)}).values()
    assert (shown == value) == readable
    assert type(shown) is str


def test_one_runs_choice_of_a_key_does_not_show_anothers_value():
    names, chosen = Pseudonyms(b"k" * 32), {"desk": Unchosen("b7"), "pet": Unchosen("rex")}
    choose(chosen, ["desk", "absent"])
    assert names.labels(chosen) == {"desk": "b7", "pet": names.value("email", "rex")}
    assert names.labels({"desk": Unchosen("b7")}) == {"desk": names.value("email", "b7")}


def test_random_ids_stay_readable():
    rng = random.Random(1)
    for _ in range(3000):
        ulid = "01" + "".join(rng.choices("0123456789ABCDEFGHJKMNPQRSTVWXYZ", k=24))
        made = uuid.UUID(int=rng.getrandbits(128))
        for text in (ulid, str(made), made.hex, f"thread-{made}", rng.randbytes(20).hex()):
            assert not is_sensitive(text, "session"), text


@given(st.text(st.characters()), st.text(st.characters()))
def test_any_label_becomes_printable_and_stays_as_it_became(key, value):
    names = Pseudonyms(b"k" * 32)
    ((shown_key, shown),) = names.labels({key: value}).items()
    assert (shown_key + shown).isprintable()
    assert names.value(key, shown) == shown


def test_a_pseudonym_is_stable_in_one_home_and_differs_in_another(tmp_path):
    first = pseudonyms_for(tmp_path / "a").name("jo@example.com")
    assert first == Pseudonyms(store_key(tmp_path / "a")).name("Jo@Example.com ")
    assert first != pseudonyms_for(tmp_path / "b").name("jo@example.com")


def test_racing_makers_agree_on_the_key(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        for home in (tmp_path / str(number) for number in range(30)):
            assert len(set(pool.map(store_key, [home] * 8))) == 1


def test_no_planted_value_reaches_a_file_and_filters_still_find_it(home, recorder, stored):
    planted = "planted@example.com"
    script = Script(recorder, planted, labels={"customer": planted, planted: "x"})
    agent = script.open("agent", planted)
    script.step(planted, parent=agent, name=planted, carried={planted: 1}, provider=planted)
    script.tool("t", outcome="error", error_type=planted)
    run = script.trip(tool=planted)
    Script(recorder, labels={"customer": "other@example.com"}).end()
    store = stored()

    assert not any(b"planted" in file.read_bytes() for file in home.iterdir())
    shown = store.run(run.id).labels["customer"]
    for labels in (
        {"customer": planted},
        {"customer": planted.upper()},
        {"customer": shown},
        {planted: "x"},
    ):
        assert store.run_ids(RunFilter.of(labels=labels)) == [run.id]
    assert store.run_ids(RunFilter.of(name=planted)) == [run.id]

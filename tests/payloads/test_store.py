import random
import subprocess
import sys
import time

import pytest

from agentguard.db.location import Server
from agentguard.engine.messages import Attachment, Message, PromptChange, ToolCall
from agentguard.payloads.retention import _timers, keep_erasing
from agentguard.payloads.status import worker_status
from agentguard.payloads.texts import Entry, Texts
from tests.support.texts import entry
from tests.support.worker import eventually

ON_EACH_DATABASE = True
TOOLS = [{"type": "function", "function": {"name": "find", "parameters": {}}}]


@pytest.fixture
def texts(location):
    return Texts(location)


@pytest.fixture
def skip_ahead(monkeypatch):
    def skip(seconds, now=time.time_ns):
        monkeypatch.setattr(time, "time_ns", lambda: now() + seconds * 10**9)

    return skip


def said(*words):
    return [Message("user", word) for word in words]


def prompt(span_id, base_id, kept, *words, tools=None, ttl=3600):
    return entry("R", span_id, "input", PromptChange(base_id, kept, said(*words), tools), ttl)


def words_of(conversation):
    return [message.text for message in conversation.messages]


def test_reading_creates_nothing(home):
    texts = Texts(home)
    assert texts.read("R").state == "none"
    assert texts.erase_expired() == 0
    assert worker_status(home).pid is None
    assert not home.exists()


def test_a_message_comes_back_whole_but_for_its_attachments(texts, holds):
    calls = [ToolCall("c1", "find", {"q": [1, None]}), ToolCall("c2", "made_up", "{", False)]
    picture = Attachment("image", "data:image/png;base64,PICTURE")
    texts.write([entry("R", 0, "output", Message("assistant", "Hi", calls, None, True, [picture]))])
    message = texts.read("R").value(0, "output")
    assert (message.role, message.text, message.failed) == ("assistant", "Hi", True)
    assert (message.calls, message.attachments) == (calls, [Attachment("image")])
    assert not holds("PICTURE")


def test_whole_conversations_are_rebuilt_from_what_each_prompt_added(texts):
    texts.write(
        [
            prompt(0, None, 0, "a", "b", tools=TOOLS),
            prompt(1, 0, 2, "c", "d"),
            prompt(2, 1, 1, "e"),
            prompt(3, 2, 2, "f", tools=[]),
        ]
    )
    text = texts.read("R")
    assert ["".join(words_of(text.conversation(n))) for n in range(4)] == [
        "ab",
        "abcd",
        "ae",
        "aef",
    ]
    assert [text.conversation(n).tools for n in (2, 3)] == [TOOLS, ()]
    assert text.complete
    assert text.notice is None
    assert list(texts.read("R", [1, 3]).spans) == [1, 3]


def test_a_long_run_loses_its_oldest_text_first(texts, holds, skip_ahead):
    texts.write([prompt(0, None, 0, "early", "again", ttl=10), prompt(1, 0, 2, "again", "late")])
    skip_ahead(11)
    text = texts.read("R")
    assert (words_of(text.conversation(1)), text.conversation(1).missing) == (["again", "late"], 2)
    assert not text.complete
    assert "earliest" in text.notice
    assert not holds("early")


def test_readers_can_tell_why_text_is_missing(texts, location, skip_ahead):
    later = time.time_ns() + 10**12
    texts.write(
        [
            entry("old", 0, "input", "x", ttl=10),
            entry("asked", 0, "input", "x"),
            Entry("bare", 0, "input", later, reason="no_model"),
            Entry("orphan", 0, "input", later),
            entry("some", 0, "input", "x"),
            Entry("some", 0, "output", later, reason="overload"),
        ]
    )
    texts.erase(["asked"])
    if isinstance(location, Server):  # There, only its age tells that an entry has no worker.
        assert texts.read("orphan").state == "pending"
        with texts._database.write() as db:
            db.send("UPDATE entries SET written = written - interval '11 minutes'")
    skip_ahead(11)
    states = [texts.read(run).state for run in ("old", "asked", "bare", "orphan", "some", "?")]
    assert states == ["expired", "erased", "withheld", "withheld", "stored", "none"]
    assert "agentguard setup" in texts.read("bare").notice
    assert texts.read("some").notice.startswith("Some text was withheld: it arrived faster")
    assert worker_status(location).withheld == {
        "no_model": 1,
        "overload": 1,
        "worker_died": 1,
    }


def test_expired_text_is_not_returned_even_where_it_cannot_be_erased(
    texts, monkeypatch, skip_ahead
):
    def read_only():
        raise PermissionError

    texts.write([entry("R", 0, "input", "x", ttl=10)])
    skip_ahead(11)
    monkeypatch.setattr(texts, "erase_expired", read_only)
    assert (texts.read("R").state, texts.read("R").spans) == ("expired", {})


@pytest.mark.parametrize("seed", range(3))
def test_erased_text_leaves_no_bytes_among_the_text_of_other_runs(texts, holds, seed):
    """With plain DELETE and `secure_delete`, SQLite fails this."""
    chance, kept = random.Random(seed), {}

    def add(runs, count):
        for run in chance.choices(runs, k=count):
            span = len(kept)
            kept[run, span] = f"MARK{run}x{span} " * chance.choice([2, 5, 30, 300, 3000])
            yield entry(run, span, "output", kept[run, span])

    runs = list("ABCDEFGHIJ")
    texts.write(add(runs, 600))
    while len(runs) > 1:
        gone = runs.pop()
        assert texts.erase([gone]) == 1 and texts.finish_erasing()
        assert not holds(f"MARK{gone}x")
        texts.write(add(runs, 30))
    survivor = texts.read("A")
    assert all(
        survivor.value(span, "output") == kept[run, span] for run, span in kept if run == "A"
    )


def test_space_is_used_again_and_given_back(home):
    texts = Texts(home)

    def fill(run):
        texts.write(entry(run, n, "output", f"{run}{n:04} " * 400) for n in range(300))
        return (home / "texts.db").stat().st_size

    texts.write([entry("stays", 0, "input", "x")])
    first = fill("A")
    texts.erase(["A"])
    assert fill("B") < first * 1.1
    texts.erase(["B", "stays"])
    assert (home / "texts.db").stat().st_size < first / 3


def test_replaced_text_is_read_in_its_place_and_the_old_leaves_no_bytes(texts, holds):
    texts.write([prompt(0, None, 0, "pin swordfish", "kept"), prompt(1, 0, 2, "pin swordfish")])
    texts.write([entry("other", 0, "input", "kept")])
    assert set(texts.contents("R")) == {b'"pin swordfish"', b'"kept"'}

    texts.replace("R", {b'"pin swordfish"': b'"pin <SECRET_1>"', b'"unknown"': b'"x"'})
    assert words_of(texts.read("R").conversation(1)) == ["pin <SECRET_1>", "kept", "pin <SECRET_1>"]
    assert not holds("swordfish")

    texts.replace("R", {b'"kept"': b'"pin <SECRET_1>"'})
    assert set(words_of(texts.read("R").conversation(1))) == {"pin <SECRET_1>"}
    assert texts.read("other").value(0, "input") == "kept"


def test_an_erased_run_takes_no_more_text(texts, holds):
    texts.erase(["R"])
    assert texts.write([entry("R", 0, "input", "latecomer")]) == {"R"}
    assert not holds("latecomer")


def test_a_timer_erases_with_no_reader_and_no_worker(texts, location, holds):
    texts.write([entry("R", 0, "input", "fleeting", ttl=1.5)])
    assert holds("fleeting")
    keep_erasing(location, 1)
    eventually(lambda: not holds("fleeting"))
    del _timers[location]


def test_a_writer_killed_at_any_moment_leaves_a_store_that_opens(home):
    texts = Texts(home)
    code = """
import itertools, pathlib, sys
from agentguard.payloads.texts import Entry, Texts
texts = Texts(pathlib.Path(sys.argv[1]))
for n in itertools.count():
    run = f"{sys.argv[2]}-{n}"
    texts.write(Entry(run, k, "input", 2**62, ["value", b'"%d"' % 7**(k * 90)]) for k in range(20))
    print(flush=True)
    texts.erase([run] * (n % 2))
"""
    chance = random.Random(0)
    for life in map(str, range(5)):
        with subprocess.Popen(
            [sys.executable, "-c", code, home, life], stdout=subprocess.PIPE
        ) as job:
            job.stdout.readline()
            time.sleep(chance.random() / 20)
            job.kill()
        assert texts.read(f"{life}-0").value(19, "input") == str(7 ** (19 * 90))
        assert {len(texts.read(f"{life}-{n}").spans) for n in range(50)} == {0, 20}

import time
from pathlib import Path

import pytest

from agentguard.payloads.texts import Texts
from tests.support.formats import restore, schema
from tests.support.texts import entry
from tests.support.worker import files_holding

STORED_AT = 1_728_000_000


@pytest.fixture
def old(home, monkeypatch):
    restore(Path(__file__).with_name("format_1.sql"), home / "texts.db")
    monkeypatch.setattr(time, "time_ns", lambda: STORED_AT * 10**9)
    return Texts(home)


def test_text_in_format_1_opens_whole(old):
    text = old.read("KEPT")
    question, asking, result = (prompt := text.conversation(2)).messages
    assert question.text == "Where is the order of <PERSON_1>?"
    assert (asking.calls[0].args, result.call_id, result.text) == ({"order": 7}, "c1", "Sent.")
    assert prompt.tools[0]["function"]["name"] == "find"
    assert text.value(0, "output").calls == asking.calls
    assert text.value(1, "output") == {"state": "sent"}
    assert text.withheld == {"overload": 1}


def test_its_erasures_and_expiries_still_hold(old, home, monkeypatch):
    assert old.write([entry("ERASED", 1, "input", "latecomer")]) == {"ERASED"}
    monkeypatch.setattr(time, "time_ns", lambda: (STORED_AT + 3600) * 10**9)
    assert old.read("KEPT").state == "expired"
    assert not files_holding(home, "Where is the order")


def test_migrating_it_gives_the_schema_of_a_new_store(old, home, tmp_path):
    for texts in (old, Texts(tmp_path / "new")):
        texts.write([entry("NEW", 0, "input", "fresh")])
    assert schema(home / "texts.db") == schema(tmp_path / "new" / "texts.db")

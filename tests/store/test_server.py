"""Recording on a server that is shared, and that fails."""

import pytest

from agentguard.db import postgres as driver
from agentguard.db.protocol import Unconfirmed
from agentguard.runtime import faults
from agentguard.runtime.errors import SettingsError, UserError
from agentguard.settings import load
from agentguard.store import stats
from agentguard.store.queries import Store
from agentguard.store.recorder import Recorder
from tests.support.postgres import PASSWORD, STORE_KEY
from tests.support.records import Script

pytestmark = pytest.mark.parametrize("location", ["postgres"], indirect=True)


@pytest.mark.parametrize("committed", [True, False])
def test_a_batch_whose_commit_got_no_answer_counts_once(recorder, stored, monkeypatch, committed):
    script = Script(recorder)
    stored()
    execute = driver.Transaction.execute

    def lose_the_answer(db, query, *parameters):
        if query != "COMMIT":
            return execute(db, query, *parameters)
        monkeypatch.setattr(driver.Transaction, "execute", execute)
        execute(db, "COMMIT" if committed else "ROLLBACK")
        script.step("search"), script.end()  # The run goes on meanwhile.
        raise Unconfirmed("no answer")

    with recorder._lock:
        monkeypatch.setattr(driver.Transaction, "execute", lose_the_answer)
        faults.counts["text_dropped"] += 3
        script.step("search"), script.reopen()

    store = stored()

    assert (store.run("last").outcome, store.run("last").input_tokens) == ("ok", 2000)
    assert stats.tools(store)[0].calls == 2
    assert {loss.kind: loss.count for loss in store.losses()}["text_dropped"] == 3


def test_a_value_that_cannot_be_stored_costs_no_other_run(recorder, stored, swallowed):
    with recorder._lock:
        Script(recorder, "good").end()
        Script(recorder, "bad", revenue=10**30).end()
    assert [run.name for run in stored().runs()] == ["good"]
    assert "BadValue" in swallowed.pop()


def test_another_key_can_neither_write_nor_read(recorder, stored, postgres, caplog):
    Script(recorder).end()
    stored()
    other = Recorder(elsewhere := load(store_key="another-key").location)
    Script(other).end()

    assert not other.flush(10)

    other._reset()
    assert "AGENTGUARD_STORE_KEY" in caplog.text
    with pytest.raises(UserError, match="AGENTGUARD_STORE_KEY"):
        Store(elsewhere).runs()
    assert stored().count() == 1
    assert not postgres.files_with(STORE_KEY, "another-key", elsewhere.key.hex())


def test_a_wrong_password_is_named_and_not_shown(location, caplog):
    wrong = Recorder(load(store=location.url.replace(PASSWORD, f"{PASSWORD}x")).location)
    Script(wrong).end()
    assert not wrong.flush(10)
    wrong._reset()
    assert "the password in AGENTGUARD_STORE" in caplog.text
    assert PASSWORD not in caplog.text


def test_the_settings_need_a_key_and_show_no_secret(location):
    with pytest.raises(SettingsError, match="AGENTGUARD_STORE_KEY"):
        Store(load(store_key=None).location)
    shown = f"{load()} {list(load().shown())} {location} {location!r}"
    assert PASSWORD not in shown and STORE_KEY not in shown

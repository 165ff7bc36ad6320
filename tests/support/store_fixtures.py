"""Fixtures for the store, on SQLite and on PostgreSQL."""

import pytest

from agentguard.runtime import faults
from agentguard.store import losses
from agentguard.store.queries import Store
from agentguard.store.recorder import recorder_for

pytest_plugins = ["tests.support.postgres"]


@pytest.fixture
def recorder(home):
    faults.counts.clear()
    losses._stored.clear()
    made = recorder_for(home)
    yield made
    made.flush(5)
    made._reset()  # A run that the test left open would keep its thread awake.


@pytest.fixture
def stored(home, recorder):
    """Flushes the recorder, and gives the store."""

    def read():
        assert recorder.flush(10)
        return Store(home)

    return read

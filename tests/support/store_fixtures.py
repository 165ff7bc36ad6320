"""Fixtures for the store, on SQLite and on PostgreSQL."""

from functools import partial

import pytest

from agentguard.db.location import Server
from agentguard.runtime import faults
from agentguard.settings import load
from agentguard.store import losses
from agentguard.store.queries import Store
from agentguard.store.recorder import recorder_for
from tests.support.worker import files_holding

pytest_plugins = ["tests.support.postgres"]


def pytest_generate_tests(metafunc):
    """In a module that sets `ON_EACH_DATABASE`, each test that uses a store runs on both."""
    if getattr(metafunc.module, "ON_EACH_DATABASE", False) and "location" in metafunc.fixturenames:
        metafunc.parametrize("location", ["sqlite", "postgres"], indirect=True)


@pytest.fixture
def location(request, home):
    if getattr(request, "param", "sqlite") == "sqlite":
        return home
    request.getfixturevalue("fleet")
    return load().location


@pytest.fixture
def holds(request, location):
    """Gives the store's files that have any of some words."""
    if isinstance(location, Server):
        return request.getfixturevalue("postgres").files_with
    return partial(files_holding, location)


@pytest.fixture
def recorder(location):
    faults.counts.clear()
    losses._stored.clear()
    made = recorder_for(location)
    yield made
    made.flush(5)
    made._reset()  # A run that the test left open would keep its thread awake.


@pytest.fixture
def stored(location, recorder):
    """Flushes the recorder, and gives the store."""

    def read():
        assert recorder.flush(10)
        return Store(location)

    return read

import os
import sys

import pytest
from hypothesis import settings

from agentguard.db import sqlite
from agentguard.runtime import faults
from agentguard.store import orders
from agentguard.tracking import sightings

pytest_plugins = ["tests.support.store_fixtures", "tests.support.text_fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A store of its own for each test. Text is off unless the test asks, to spare a worker."""
    for name in list(os.environ):
        if name.startswith(("AGENTGUARD", "LANGSMITH_", "LANGCHAIN_", "OTEL_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AGENTGUARD_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("AGENTGUARD_PAYLOADS", "false")
    monkeypatch.chdir(tmp_path)
    yield tmp_path / "home"
    if llamaindex := sys.modules.get("llama_index.core"):  # A handler there guards every run.
        vars(llamaindex.Settings).update(vars(type(llamaindex.Settings)()))
    sightings._seen.clear()
    orders.stop_polling()
    sqlite._close_all()  # Each home's files would stay open, past a user's limit on them.


@pytest.fixture(autouse=True)
def swallowed():
    """Fail any test in which an error of our own was swallowed. One that expects it clears it."""
    faults.bugs.clear()
    faults._warned.clear()
    yield faults.bugs
    assert not faults.bugs, faults.bugs[0]

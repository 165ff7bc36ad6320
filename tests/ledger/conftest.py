import pytest

from agentguard.ledger import client


@pytest.fixture(autouse=True)
def _no_backlog_outlives_its_server():
    yield
    for each in list(client._clients.values()):
        each._start_afresh()

import pytest

from agentguard_http import _exchange
from tests.support.server import ModelServer


@pytest.fixture
def server():
    _exchange._quirks.clear()
    with ModelServer(limit=500) as running:
        yield running

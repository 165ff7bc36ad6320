import pytest

from tests.integrations.langchain.rig import Rig
from tests.support.server import ModelServer


@pytest.fixture
def server():
    with ModelServer() as running:
        yield running


@pytest.fixture
def rig(server):
    return Rig(server, "openai")


@pytest.fixture(params=["openai", "anthropic"])
def either(server, request):
    return Rig(server, request.param)

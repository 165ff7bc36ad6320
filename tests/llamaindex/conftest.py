import pytest
from llama_index.core import Settings

from tests.llamaindex.rig import Rig
from tests.support.server import ModelServer


@pytest.fixture
def rig():
    with ModelServer() as server:
        yield Rig(server)
    vars(Settings).update(vars(type(Settings)()))

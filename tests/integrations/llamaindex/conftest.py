import warnings

import pytest

from agentguard.tracking.continuation import continuations
from tests.integrations.llamaindex.rig import Rig
from tests.support.server import ModelServer


@pytest.fixture(autouse=True)
def _quiet():
    """LlamaIndex's agents use deprecated parts of pydantic and of workflows at every run."""
    warnings.filterwarnings("ignore", category=DeprecationWarning, module="inspect|llama_index")


@pytest.fixture
def rig():
    continuations.reset()  # Or a call could continue the identical one of the test before.
    with ModelServer() as server:
        yield Rig(server)

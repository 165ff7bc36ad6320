import pytest

from agentguard.payloads.outbox import outbox_for
from tests.support.worker import dismiss_waiters, require_model, stop_worker


@pytest.fixture(scope="session", autouse=True)
def _no_waiter_outlives_the_suite(tmp_path_factory):
    yield
    dismiss_waiters(tmp_path_factory.getbasetemp())


@pytest.fixture(autouse=True)
def _no_waiter_outlives_its_test(tmp_path):
    yield
    dismiss_waiters(tmp_path)


@pytest.fixture(scope="session")
def _warm_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("warm") / "home"
    yield home
    stop_worker(home)


@pytest.fixture
def warm(_warm_home, monkeypatch):
    """A home that tests share, so that its worker loads the model once."""
    require_model()
    monkeypatch.setenv("AGENTGUARD_HOME", str(_warm_home))
    monkeypatch.delenv("AGENTGUARD_PAYLOADS")
    yield _warm_home
    outbox_for(_warm_home).flush(60)


@pytest.fixture
def cold(home, monkeypatch):
    """A home whose worker the test may start, starve or kill."""
    monkeypatch.delenv("AGENTGUARD_PAYLOADS")
    yield home
    stop_worker(home)

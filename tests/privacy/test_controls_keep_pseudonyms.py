"""The log of controls is kept for good, so it must not spell out what the runs hide."""

from contextlib import suppress

import pytest

from agentguard import CircuitBreakerException, Guard
from agentguard.adapter import as_label
from agentguard.control import Controller
from agentguard.settings import load
from agentguard.tracking.span import Span

VOUCHER = {"voucher": "haddock"}


@pytest.fixture(params=["sqlite", "postgres"])
def controller(request):
    if request.param == "postgres":
        request.getfixturevalue("fleet")
    yield Controller(load())
    Guard().flush()


def run_with_metadata():
    labels = {key: as_label(value) for key, value in VOUCHER.items()}
    span = Span(None, "agent", "agent", entry=True, labels=labels).open(Guard().policy)
    span.bind()
    span.close()


def test_a_pause_names_metadata_by_its_pseudonym(controller):
    run_with_metadata()
    controller.pause(VOUCHER)
    assert "haddock" not in repr(controller.log())
    with pytest.raises(CircuitBreakerException, match="paused"), Guard().run(labels=VOUCHER) as run:
        run.tool("look", {}).__enter__()
    assert len(controller.resume(VOUCHER)) == 1


def test_a_pause_that_came_before_the_first_run_ends_by_the_same_words(controller):
    controller.pause(VOUCHER)
    with suppress(CircuitBreakerException):
        run_with_metadata()
    assert len(controller.resume(VOUCHER)) == 1
    assert controller.in_force() == []

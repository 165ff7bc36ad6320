"""A write that answers "pending" against a poll that does."""

import datetime
import random
import uuid

import pytest

from agentguard.engine.rules import ToolRule
from tests.support.watching import Did, watch


def refused_at(tool, result, **limits):
    stop = watch([Did(tool, {"item": 4}, result(n)) for n in range(30)], **limits)
    return stop and stop.requests


@pytest.mark.parametrize("tool", ["place_order", "act"])
@pytest.mark.parametrize(
    "result",
    [
        lambda n: f"Booking {n + 8} made, state: queued",
        lambda n: f"Refund {n} needs approval. Status: pending",
        lambda n: {"refundID": n, "status": "pending"},
        lambda n: f"Your claim CL-{n} is pending",
        lambda n: {"invoiceNumber": 70 + n, "status": "processing"},
        lambda n: {"status": "queued", "url": f"/jobs/{500 + n}"},
        lambda n: f"Status: pending. Confirmation code: QXZ{'BCDFG'[n % 5]}K",
        lambda n: f"Status: pending ({4100 + n}fade)",
    ],
)
def test_a_plain_id_shows_a_write(tool, result):
    assert refused_at(tool, result) == 3


def test_any_bare_number_does_if_the_name_says_so():
    assert refused_at("send_sms", lambda n: {"sms": 41 + n, "status": "queued"}) == 3


def test_every_uuid_is_read_whole():
    bits = random.Random(0).getrandbits

    def result(n):
        return f"{uuid.UUID(int=bits(128))} is pending"

    assert {refused_at("act", result) for _ in range(300)} == {3}


@pytest.mark.parametrize("tool", ["start_import", "act", "get_import"])
@pytest.mark.parametrize(
    "result",
    [
        lambda n: f"Order 9 is processing: {3 * n}%",
        lambda n: f"Still running, {40 - n} files to go",
        lambda n: f"Job 512 is running, step {n} of 50",
        lambda n: {"status": "queued", "queue_position": 40 - n},
        lambda n: {"order_number": 12, "status": "running", "rows_written": 100 * n},
    ],
)
def test_a_number_that_measures_progress_is_no_id(tool, result):
    assert refused_at(tool, result) == 20


@pytest.mark.parametrize("tool", ["act", "get_import"])
def test_nor_is_the_item_that_a_job_has_reached(tool):
    assert refused_at(tool, lambda n: f"Status: running. Importing invoice {n}") == 20


@pytest.mark.parametrize(
    "result",
    [
        "Your video is being prepared.",
        "No output yet.",
        "Check back in a minute.",
        "Try again in 30 seconds",
        "SUBMITTED",
        {"state": "SCHEDULED"},
        {"status_code": 202},
        {"phase": "ContainerCreating"},
        {"status": "awaiting_review"},
        "Compiling...",
        {"id": 4, "isComplete": False},
    ],
    ids=str,
)
def test_work_that_was_only_accepted_excuses_all_but_a_write(result):
    assert refused_at("get_video", lambda n: result) == 20
    assert refused_at("video", lambda n: result) == 20
    assert refused_at("submit_video", lambda n: result) == 3


@pytest.mark.parametrize(
    "result",
    ["Service unavailable, try again shortly.", {"completed": True}, "202 rows", "Status: failing"],
    ids=str,
)
def test_what_only_sounds_like_it_does_not(result):
    assert refused_at("get_video", lambda n: result) == 3


@pytest.mark.parametrize(
    "time",
    [
        lambda n: datetime.datetime(2030, 1, 1, 9, n, n, tzinfo=datetime.UTC),
        lambda n: datetime.timedelta(seconds=n + 1),
        lambda n: {"updated_at": datetime.datetime(2030, 1, 1, 9, n, tzinfo=datetime.UTC)},
        lambda n: {"elapsedSeconds": n, "last_checked": 80.5 + n},
    ],
)
def test_the_repr_of_a_time_is_no_advance(time):
    tools = {"job": ToolRule(polls=True)}
    assert refused_at("job", lambda n: repr({"at": time(n), "rows": 1}), tools=tools) == 20
    assert refused_at("job", lambda n: repr({"at": time(n), "rows": n}), tools=tools) is None

"""Run budgets and ledgers as a Guard would set them up."""

import os
import time

import pytest

from agentguard.cost.reservations import RunBudget
from agentguard.ledger.urls import locate, open_ledger
from agentguard.settings import load
from agentguard.tracking.policy import spend_limits
from tests.support.needs import require
from tests.support.redis_server import INSTALLED, RedisServer

CENT = 10**7

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def caps(**settings):
    return spend_limits(load(**settings))


def wallet(*guards, labels=None, observed=None):
    made = RunBudget(
        {} if labels is None else labels, (observed if observed is not None else []).append
    )
    for each in guards:
        made.join(each)
    return made


def books(ledger=None):
    """Spent and reserved over all accounts, as another process would read them."""
    balances = open_ledger(locate(ledger, load().home)).balances()
    return sum(each.spent for each in balances), sum(each.reserved for each in balances)


def redis_server(folder, *options, password=None):
    require(INSTALLED, "redis-server")
    return RedisServer(folder, *options, password=password)


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.01)

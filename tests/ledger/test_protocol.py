"""One suite for every ledger."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agentguard.ledger import redis as redis_ledger
from agentguard.ledger.client import LedgerClient
from agentguard.ledger.memory import MemoryLedger
from agentguard.ledger.protocol import LEASE_SECONDS, Account, Entry
from agentguard.ledger.sql import SqliteLedger
from agentguard.ledger.windows import start_of, window_at
from tests.support.money import redis_server

DAILY = Account("daily", "day", "", "")
ACME = Account("a: {odd} name/é*", "day", "customer", "abc")


def at(*moment):
    return datetime(*moment, tzinfo=UTC).timestamp()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with redis_server(tmp_path_factory.mktemp("redis")) as running:
        yield running


@pytest.fixture(params=["memory", "sqlite", "redis"])
def world(request, tmp_path, monkeypatch):
    """A ledger, and a way to set the time that it sees."""
    clock = SimpleNamespace(now=0)

    def set_time(now):
        clock.now = now
        if request.param == "redis":
            client.set("test-time", int(now))

    if request.param == "memory":
        ledger = MemoryLedger(lambda: clock.now)
    elif request.param == "sqlite":
        ledger = SqliteLedger(tmp_path / "ledger.db", lambda: clock.now)
    else:
        running = request.getfixturevalue("server")
        client = running.client
        client.flushall()
        # A server's clock cannot be set, so the scripts read the time from a key.
        for name in ("_POST", "_BALANCE"):
            source = getattr(redis_ledger, name).source
            source = source.replace("redis.call('TIME')[1]", "redis.call('GET', 'test-time')")
            script = redis_ledger._Script(source, client.script_load(source))
            monkeypatch.setattr(redis_ledger, name, script)
        ledger = redis_ledger.RedisLedger(running.url, running.url)
    set_time(at(2027, 3, 14, 12))
    book = LedgerClient(ledger, lambda: clock.now)

    def hold(nanos, limits=None):
        claim = book.take({key: (n, True) for key, n in (limits or {DAILY: 100}).items()})
        return claim, claim.hold(nanos)

    def figures(account=DAILY):
        return next(((each.spent, each.reserved) for each in ledger.balances(account)), (0, 0))

    return SimpleNamespace(
        ledger=ledger, book=book, hold=hold, figures=figures, set_time=set_time, clock=clock
    )


def test_a_reservation_becomes_what_the_call_cost(world):
    claim, _ = world.hold(60)
    assert world.figures() == (0, 60)
    claim.close(25)
    assert world.figures() == (25, 0)


def test_the_last_nano_dollar_can_be_reserved_and_no_more(world):
    world.hold(40)[0].close(40)
    assert world.hold(60)[1] is None
    short = world.hold(1)[1]
    assert (short.account, short.spent, short.reserved) == (DAILY, 40, 60)


def test_several_accounts_are_reserved_all_or_nothing(world):
    assert world.hold(50, {DAILY: 100, ACME: 49})[1].account == ACME
    assert world.ledger.balances() == []
    assert world.hold(49, {DAILY: 100, ACME: 49})[1] is None
    assert {each.account: each.reserved for each in world.ledger.balances()} == {
        DAILY: 49,
        ACME: 49,
    }


def test_a_spent_account_is_named_before_a_busy_one(world):
    world.hold(100, {DAILY: 100})
    world.hold(100, {ACME: 100})[0].close(100)
    assert world.hold(1, {DAILY: 100, ACME: 100})[1].account == ACME
    assert world.hold(1, {ACME: 100, DAILY: 100})[1].account == ACME


def test_a_limit_that_is_only_observed_refuses_nothing(world):
    assert world.book.take({DAILY: (10, False)}).hold(50) is None
    assert world.figures() == (0, 50)


def test_a_call_that_cost_more_than_it_held_is_charged_in_full(world):
    world.hold(10)[0].close(250)
    assert world.figures() == (250, 0)


def test_a_repeated_or_late_entry_changes_nothing(world):
    held = Entry(DAILY, "s", 1, window_at("day", world.clock.now), 0, 100, 100, True)
    settled = held._replace(version=2, spent=30, held=0)
    for entry in (held, held, settled, settled, held):
        assert world.ledger.post([entry], check=True).short is None
    assert world.figures() == (30, 0)


def test_an_entry_from_a_clock_that_is_ahead_counts_now(world):
    ahead = window_at("day", world.clock.now) + 2
    world.ledger.post([Entry(DAILY, "s", 1, ahead, 30, 0, 100, True)])
    assert world.figures() == (30, 0)


def test_an_abandoned_reservation_is_charged_but_a_late_bill_corrects_it(world):
    claim, _ = world.hold(60)
    world.set_time(world.clock.now + LEASE_SECONDS + 1)
    assert world.figures() == (60, 0)
    claim.close(20)
    assert world.figures() == (20, 0)


def test_a_call_that_spans_midnight_is_charged_once_to_the_day_it_began(world):
    world.set_time(at(2027, 3, 14, 23, 59, 59))
    world.hold(10)[0].close(10)
    late, _ = world.hold(90)
    world.set_time(at(2027, 3, 15, 0, 0, 1))
    early, short = world.hold(100)
    assert short is None
    late.close(70)
    early.close(5)
    world.hold(1)[0].close(1)
    world.hold(1)
    assert world.figures() == (6, 1)
    world.set_time(at(2027, 3, 14, 23, 59, 59))
    assert world.figures() == (80, 0)


def test_a_bill_for_a_long_past_window_leaves_the_present_one_alone(world):
    minute = Account("m", "minute", "", "")
    slow, _ = world.hold(90, {minute: 100})
    world.set_time(world.clock.now + 120)
    world.hold(7, {minute: 100})[0].close(7)
    slow.close(90)
    assert world.figures(minute) == (7, 0)


def test_every_month_begins_at_midnight_on_its_first_day(world):
    monthly = Account("m", "month", "", "")
    for window in range(57 * 12, 63 * 12):
        start = start_of("month", window).timestamp()
        for moment, expected in ((start - 1, window - 1), (start, window)):
            world.set_time(moment)
            entry = Entry(monthly, "s", 1, 0, 0, 1, 100, True)
            assert world.ledger.post([entry], opening=True).balances[0][0] == expected


def test_a_reset_forgives_what_was_spent_but_not_calls_in_flight(world):
    world.hold(70, {DAILY: 100, ACME: 100})[0].close(70)
    running, _ = world.hold(20)
    world.ledger.reset(DAILY)
    assert (world.figures(), world.figures(ACME)) == ((0, 20), (70, 0))
    running.close(15)
    assert world.hold(85)[1] is None
    assert world.figures() == (15, 85)


def test_a_million_dollars_are_kept_to_the_nano_dollar(world):
    world.hold(10**15 - 1, {DAILY: 10**15})[0].close(10**15 - 1)
    assert world.hold(2, {DAILY: 10**15})[1].spent == 10**15 - 1


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.sampled_from(["open", "grow", "close"]), st.integers(1, 45))))
def test_any_order_of_calls_adds_up(world, actions):
    world.set_time(world.clock.now + 86400)
    spent, live = 0, {}
    for action, nanos in actions:
        fits = spent + sum(live.values()) + nanos <= 100
        claim = list(live)[nanos % len(live)] if live else None
        if action == "open" or claim is None:
            claim, short = world.hold(nanos)
            assert (short is None) == fits
            live |= {claim: nanos} if fits else {}
        elif action == "grow":
            assert (claim.hold(live[claim] + nanos) is None) == fits
            live[claim] += nanos if fits else 0
        else:
            spent += min(nanos, live[claim])
            claim.close(min(nanos, live.pop(claim)))
        assert world.figures() == (spent, sum(live.values()))

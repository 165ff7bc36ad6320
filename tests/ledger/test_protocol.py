"""One suite for every ledger."""

import copy
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agentguard.ledger import client as client_module
from agentguard.ledger import redis as redis_ledger
from agentguard.ledger import redis_primary, sql
from agentguard.ledger.client import LedgerClient
from agentguard.ledger.memory import MemoryLedger
from agentguard.ledger.protocol import LEASE_SECONDS, Account, Entry, Limit
from agentguard.ledger.sql import SqlLedger
from agentguard.ledger.windows import end_of, lasting, window_at
from tests.support.money import redis_server

DAILY = Account("daily", "day", "", "")
HUNDRED = Limit(100, enforced=True)
ACME = Account("a: {odd} name/é*", "day", "customer", "abc")


leased = pytest.mark.parametrize("world", ["sqlite", "postgres", "redis"], indirect=True)


def at(*moment):
    return datetime(*moment, tzinfo=UTC).timestamp()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with redis_server(tmp_path_factory.mktemp("redis")) as running:
        yield running


@pytest.fixture(scope="module")
def database(postgres):
    return postgres.new_database()


class World:
    """A ledger whose time can be set, and whose data can be saved and put back."""

    def __init__(self):
        self.clock, self.nothing = SimpleNamespace(now=0), {}

    def begin(self, ledger):
        self.ledger, self.book = ledger, self.process(ledger)
        self.set_time(at(2027, 3, 14, 12))
        self.roll_back(self.nothing)

    def process(self, ledger=None):
        return LedgerClient(ledger or self.ledger, lambda: self.clock.now)

    def set_time(self, now):
        self.clock.now = now

    def hold(self, nanos, limits=None, book=None):
        amounts = limits or {DAILY: 100}
        claim = (book or self.book).take({key: Limit(n, True) for key, n in amounts.items()})
        return claim, claim.hold(nanos)

    def spend(self, nanos, limits=None, book=None):
        """Whether a call a second later fitted."""
        self.set_time(self.clock.now + 1)
        claim, short = self.hold(nanos, limits, book)
        claim.close(0 if short else nanos)
        assert (book or self.book).flush(20)
        return short is None

    def figures(self, account=DAILY):
        return next(((each.spent, each.reserved) for each in self.ledger.balances(account)), (0, 0))


class InMemory(World):
    def snapshot(self):
        return copy.deepcopy(self.ledger._accounts)

    def roll_back(self, snapshot):
        self.ledger._accounts = copy.deepcopy(snapshot)


class InSql(World):
    def snapshot(self):
        with self.ledger._database.write() as db:
            tables = ("pages", "shares")
            return {table: db.execute(f"SELECT * FROM {table}").fetchall() for table in tables}

    def roll_back(self, snapshot):
        with self.ledger._database.write() as db:
            db.execute("DELETE FROM pages")
            for table, rows in snapshot.items():
                db.insert(f"INSERT INTO {table} VALUES {{}}", rows)


class InRedis(World):
    def __init__(self, client):
        super().__init__()
        self.client = client

    def set_time(self, now):
        super().set_time(now)
        self.client.set("test-time", int(now))

    def snapshot(self):
        return {key: self.client.hgetall(key) for key in self.client.keys("{*")}

    def roll_back(self, snapshot):
        self.client.flushall()
        self.set_time(self.clock.now)
        for key, fields in snapshot.items():
            self.client.hset(key, mapping=fields)


@pytest.fixture(params=["memory", "sqlite", "postgres", "redis"])
def world(request, tmp_path, monkeypatch):
    monkeypatch.setattr(sql, "TIMEOUT_SECONDS", 20)
    monkeypatch.setattr(redis_primary, "TIMEOUT_SECONDS", 20)
    monkeypatch.setattr(client_module, "RENEW_SECONDS", 600)
    if request.param == "memory":
        made = InMemory()
        made.begin(MemoryLedger(lambda: made.clock.now))
    elif request.param == "redis":
        running = request.getfixturevalue("server")
        # A server's clock cannot be set, so the scripts read the time from a key.
        for name in ("_POST", "_BALANCE"):
            source = getattr(redis_ledger, name).source
            source = source.replace("redis.call('TIME')", "{redis.call('GET', 'test-time'), 0}")
            script = redis_ledger._Script(source, running.client.script_load(source))
            monkeypatch.setattr(redis_ledger, name, script)
        made = InRedis(running.client)
        made.begin(redis_ledger.RedisLedger(running.url, running.url))
    else:
        made, url = InSql(), f"sqlite:///{tmp_path / 'ledger.db'}"
        url = request.getfixturevalue("database") if request.param == "postgres" else url
        made.begin(SqlLedger(url, url, lambda: made.clock.now))
    return made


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
    assert [(b.account, b.reserved, b.refused) for b in world.ledger.balances()] == [(ACME, 0, 50)]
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
    assert world.book.take({DAILY: Limit(10, enforced=False)}).hold(50) is None
    assert world.figures() == (0, 50)


def test_a_call_that_cost_more_than_it_held_is_charged_in_full(world):
    world.hold(10)[0].close(250)
    assert world.figures() == (250, 0)


def test_a_repeated_or_late_entry_changes_nothing(world):
    held = Entry(DAILY, "s", 1, window_at("day", world.clock.now), 0, 100, HUNDRED)
    settled = held._replace(version=2, spent=30, held=0)
    for entry in (held, held, settled, settled, held):
        assert world.ledger.post([entry], check=True).short is None
    assert world.figures() == (30, 0)


def test_an_entry_from_a_clock_that_is_ahead_counts_now(world):
    ahead = window_at("day", world.clock.now) + 2
    world.ledger.post([Entry(DAILY, "s", 1, ahead, 30, 0, HUNDRED)])
    assert world.figures() == (30, 0)


@leased
def test_an_abandoned_reservation_is_charged_but_a_late_bill_corrects_it(world):
    claim, _ = world.hold(60)
    world.set_time(world.clock.now + LEASE_SECONDS + 1)
    assert world.figures() == (60, 0)
    claim.close(20)
    assert world.figures() == (20, 0)


@leased
@pytest.mark.parametrize("noticed_by", ["a reader", "a refusal", "a new process"])
def test_a_killed_call_is_charged_its_allowance_and_not_its_worst_case(world, noticed_by):
    claim = world.process().take({DAILY: HUNDRED})
    claim.hold(90, if_killed=20)
    world.spend(5)
    assert (world.spend(75), world.figures()) == (False, (5, 90))
    world.set_time(world.clock.now + LEASE_SECONDS)
    if noticed_by == "a refusal":
        assert world.hold(75)[1] is None
    elif noticed_by == "a new process":
        world.spend(1, book=(book := world.process()))
        assert book.used(DAILY) == 26
    else:
        assert world.figures() == (25, 0)
    before, _ = world.figures()
    claim.close(30)  # It was only frozen.
    assert world.figures()[0] == before + 10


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
        start = end_of("month", window - 1).timestamp()
        for moment, expected in ((start - 1, window - 1), (start, window)):
            world.set_time(moment)
            entry = Entry(monthly, "s", 1, 0, 0, 1, HUNDRED, opening=True)
            assert world.ledger.post([entry]).pages[0][0].window == expected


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


def test_a_batch_may_name_one_account_many_times(world):
    today = window_at("day", world.clock.now)
    world.ledger.post([Entry(DAILY, f"s{n}", 1, today, n, 1, HUNDRED) for n in range(10)])
    assert world.figures() == (45, 10)


def test_the_amount_shown_is_that_of_the_latest_call_even_if_it_was_refused(world):
    slow, _ = world.hold(10, {DAILY: 100})
    assert world.book.take({DAILY: Limit(5, True, declared=70)}).hold(10)
    slow.close(10)
    assert [(each.limit, each.declared) for each in world.ledger.balances()] == [(5, 70)]


# Periods.


def test_a_total_never_reopens(world):
    total = {Account("prepaid", "total", "", ""): 100}
    assert world.spend(100, total)
    world.set_time(at(2031, 1, 1))
    for customer in range(70):  # New pages prune old ones.
        world.spend(1, {ACME._replace(label=str(customer)): 100})
    assert not world.spend(1, total, world.process())


def test_a_lasting_window_opens_at_the_first_use(world):
    job = Account("job", lasting(86400), "key", "abc")
    began = world.clock.now + 1
    assert world.spend(60, {job: 100})
    world.set_time(began + 86398)
    assert not world.spend(41, {job: 100}, world.process())
    assert end_of(job.per, world.ledger.balances(job)[0].window).timestamp() == began + 86400
    world.set_time(began + 86400)
    assert (world.ledger.balances(job), world.book.used(job)) == ([], 0)
    assert world.spend(100, {job: 100})
    assert world.figures(job) == (100, 0)


def test_only_the_first_mark_of_a_window_counts(world):
    assert [world.process().mark(DAILY) for _ in range(3)] == [True, False, False]
    world.set_time(world.clock.now + 86400)
    assert [world.book.mark(DAILY) for _ in range(2)] == [True, False]


# A clock that steps back.


@pytest.mark.parametrize(("before", "after", "then"), [(0, 100, 0), (0, 50, 5), (90, 10, 1)])
def test_after_a_step_back_over_midnight_calls_must_fit_both_days(world, before, after, then):
    world.set_time(at(2027, 3, 14, 23, 50))
    world.spend(before)
    world.set_time(at(2027, 3, 15, 0, 2))
    world.spend(after)
    world.set_time(at(2027, 3, 14, 23, 52))
    assert sum(world.spend(10) for _ in range(12)) == then
    assert world.figures() == (100, 0)
    world.ledger.reset(DAILY)
    assert world.spend(100)


@pytest.mark.parametrize("minutes", [9, 10])
def test_a_minute_that_has_ended_does_not_reopen(world, minutes):
    minute, start = {Account("m", "minute", "", ""): 100}, world.clock.now
    world.set_time(start + 60 * minutes)
    assert world.spend(100, minute)
    world.set_time(start)
    assert not any(world.spend(1, minute, world.process()) for _ in range(2))


def test_a_clock_that_was_once_a_year_ahead_leaves_each_day_its_amount(world):
    world.set_time(at(2028, 3, 14))
    assert world.spend(5)
    for day in range(15, 19):
        world.set_time(at(2027, 3, day))
        assert [world.spend(50) for _ in range(3)] == [True, True, False]


def test_a_call_in_flight_at_a_step_back_is_charged_once(world):
    world.set_time(at(2027, 3, 15, 0, 2))
    world.spend(30)
    claim, _ = world.hold(20)
    world.set_time(at(2027, 3, 14, 23, 52))
    claim.close(10)
    assert world.figures() == (40, 0)


# Books that were lost.


def test_a_process_that_was_only_refused_restores_what_others_spent(world, caplog):
    assert world.spend(100, {DAILY: 100}, world.process())
    assert world.spend(40, {ACME: 40}, world.process())
    assert not world.spend(1, {DAILY: 100})
    assert not world.spend(1, {ACME: 40})
    assert "lost spend" not in caplog.text
    world.roll_back(world.nothing)
    assert not world.spend(1)
    assert (world.figures(), world.figures(ACME)) == ((100, 0), (40, 0))
    assert "lost spend" in caplog.text


@pytest.mark.parametrize("kept", [0, 1, 2])
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_several_processes_restore_the_books_once(world, kept, order):
    """The third is new, and knows nothing."""
    books, snapshots = [world.process() for _ in range(3)], [world.nothing]
    for nanos, book in (10, world.process()), (20, books[0]), (30, books[1]):
        world.spend(nanos, book=book)
        snapshots.append(world.snapshot())
    world.roll_back(snapshots[kept])
    for position in order:
        world.spend(0 if position == 2 and kept else 1, book=books[position])
    assert world.figures() == (62 if kept else 63, 0)


def test_own_spend_is_restored_though_newer_spend_hides_the_rollback(world):
    world.spend(10)
    snapshot = world.snapshot()
    world.spend(5)
    world.roll_back(snapshot)
    world.spend(20, book=world.process())
    world.spend(1)
    assert world.figures() == (36, 0)


def test_books_that_are_lost_twice_count_nothing_twice(world):
    idle = world.process()
    world.spend(10, book=idle)
    for _ in range(2):
        world.spend(3)
        world.roll_back(world.nothing)
    world.spend(1)
    world.spend(1, book=idle)
    assert world.figures() == (18, 0)


def test_a_call_in_flight_is_reserved_again(world):
    world.spend(10)
    claim, _ = world.hold(60)
    world.roll_back(world.nothing)
    world.spend(1)
    assert world.figures() == (11, 60)
    claim.close(5)
    assert world.figures() == (16, 0)


def test_a_reset_is_not_taken_for_a_loss(world, caplog):
    world.spend(100)
    world.ledger.reset(DAILY)
    assert world.spend(7)
    assert (world.figures(), caplog.text) == ((7, 0), "")


@pytest.mark.parametrize("to_nothing", [True, False])
def test_a_reset_that_was_lost_is_restored_too(world, to_nothing):
    unaware = world.process()
    world.spend(80, book=unaware)
    snapshot = world.nothing if to_nothing else world.snapshot()
    world.ledger.reset(DAILY)
    world.spend(7)
    world.roll_back(snapshot)
    world.spend(1, book=unaware)
    world.spend(1)
    assert world.figures() == (9, 0)


def test_a_reset_after_a_loss_forgives_what_was_lost(world):
    world.spend(80)
    world.roll_back(world.nothing)
    world.spend(3, book=world.process())
    world.ledger.reset(DAILY)
    world.spend(1)
    assert world.figures() == (1, 0)

"""The ledger finds Redis' primary by itself."""

from contextlib import ExitStack

import pytest
from redis import ResponseError

from agentguard.ledger import client, redis_primary
from tests.support.money import CENT, books, caps, eventually, redis_server, wallet
from tests.support.redis_server import free_port


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.setattr(client, "STALL_SECONDS", 30)
    with ExitStack() as servers:

        def start(*options, **keywords):
            made = redis_server(
                tmp_path / str(free_port()), "--repl-diskless-sync-delay", "0", *options, **keywords
            )
            return servers.enter_context(made)

        yield start


def follows(replica):
    eventually(lambda: replica.client.info("replication").get("master_link_status") == "up")


def call(guard):
    wallet(guard).reserve(CENT).settle(CENT)
    assert guard.flush(20)


@pytest.mark.parametrize("old_primary", ["demoted", "dead"])
def test_calls_follow_a_promoted_replica(start, old_primary, monkeypatch):
    monkeypatch.setattr(redis_primary, "_REVIEW_SECONDS", 0)  # Also between the two events.
    old = start()
    new = start("--replicaof", "127.0.0.1", str(old.port))
    follows(new)
    eventually(lambda: old.client.role()[2])  # The primary lists it a moment later.
    guard = caps(daily_budget=1, ledger=old.url)
    call(guard)
    new.client.replicaof("NO", "ONE")
    call(guard)  # The new primary never gets this one.
    if old_primary == "dead":
        old.stop()
    else:
        old.client.replicaof("127.0.0.1", new.port)
    call(guard)
    assert books(new.url) == (3 * CENT, 0)


def watch(sentinel, server):
    sentinel.client.execute_command("SENTINEL", "MONITOR", "main", "127.0.0.1", server.port, 1)


@pytest.mark.parametrize("sentinels_password", [None, "s3cret"])
def test_a_url_may_name_sentinels(start, sentinels_password):
    old, new = start(password="s3cret"), start(password="s3cret")
    sentinel = start("--sentinel", password=sentinels_password)
    watch(sentinel, old)
    hosts = f"127.0.0.1:{free_port()},127.0.0.1:{sentinel.port}"
    guard = caps(daily_budget=1, ledger=f"redis+sentinel://:s3cret@{hosts}/main/2")
    call(guard)
    assert books(f"{old.url}/2") == (CENT, 0)

    old.stop()
    sentinel.client.execute_command("SENTINEL", "REMOVE", "main")
    watch(sentinel, new)
    call(guard)
    assert books(f"{new.url}/2") == (2 * CENT, 0)


def test_a_name_that_the_sentinels_do_not_know_is_told(start):
    url = f"redis+sentinel://127.0.0.1:{start('--sentinel').port}"
    with pytest.raises(Exception, match="watches no primary of that name"):
        call(caps(daily_budget=1, ledger=f"{url}/mian"))
    with pytest.raises(Exception, match="HOST:26379/NAME"):
        caps(daily_budget=1, ledger=url)


def test_a_replica_whose_primary_is_gone_is_a_refusal(start, monkeypatch):
    monkeypatch.setattr(client, "STALL_SECONDS", 0)
    replica = start("--replicaof", "127.0.0.1", str(free_port()))
    with pytest.raises(Exception, match="cannot be reached"):
        call(caps(daily_budget=1, ledger=replica.url))


def test_a_server_that_keeps_its_role_to_itself_is_used(start):
    server = start("--rename-command", "ROLE", "")
    call(caps(daily_budget=1, ledger=server.url))
    assert books(server.url) == (CENT, 0)


def test_a_cluster_works_from_any_node_and_survives_the_owner_of_the_keys(start):
    bus = free_port()
    owner, other, replica = nodes = [
        start("--cluster-enabled", "yes", "--cluster-port", str(port))
        for port in (bus, free_port(), free_port())
    ]

    def cluster(node, *words):
        try:
            return node.client.execute_command("CLUSTER", *words)
        except ResponseError:  # It has not met the others yet.
            return None

    cluster(owner, "ADDSLOTSRANGE", 1, 16383)
    cluster(other, "ADDSLOTS", 0)
    for node in (other, replica):
        cluster(node, "MEET", "127.0.0.1", owner.port, bus)
    eventually(lambda: cluster(replica, "REPLICATE", cluster(owner, "MYID")))
    follows(replica)
    eventually(lambda: all(b"state:ok" in cluster(node, "INFO") for node in nodes))
    eventually(lambda: all(cluster(node, "NODES").count(b"\n") == 3 for node in nodes))
    budgets = [{"amount": 1, "per": "day", "by": "customer"}, {"amount": 9, "per": "month"}]
    guards = [caps(budgets=budgets, ledger=node.url) for node in (owner, other)]
    for guard in guards:
        call(guard)

    owner.stop()
    cluster(replica, "FAILOVER", "TAKEOVER")

    for guard in guards:
        call(guard)
    assert books(replica.url) == (8 * CENT, 0)

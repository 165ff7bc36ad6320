"""The ledger finds Redis' primary by itself."""

from contextlib import ExitStack

import pytest
from redis import ResponseError

from agentguard.ledger import client
from tests.support.money import CENT, books, caps, eventually, redis_server, wallet
from tests.support.redis_server import free_port


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.setattr(client, "STALL_SECONDS", 30)
    with ExitStack() as servers:

        def start(*options):
            made = redis_server(
                tmp_path / str(free_port()), "--repl-diskless-sync-delay", "0", *options
            )
            return servers.enter_context(made)

        yield start


def follows(replica):
    eventually(lambda: replica.client.info("replication").get("master_link_status") == "up")


def call(guard):
    wallet(guard).reserve(CENT).settle(CENT)
    assert guard.flush(20)


@pytest.mark.parametrize("old_primary", ["demoted", "dead"])
def test_calls_follow_a_promoted_replica(start, old_primary):
    old = start()
    new = start("--replicaof", "127.0.0.1", str(old.port))
    follows(new)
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

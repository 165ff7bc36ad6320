import threading

import pytest

from agentguard.db import pool
from agentguard.db.protocol import DatabaseError, Schema, Unconfirmed, Unreachable
from agentguard.db.urls import open_database, parse_store, without_secrets
from tests.db.test_protocol import FIRST, SECOND, add, count
from tests.support.postgres import PASSWORD, PostgresServer
from tests.support.redis_server import free_port
from tests.support.worker import eventually


def counter(url, **options):
    return open_database(url, Schema("test", [FIRST]), setting="THE_SETTING", **options)


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://app:s3cret@db/fleet",
        " postgres://app:s3cret@db/fleet\n",
        "PostgreSQL+psycopg://app:s3%2Fcret@db/fleet?sslmode=require",
        "postgresql://db/fleet?password=s3cret",
    ],
)
def test_a_url_is_read_as_platforms_write_it(text):
    assert without_secrets(parse_store(text)) == "postgresql://db/fleet"


@pytest.mark.parametrize("hosts", ["a:5432,b:5433", "[::1]:5432", "", "%2Frun%2Fpostgresql"])
def test_a_url_may_name_several_hosts_or_a_socket(hosts):
    assert parse_store(url := f"postgresql://app@{hosts}/fleet") == url


@pytest.mark.parametrize(
    "text",
    [
        *(f"postgresql://app:s3{odd}cret@db/fleet" for odd in "/?#@["),
        "postgresql://app:s3%zcret@db/fleet",
        "postgresql://app:s3cret/fleet",
        "mysql://app:s3cret@db/fleet",
        "host=db password=s3cret",
    ],
)
def test_a_bad_url_is_refused_and_not_quoted(text):
    with pytest.raises(ValueError, match="postgresql://USER") as raised:
        parse_store(text)
    assert "cret" not in str(raised.value)


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        (PASSWORD, f"wrong{PASSWORD}", "password authentication failed.*the password"),
        (f":{PASSWORD}", "", "no password supplied.*the password"),
        ("/fleet_", "/flet_", "does not exist.*name of the database"),
        ("/fleet_", "/fleet?colour=", "colour.*the options"),
        (PASSWORD, f"{PASSWORD}%00", "the options"),
    ],
)
def test_a_mistake_in_the_url_is_named(postgres_url, old, new, told):
    with pytest.raises(DatabaseError, match=f"{told} in THE_SETTING") as raised:
        count(counter(postgres_url.replace(old, new)))
    assert not isinstance(raised.value, Unreachable)
    assert PASSWORD not in str(raised.value)


def test_a_server_that_is_not_there_is_named():
    with pytest.raises(Unreachable, match=f"127.0.0.1:{(port := free_port())}/x.*refused"):
        count(counter(f"postgresql://app:{PASSWORD}@127.0.0.1:{port}/x"))


def test_a_user_who_may_not_make_tables_is_told(postgres):
    with pytest.raises(DatabaseError, match=r"permission denied.*owned by the user"):
        count(counter(postgres.url("postgres")))


def test_a_frozen_server_is_given_up_on_and_used_again_later(postgres, postgres_url):
    add(counter(postgres_url))
    count(impatient := counter(postgres_url, timeout=1))
    with postgres.frozen(), pytest.raises(Unreachable, match="no answer"):
        add(impatient)
    add(counter(postgres_url))
    assert count(counter(postgres_url)) == 2


def test_a_connection_that_comes_too_late_serves_the_next_attempt(postgres_url, monkeypatch):
    connect, may_connect = pool.Pool._connect, threading.Event()
    monkeypatch.setattr(pool.Pool, "_connect", lambda p, _: may_connect.wait() and connect(p, 20))
    with pytest.raises(Unreachable, match=r"no connection within 0\.1 s"):
        add(counter(postgres_url, timeout=0.05))
    may_connect.set()
    eventually(lambda: pool.pool_for(postgres_url)._idle)
    monkeypatch.delattr(pool.Pool, "_connect")
    add(counter(postgres_url))


def test_a_commit_that_gets_no_answer_is_unconfirmed(postgres, postgres_url):
    with pytest.raises(Unconfirmed), counter(postgres_url).write() as db:
        (pid,) = db.execute("SELECT pg_backend_pid()").fetchone()
        postgres.sql(f"SELECT pg_terminate_backend({pid}, 5000)")


def test_a_restart_between_two_writes_fails_neither(postgres, postgres_url):
    add(database := counter(postgres_url))
    postgres.crash(), postgres.start()
    add(database)
    assert count(database) == 2


def test_of_several_hosts_the_one_that_takes_writes_is_used(postgres, postgres_url):
    name = postgres_url.rpartition("/")[2]
    with PostgresServer("fsync=off", "shared_buffers=16MB") as demoted:
        demoted.sql(f"CREATE DATABASE {name} OWNER app")
        demoted.sql(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        add(counter(postgres_url.replace("@", f"@127.0.0.1:{demoted.port},")))
    assert count(counter(postgres_url)) == 1


def test_the_connections_of_a_burst_are_closed_later(postgres, postgres_url, monkeypatch):
    def connections():
        return postgres.sql("SELECT pid FROM pg_stat_activity WHERE usename = 'app'")

    add(database := counter(postgres_url))
    with database.read(), database.read(), database.read():
        assert len(connections()) == 3
    monkeypatch.setattr(pool, "_IDLE_SECONDS", 0)
    add(database)
    eventually(lambda: len(connections()) == 1)


def test_tables_that_were_dropped_are_made_again(postgres_url):
    with (database := counter(postgres_url)).write() as db:
        db.send("DROP SCHEMA agentguard_test CASCADE")
    with pytest.raises(Unreachable):
        add(database)
    add(database)
    assert count(database) == 1


def test_text_that_cannot_be_written_is_not_in_the_servers_log(postgres, postgres_url):
    database = open_database(postgres_url, Schema("test", [SECOND], erasable=True))
    with pytest.raises(DatabaseError), database.write() as db:
        db.insert("INSERT INTO nowhere VALUES {}", [(b"unloggable words",)])
    assert not postgres.files_with("unloggable", b"unloggable".hex())

"""What every `Database` does."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentguard.db.protocol import ERRORS, Schema, upsert
from agentguard.db.urls import open_database
from agentguard.runtime.errors import UserError

FIRST = "CREATE TABLE counter (n INTEGER); INSERT INTO counter VALUES (0); -- one row"
SECOND = "CREATE TABLE notes (text TEXT)"
THINGS = "CREATE TABLE things (id INTEGER PRIMARY KEY, n INTEGER, x REAL, text TEXT, data BLOB)"

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and file modes")


@pytest.fixture(params=["sqlite", "postgres", "pgbouncer"])
def url(request, home):
    if request.param == "sqlite":
        yield f"sqlite:///{home / 'a.db'}"
    elif request.param == "postgres":
        yield request.getfixturevalue("postgres_url")
    else:
        direct = request.getfixturevalue("postgres_url")
        with request.getfixturevalue("postgres").pgbouncer(direct) as pooled:
            yield pooled


@pytest.fixture
def database_with(url):
    def make(migrations, erasable=False, **options):
        return open_database(url, Schema("test", migrations, erasable), **options)

    return make


def add(database, times=1):
    for _ in range(times):
        with database.write() as connection:
            connection.lock("counter")
            (n,) = connection.execute("SELECT n FROM counter").fetchone()
            connection.execute("UPDATE counter SET n = ?", (n + 1,))


def count(database):
    with database.read() as connection:
        return connection.execute("SELECT n FROM counter").fetchone()[0]


def test_a_block_that_raises_changes_nothing(database_with):
    database = database_with([FIRST])
    with pytest.raises(KeyError), database.write() as connection:
        connection.execute("UPDATE counter SET n = 7")
        raise KeyError
    add(database)
    assert count(database) == 1


def test_an_older_schema_is_migrated_and_a_newer_one_refused(database_with):
    add(database_with([FIRST]))
    assert count(database_with([FIRST, SECOND])) == 1
    with pytest.raises(UserError, match="newer agentguard"):
        count(database_with([FIRST]))


def test_a_failed_migration_leaves_the_older_version_whole(database_with):
    add(database_with([FIRST]))
    with pytest.raises(ERRORS):
        count(database_with([FIRST, "DROP TABLE counter; NONSENSE"]))
    assert count(database_with([FIRST])) == 1


@pytest.mark.parametrize("erasable", [False, True])
def test_threads_lose_no_write(database_with, erasable):
    database = database_with([FIRST], erasable=erasable)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, [database] * 8, [10] * 8))
    assert count(database) == 80


@posix
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_children_forked_while_a_thread_writes_lose_no_write(database_with):
    database = database_with([FIRST])
    fork = multiprocessing.get_context("fork")
    children = [fork.Process(target=add, args=(database, 50)) for _ in range(4)]
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(add, database, 100)
        for child in children:
            child.start()
        writing.result()
    database.close()
    for child in children:
        child.join()
    assert count(database) == 300


def test_a_reader_keeps_its_view_and_holds_up_no_writer(database_with):
    database = database_with([FIRST], timeout=1)
    add(database)
    with database.read() as connection:
        before = connection.execute("SELECT n FROM counter").fetchone()
        add(database)
        assert connection.execute("SELECT n FROM counter").fetchone() == before
    assert count(database) == 2


def test_twenty_that_start_at_once_migrate_once(database_with):
    with ThreadPoolExecutor(20) as pool:
        list(pool.map(add, [database_with([FIRST, SECOND]) for _ in range(20)]))
    with database_with([FIRST, SECOND]).read() as db:
        assert db.execute("SELECT n FROM counter").fetchall() == [(20,)]


def test_the_revision_changes_with_a_write(database_with):
    add(database := database_with([FIRST]))
    before = database.revision()
    add(database)
    assert database.revision() != before


@pytest.mark.parametrize("erasable", [False, True])
def test_values_come_back_as_they_went_in(database_with, erasable):
    database = database_with([THINGS], erasable)
    with database.write() as db:
        keys = db.new_keys("things", "id", 3000)
        rows = [(key, 2**62 + key, 1e9 + 0.1, f"é'?%s\\{key}", b"\0\xff") for key in keys]
        db.insert("INSERT INTO things VALUES {}", rows)
    with database.write() as db:
        assert db.new_keys("things", "id", 1)[0] > max(keys)
    with database.read() as db:
        assert list(db.stream("SELECT * FROM things WHERE n > ? ORDER BY id", (0,))) == rows


def test_an_upsert_replaces_some_columns_and_merges_others(database_with):
    put = upsert("things", "id", "n text", n="things.n + excluded.n")
    with database_with([THINGS]).write() as db:
        db.insert(put, [(1, 5, "old"), (2, 1, "other")])
        db.insert(put, [(1, 2, "new")])
        found = db.execute("SELECT n, text FROM things ORDER BY id").fetchall()
    assert found == [(7, "new"), (1, "other")]


def test_the_dialect_reads_json_and_joins_values(database_with):
    database = database_with([THINGS])
    dialect = database.dialect
    columns = (
        f"max({dialect.json_text.format('text', 'tool')})",
        f"sum({dialect.json_flag.format('text', 'on')})",
        dialect.joined.format("n", ","),
    )
    with database.write() as db:
        rows = [(7, '{"tool":"a","on":true}'), (7, '{"tool":null,"on":false}'), (None, None)]
        db.insert("INSERT INTO things (n, text) VALUES {}", rows)
        assert db.execute(f"SELECT {', '.join(columns)} FROM things").fetchone() == ("a", 1, "7,7")

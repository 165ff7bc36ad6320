import multiprocessing
import os
import shutil
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentguard.db.sqlite import Database
from agentguard.runtime.errors import UserError

FIRST = "CREATE TABLE counter (n INTEGER); INSERT INTO counter VALUES (0); -- one row"
SECOND = "CREATE TABLE notes (text TEXT)"

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and file modes")


def add(database, times=1):
    for _ in range(times):
        with database.write() as connection:
            (n,) = connection.execute("SELECT n FROM counter").fetchone()
            connection.execute("UPDATE counter SET n = ?", (n + 1,))


def count(database):
    with database.read() as connection:
        return connection.execute("SELECT n FROM counter").fetchone()[0]


@posix
def test_nothing_is_created_until_first_use_and_then_only_the_owner_can_read_it(home):
    database = Database(home / "a.db", [FIRST])
    assert not home.exists()
    add(database)
    assert stat.S_IMODE(home.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in home.iterdir()} == {0o600}


def test_a_block_that_raises_changes_nothing(home):
    database = Database(home / "a.db", [FIRST])
    with pytest.raises(KeyError), database.write() as connection:
        connection.execute("UPDATE counter SET n = 7")
        raise KeyError
    add(database)
    assert count(database) == 1


def test_an_older_file_is_migrated_and_a_newer_one_refused(home):
    add(Database(home / "a.db", [FIRST]))
    assert count(Database(home / "a.db", [FIRST, SECOND])) == 1
    with pytest.raises(UserError, match="newer agentguard"):
        count(Database(home / "a.db", [FIRST]))


def test_a_failed_migration_leaves_the_older_version_whole(home):
    add(Database(home / "a.db", [FIRST]))
    with pytest.raises(sqlite3.OperationalError):
        count(Database(home / "a.db", [FIRST, "DROP TABLE counter; NONSENSE"]))
    assert count(Database(home / "a.db", [FIRST])) == 1


def test_a_damaged_file_is_named_and_left_alone(tmp_path):
    (tmp_path / "a.db").write_text("not a database " * 100)
    with pytest.raises(UserError, match=r"a\.db is damaged"):
        count(Database(tmp_path / "a.db", [FIRST]))
    assert (tmp_path / "a.db").read_text() == "not a database " * 100


@pytest.mark.parametrize("erasable", [False, True])
def test_threads_lose_no_write(home, erasable):
    database = Database(home / "a.db", [FIRST], erasable=erasable)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, [database] * 8, [10] * 8))
    assert count(database) == 80


@posix
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_children_forked_while_a_thread_writes_lose_no_write(home):
    database = Database(home / "a.db", [FIRST])
    fork = multiprocessing.get_context("fork")
    children = [fork.Process(target=add, args=(database, 200)) for _ in range(4)]
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(add, database, 500)
        for child in children:
            child.start()
        writing.result()
    database.close()
    for child in children:
        child.join()
    assert count(database) == 1300


def test_a_writer_gives_up_after_the_timeout_and_works_again_later(home):
    holder, waiter = (Database(home / "a.db", [FIRST], timeout=0.05) for _ in range(2))
    with holder.write(), pytest.raises(sqlite3.OperationalError, match="locked"):
        add(waiter)
    add(waiter)
    assert count(holder) == 1


def test_a_reader_keeps_its_view_and_holds_up_no_writer(home):
    database = Database(home / "a.db", [FIRST], timeout=0.05)
    with database.read() as connection:
        before = connection.execute("SELECT n FROM counter").fetchone()
        add(database)
        assert connection.execute("SELECT n FROM counter").fetchone() == before
    assert count(database) == 1


@posix
def test_writes_after_the_folder_was_deleted_go_to_a_new_file(home):
    database = Database(home / "a.db", [FIRST])
    add(database, 5)
    shutil.rmtree(home)
    add(database)
    assert count(Database(home / "a.db", [FIRST])) == 1


def test_erased_text_is_in_no_file(home):
    database = Database(home / "a.db", [SECOND], erasable=True)
    with database.write() as connection:
        connection.executemany("INSERT INTO notes VALUES (?)", [("kept",), ("secret" * 2000,)])
    with database.write() as connection:
        connection.execute("DELETE FROM notes WHERE text != 'kept'")
    stored = b"".join(path.read_bytes() for path in home.iterdir())
    assert b"kept" in stored
    assert b"secret" not in stored

import shutil
import sqlite3
import stat
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentguard.db.sqlite import SqliteDatabase
from agentguard.runtime.errors import UserError
from tests.db.test_protocol import FIRST, SECOND, add, count, posix


@posix
def test_nothing_is_created_until_first_use_and_then_only_the_owner_can_read_it(home):
    database = SqliteDatabase(home / "a.db", [FIRST])
    assert not home.exists()
    add(database)
    assert stat.S_IMODE(home.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in home.iterdir()} == {0o600}


def test_a_damaged_file_is_named_and_left_alone(tmp_path):
    (tmp_path / "a.db").write_text("not a database " * 100)
    with pytest.raises(UserError, match=r"a\.db is damaged"):
        count(SqliteDatabase(tmp_path / "a.db", [FIRST]))
    assert (tmp_path / "a.db").read_text() == "not a database " * 100


def test_a_writer_gives_up_after_the_timeout_and_works_again_later(home):
    holder, waiter = (SqliteDatabase(home / "a.db", [FIRST], timeout=0.05) for _ in range(2))
    with holder.write(), pytest.raises(sqlite3.OperationalError, match="locked"):
        add(waiter)
    add(waiter)
    assert count(holder) == 1


@posix
def test_writes_after_the_folder_was_deleted_go_to_a_new_file(home):
    database = SqliteDatabase(home / "a.db", [FIRST])
    add(database, 5)
    shutil.rmtree(home)
    add(database)
    assert count(SqliteDatabase(home / "a.db", [FIRST])) == 1


def test_erased_text_is_in_no_file(home):
    database = SqliteDatabase(home / "a.db", [SECOND], erasable=True)
    with database.write() as connection:
        connection.executemany("INSERT INTO notes VALUES (?)", [("kept",), ("secret" * 2000,)])
    with database.write() as connection:
        connection.execute("DELETE FROM notes WHERE text != 'kept'")
    stored = b"".join(path.read_bytes() for path in home.iterdir())
    assert b"kept" in stored
    assert b"secret" not in stored


def test_a_queue_of_threads_that_moves_may_outlast_the_timeout(home):
    database = SqliteDatabase(home / "a.db", [FIRST], timeout=1)
    add(database)

    def write_slowly(turn):
        with database.write():
            time.sleep(0.05)
        return turn

    with ThreadPoolExecutor(30) as pool:
        assert list(pool.map(write_slowly, range(30))) == list(range(30))

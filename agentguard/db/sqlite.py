"""A SQLite file that the threads and processes of a host share."""

import os
import sqlite3
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from itertools import chain
from pathlib import Path
from weakref import WeakSet

from agentguard.db.protocol import Dialect, Row
from agentguard.runtime import shutdown
from agentguard.runtime.errors import UserError
from agentguard.runtime.home import private_file

_OLDEST_VERSION = (3, 26, 0)  # Upserts came in 3.24, which still fails ours.
_FORK_WAIT_SECONDS = 2.0
_LOCKED = "database is locked"  # As SQLite says it.
_ROWS_AT_ONCE = (32, 8, 2, 1)  # An old SQLite takes 999 values, and each length is compiled apart.

# The descriptor stays open between writes: `filelock` reopens it, which costs more than a write.
if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

    def _unlock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)
else:
    import fcntl

    def _lock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _unlock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)


def _check_library() -> None:
    """Raise unless the SQLite that Python was linked with can run our queries."""
    if sqlite3.sqlite_version_info < _OLDEST_VERSION:
        lack = f"is too old (agentguard needs {'.'.join(map(str, _OLDEST_VERSION))})"
    elif not _has_json():
        lack = "was built without its JSON functions"
    else:
        return
    raise UserError(
        f"This Python's SQLite {sqlite3.sqlite_version} {lack}. Use a Python with a newer SQLite "
        "(on AWS Lambda, 3.12 or later), or set AGENTGUARD_STORE to a postgresql:// URL."
    )


@cache
def _has_json() -> bool:
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(":memory:")) as connection:
        return bool(connection.execute("SELECT json('1')").fetchone())
    return False


def is_locked(error: BaseException) -> bool:
    return isinstance(error, sqlite3.OperationalError) and "locked" in str(error)


def is_damage(error: BaseException) -> bool:
    return type(error) is sqlite3.DatabaseError


def damaged(path: Path, finding: object) -> UserError:
    return UserError(f"{path} is damaged ({finding}). Move it away to start afresh.")


class _Connection(sqlite3.Connection):
    def stream(self, query: str, parameters: Row = ()) -> sqlite3.Cursor:
        return self.execute(query, parameters)

    def send(self, query: str, parameters: Row = ()) -> None:
        self.execute(query, parameters)

    def lock(self, *names: str, shared: bool = False) -> None:
        """A write has the whole file to itself."""

    def now(self) -> float:
        return time.time()

    def insert(self, statement: str, rows: Sequence[Row]) -> None:
        # `executemany` would give up the GIL at each row, and wait for a busy agent to return it.
        at = 0
        for count in _ROWS_AT_ONCE:
            while len(rows) - at >= count:
                values = [*chain.from_iterable(rows[at : at + count])]
                self.execute(_with_rows(statement, len(rows[0]), count), values)
                at += count

    def new_keys(self, table: str, column: str, count: int) -> range:
        (last,) = self.execute(f"SELECT coalesce(max({column}), 0) FROM {table}").fetchone()
        return range(last + 1, last + 1 + count)


@cache
def _with_rows(statement: str, width: int, count: int) -> str:
    return statement.format(", ".join([f"({', '.join('?' * width)})"] * count))


class SqliteDatabase:
    """A `Database` in a file, which only a write creates.

    With `erasable`, deleted rows leave no trace in the file or beside it. A lock that is held
    for more than `timeout` seconds raises `sqlite3.OperationalError`, as SQLite's own do.
    """

    dialect = Dialect(
        json_text="json_extract({}, '$.{}')",
        json_flag="json_extract({}, '$.{}')",
        joined="group_concat({}, '{}')",
    )

    def __init__(
        self,
        path: Path,
        migrations: Sequence[str],
        *,
        erasable: bool = False,
        timeout: float = 10.0,
    ) -> None:
        self.path = path
        self.lock_path = Path(f"{path}-lock")
        self._migrations = migrations
        self._erasable = erasable
        self._timeout = timeout
        self._inode: int | None = None
        self._log = Path(f"{path}-wal")
        self._log_inode: int | None = None
        self._start_afresh()
        _databases.add(self)
        if not erasable:
            shutdown.before_exit(_close_all)

    def _start_afresh(self) -> None:
        self._writer = threading.RLock()  # It knows its owner, which `abandon` needs.
        self._writing: _Connection | None = None
        self._committed_at = 0.0
        self._lock_file: int | None = None
        self._idle: list[_Connection] = []
        self._lent: dict[_Connection, int] = {}
        """The connections in use, and by which thread."""
        self._opening = threading.RLock()

    def exists(self) -> bool:
        try:
            return self.path.stat().st_size > 0
        except FileNotFoundError:
            return False

    def revision(self) -> object:
        found = []
        for path in (self.path, self._log):
            with suppress(OSError):
                status = path.stat()
                found += [status.st_mtime_ns, status.st_size]
        return found

    @contextmanager
    def write(self) -> Iterator[_Connection]:
        deadline = time.monotonic() + self._timeout
        connection = self._borrow()
        try:
            self._take_turn(connection, deadline)
            try:
                connection.execute("BEGIN IMMEDIATE")
                yield connection
                connection.commit()
                self._committed_at = time.monotonic()
            finally:
                self._end_turn(connection)
        except sqlite3.OperationalError:
            self._discard(connection)  # A file that was opened read-only would stay so.
            raise
        finally:
            self._give_back(connection)

    @contextmanager
    def read(self) -> Iterator[_Connection]:
        """It holds up writers only if the database is `erasable`."""
        if stand_in := self._stand_in():
            with closing(stand_in):
                yield stand_in
            return
        connection = self._borrow()
        try:
            connection.execute("BEGIN")
            yield connection
        finally:
            self._give_back(connection)

    def _stand_in(self) -> _Connection | None:
        """What to read where opening the file as usual would have to create something."""
        _check_library()
        if not self.exists():
            empty = sqlite3.connect(":memory:", factory=_Connection)
            empty.executescript(";".join(self._migrations))
            return empty
        # SQLite cannot make its log in a backup or on a read-only mount. With no log there,
        # no writer is at work, and the file is whole.
        if self._erasable or os.access(self.path.parent, os.W_OK) or self._log.exists():
            return None
        uri = f"{self.path.absolute().as_uri()}?immutable=1"
        frozen = sqlite3.connect(uri, uri=True, factory=_Connection)
        if self._version(frozen) == len(self._migrations):
            return frozen
        copy = sqlite3.connect("", isolation_level=None, factory=_Connection)  # A temporary file.
        with closing(frozen):
            frozen.backup(copy)
        self._migrate(copy)
        return copy

    def compact(self, *tables: str) -> bool:
        with self.write() as connection:
            connection.commit()
            connection.execute("VACUUM")
            return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]

    def abandon(self) -> None:
        for connection, thread in self._lent.copy().items():
            if thread == threading.get_ident():
                with suppress(ValueError):
                    self._idle.remove(connection)
                self._discard(connection)
        if self._writer.acquire(blocking=False):
            with suppress(OSError):  # Windows refuses to unlock what is not locked.
                self._leave_turn()
            with suppress(RuntimeError):
                self._writer.release()

    def verify(self) -> None:
        """Read the whole file, and raise if any of it is damaged."""
        try:
            with self.read() as connection:
                (finding,) = connection.execute("PRAGMA integrity_check(1)").fetchone()
        except sqlite3.DatabaseError as error:
            if not is_damage(error):
                raise
            finding = str(error)
        if finding != "ok":
            raise damaged(self.path, finding.splitlines()[-1])

    def close(self) -> None:
        with self._opening:
            while self._idle:
                self._idle.pop().close()
            if self._writer.acquire(blocking=False):
                if self._lock_file is not None:
                    os.close(self._lock_file)
                    self._lock_file = None
                self._writer.release()

    def __del__(self) -> None:
        self.close()

    def _take_turn(self, connection: _Connection, deadline: float) -> None:
        # SQLite's own lock is not enough. Its waiters sleep for up to 100 ms at a time, and
        # before 3.51.3 a checkpoint that overlaps another connection's write can corrupt the file.
        while not self._writer.acquire(timeout=max(0.0, self._time_left(deadline))):
            if self._time_left(deadline) <= 0:
                raise sqlite3.OperationalError(_LOCKED)
        try:
            self._writing = connection
            if self._lock_file is None:
                self._lock_file = os.open(self.lock_path, os.O_CREAT | os.O_RDWR, 0o600)
            pause = 0.00005
            while True:
                try:
                    return _lock(self._lock_file)
                except (BlockingIOError, PermissionError):
                    if self._time_left(deadline) <= 0:
                        raise sqlite3.OperationalError(_LOCKED) from None
                time.sleep(pause)
                pause = min(pause * 1.05, 0.005)
        except BaseException:
            self._writer.release()
            raise

    def _time_left(self, deadline: float) -> float:
        """A queue of our own threads is no stall, as long as it moves."""
        return max(deadline, self._committed_at + self._timeout) - time.monotonic()

    def _end_turn(self, connection: _Connection) -> None:
        if self._writing is connection:  # Unless it was abandoned.
            try:
                connection.rollback()
            finally:
                self._leave_turn()

    def _leave_turn(self) -> None:
        self._writing = None
        if self._lock_file is not None:
            _unlock(self._lock_file)
        self._writer.release()

    def _borrow(self) -> _Connection:
        self._drop_stale_log()
        with self._opening:
            inode = self._current_inode()
            if inode != self._inode:  # Deleted or replaced: nobody would see what we wrote.
                self.close()
                self._lent.clear()
                self._inode = inode
            fresh = not self._idle
            connection = self._connect() if fresh else self._idle.pop()
            self._lent[connection] = threading.get_ident()
        if fresh:
            try:
                self._prepare(connection)
            except BaseException as error:
                self._discard(connection)
                if is_damage(error):
                    raise damaged(self.path, error) from None
                raise
            self._log_inode = self._current_log_inode()
        return connection

    def _current_log_inode(self) -> int | None:
        try:
            return None if self._erasable else self._log.stat().st_ino
        except FileNotFoundError:
            return None

    def _drop_stale_log(self) -> None:
        # A host that reads the file itself, as a backup does, drops SQLite's locks on it. Another
        # process then takes itself for the last, and deletes the log that we are writing to.
        if self._idle and self._log_inode != self._current_log_inode():
            for database in list(_databases):  # The connections of a process share one log index.
                if database.path == self.path:
                    database.close()

    def _give_back(self, connection: _Connection) -> None:
        if connection in self._lent:
            connection.rollback()
            self._idle.append(connection)
            self._lent.pop(connection, None)
        else:
            connection.close()

    def _discard(self, connection: _Connection) -> None:
        connection.close()
        self._lent.pop(connection, None)

    def _current_inode(self) -> int:
        try:
            return self.path.stat().st_ino
        except FileNotFoundError:
            return private_file(self.path).stat().st_ino

    def _connect(self) -> _Connection:
        _check_library()
        return sqlite3.connect(
            self.path,
            timeout=self._timeout,
            isolation_level=None,
            check_same_thread=False,
            factory=_Connection,
        )

    def _prepare(self, connection: _Connection) -> None:
        connection.execute("PRAGMA foreign_keys = ON")
        if self._erasable:
            connection.executescript("PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY")
        else:
            connection.executescript(
                "PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 8388608"
            )
        if self._version(connection) < len(self._migrations):
            self._take_turn(connection, time.monotonic() + self._timeout)
            try:
                self._migrate(connection)
            finally:
                self._end_turn(connection)

    def _version(self, connection: _Connection) -> int:
        version: int = connection.execute("PRAGMA user_version").fetchone()[0]
        if version > len(self._migrations):
            raise UserError(
                f"{self.path} was written by a newer agentguard (format {version}; this one reads "
                f"up to {len(self._migrations)}). Upgrade agentguard, or set another home."
            )
        return version

    def _migrate(self, connection: _Connection) -> None:
        done = self._version(connection)  # Another process may have been first.
        if done == 0:
            # SQLite's default page holds one 2 KB result, and wastes its other half.
            for_text = "PRAGMA page_size = 16384; PRAGMA auto_vacuum = FULL"
            connection.executescript(for_text if self._erasable else "PRAGMA journal_mode = WAL")
        for version, script in enumerate(self._migrations[done:], done + 1):
            connection.executescript(
                f"BEGIN IMMEDIATE; {script}\n; PRAGMA user_version = {version}; COMMIT"
            )


_databases: WeakSet[SqliteDatabase] = WeakSet()
_forking = threading.local()
_inherited: list[_Connection] = []


def _close_all() -> None:
    # Python closes nothing that a daemon thread holds, and each log would stay, at up to 4 MB.
    for database in list(_databases):
        database.close()


def _before_fork() -> None:
    # SQLite remembers a process's file locks in memory. A child that inherited an open
    # connection would believe that it held them, even on connections of its own.
    deadline = time.monotonic() + _FORK_WAIT_SECONDS
    _forking.paused = []
    for database in sorted(_databases, key=id):
        database._opening.acquire()
        _forking.paused.append(database)
        while database._lent and time.monotonic() < deadline:
            time.sleep(0.001)
        database.close()


def _after_fork_in_parent() -> None:
    while _forking.paused:
        _forking.paused.pop()._opening.release()


def _after_fork_in_child() -> None:
    _forking.paused = []
    for database in _databases:
        # Closing one of these would roll back the parent's transaction.
        _inherited.extend([*database._lent, *database._idle])
        if database._lock_file is not None:
            os.close(database._lock_file)
        database._start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )

"""A real PostgreSQL, and a real PgBouncer, on free ports of loopback."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
import pytest

from agentguard.db import pool
from tests.support.needs import require
from tests.support.redis_server import free_port

PASSWORD = "pa55-of-the-fleet"
STORE_KEY = "key-of-the-fleet-0123456789abcdef"

# Debian keeps the server's programs off the path.
_FOLDERS = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
_PATH = os.pathsep.join([*map(str, _FOLDERS), os.environ.get("PATH", ""), "/usr/sbin"])
_ROOT = os.name == "posix" and os.getuid() == 0
_USER = {"user": 65534, "group": 65534, "extra_groups": []} if _ROOT else {}  # Both refuse root.
_numbers = itertools.count()


def program(name):
    return shutil.which(name, path=_PATH)


def _launch(folder, name, *arguments):
    with (folder / f"{name}.log").open("ab") as log:
        command = [program(name), *map(str, arguments)]
        return subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, **_USER)


def _wait_for(url, process):
    deadline = time.monotonic() + 60
    while True:
        try:
            return psycopg.connect(url).close()
        except psycopg.OperationalError:
            if process.poll() is not None or time.monotonic() > deadline:
                process.kill()
                raise
            time.sleep(0.05)


class PostgresServer:
    """Its user `app` is no superuser, and owns each database."""

    def __init__(self, *settings):
        self.port = free_port()
        self._settings = [f"--{setting}" for setting in settings]

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="agentguard-postgres-"))
        self.data = self.folder / "data"
        (self.folder / "password").write_text(PASSWORD)
        if _ROOT:
            os.chown(self.folder, _USER["user"], _USER["group"])
        options = "-U", "admin", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8"
        assert _launch(self.folder, "initdb", *options, "--no-locale", "-N", self.data).wait() == 0
        self.start()
        self.sql(f"CREATE ROLE app LOGIN PASSWORD '{PASSWORD}'")
        return self

    def __exit__(self, *error):
        self.crash()
        shutil.rmtree(self.folder)

    def url(self, database="postgres", user="app"):
        return f"postgresql://{user}:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def sql(self, query, database="postgres"):
        """Run it as the superuser."""
        with psycopg.connect(self.url(database, "admin"), autocommit=True) as connection:
            cursor = connection.execute(query)
            return cursor.fetchall() if cursor.description else None

    def new_database(self):
        """Its URL."""
        self.sql(f"CREATE DATABASE {(name := f'fleet_{next(_numbers)}')} OWNER app")
        return self.url(name)

    def start(self):
        address = "-h", "127.0.0.1", "-p", self.port, "-k", ""
        self.process = _launch(self.folder, "postgres", "-D", self.data, *address, *self._settings)
        _wait_for(self.url(user="admin"), self.process)

    def crash(self):
        """Stop with no checkpoint, so that the next start recovers from the log."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def pids(self):
        rows = self.sql("SELECT pid FROM pg_stat_activity WHERE pid != pg_backend_pid()")
        return [self.process.pid, *(pid for (pid,) in rows)]

    @contextmanager
    def frozen(self):
        """Connections stay open, and nothing answers."""

        def send(number):
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)

        pids = self.pids()
        send(signal.SIGSTOP)
        try:
            yield
        finally:
            send(signal.SIGCONT)

    def files_with(self, *words):
        """The server's files, its logs included, that hold any of these."""
        # Unlike a CHECKPOINT, this also writes out what unlogged tables have in memory.
        self.sql("CREATE DATABASE flushing STRATEGY FILE_COPY"), self.sql("DROP DATABASE flushing")
        patterns = [part for word in words for part in ("-e", word)]
        found = subprocess.run(["grep", "-rlsF", *patterns, self.folder], capture_output=True)
        return found.stdout.decode().split()

    @contextmanager
    def pgbouncer(self, url):
        """The same database's URL through a PgBouncer that pools by transaction."""
        require(program("pgbouncer"), "PgBouncer")
        port = free_port()
        (self.folder / "users").write_text(f'"app" "{PASSWORD}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\n"
            "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
            "server_login_retry = 0.2\n"
        )
        process = _launch(self.folder, "pgbouncer", "pgbouncer.ini")
        try:
            _wait_for(url := url.replace(f":{self.port}/", f":{port}/"), process)
            yield url
        finally:
            process.kill()
            process.wait()


@pytest.fixture(scope="session")
def postgres():
    """A test that crashes it starts it again."""
    require(program("initdb"), "PostgreSQL")
    with PostgresServer(
        "fsync=off",
        "shared_buffers=32MB",
        "autovacuum=off",
        "max_wal_size=48MB",
        "min_wal_size=32MB",
    ) as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    """An empty database."""
    yield (url := postgres.new_database())
    pool.close_all()
    postgres.sql(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")


@pytest.fixture
def fleet(postgres_url, monkeypatch):
    """Point the settings at an empty database."""
    monkeypatch.setenv("AGENTGUARD_STORE", postgres_url)
    monkeypatch.setenv("AGENTGUARD_STORE_KEY", STORE_KEY)
    return postgres_url

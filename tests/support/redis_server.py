"""A real redis-server on a free port of loopback."""

import shutil
import socket
import subprocess
import time

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

INSTALLED = shutil.which("redis-server") is not None


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class RedisServer:
    def __init__(self, folder, *options, password=None):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "redis.conf").touch()  # A Sentinel cannot start without one.
        self.port = free_port()
        self.url = f"redis://{f':{password}@' if password else ''}127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url, retry=Retry(NoBackoff(), 0))
        self._command = [
            *(
                "redis-server",
                folder / "redis.conf",
                "--bind",
                "127.0.0.1",
                "--port",
                str(self.port),
            ),
            *("--dir", str(folder), "--save", "", *options),
            *(("--requirepass", password) if password else ()),
        ]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        deadline = time.monotonic() + 20
        while True:
            try:
                return self.client.ping()
            except redis.ConnectionError:
                if self.process.poll() is not None or time.monotonic() > deadline:
                    self.stop()
                    raise
                time.sleep(0.01)

    def stop(self):
        """As in a crash: only what `client.save()` wrote is there after the next start."""
        self.process.kill()
        self.process.wait()
        self.client.close()

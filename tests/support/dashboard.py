"""The real dashboard on a loopback port, in a thread of this process."""

import threading
from contextlib import contextmanager

from agentguard.dashboard.server import Server
from agentguard.settings import load


@contextmanager
def serving(**settings):
    server = Server(load(**settings), port=0)
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        yield server.address
    finally:
        server.stop()
        thread.join()

"""The real dashboard on a loopback port, in a thread of this process."""

import threading
from contextlib import closing, contextmanager

import httpx

from agentguard.dashboard.server import Server
from agentguard.settings import load

TOKEN = "a token of the tests' own: +/&é"


def client_of(address, **options):
    """A client that has signed in."""
    client = httpx.Client(base_url=address, trust_env=False, timeout=60, **options)
    client.get("/", params={"token": TOKEN}, follow_redirects=False)
    return closing(client)


@contextmanager
def serving(host=None, demo=False, **settings):
    server = Server(load(**{"dashboard_token": TOKEN, **settings}), 0, host, demo=demo)
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        yield server.address
    finally:
        server.stop()
        thread.join()

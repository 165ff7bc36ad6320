"""A URL that names Redis' Sentinels, and not the server that they watch."""

from typing import NamedTuple
from urllib.parse import unquote, urlsplit

_SUFFIX = "+sentinel"
_PORT = 26379


def is_sentinel(url: str) -> bool:
    return url.partition("://")[0].endswith(_SUFFIX)


class Sentinels(NamedTuple):
    addresses: list[tuple[str, int]]
    name: str
    """What they call the primary."""
    server_url: str
    """How to connect to the primary, but for its host and port."""

    @classmethod
    def of(cls, url: str) -> "Sentinels":
        """Raises `ValueError` unless it is like `redis+sentinel://HOST:PORT,HOST:PORT/NAME/0`."""
        parts = urlsplit(url)
        user, at, hosts = parts.netloc.rpartition("@")
        name, _, database = parts.path.strip("/").partition("/")
        places = [urlsplit(f"//{host}") for host in hosts.split(",")]
        addresses = [(each.hostname, each.port or _PORT) for each in places if each.hostname]
        if not name or len(addresses) < len(places):
            raise ValueError("a host or the primary's name is missing")
        scheme = parts.scheme.removesuffix(_SUFFIX)
        server_url = f"{scheme}://{user}{at}{places[0].netloc}/{database}?{parts.query}"
        return cls(addresses, unquote(name), server_url)

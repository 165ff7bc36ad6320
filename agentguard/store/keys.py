"""What a store knows of its keys. None of it is of use to someone who lacks the key."""

import hashlib

from agentguard.db.location import Server
from agentguard.db.protocol import Connection
from agentguard.privacy.labels import pseudonym
from agentguard.privacy.shapes import PSEUDONYM_PREFIX
from agentguard.runtime.errors import UserError

_OWN = "own"
_ADD = "INSERT INTO store_keys VALUES {} ON CONFLICT DO NOTHING"


def check(db: Connection, server: Server, *, claim: bool = False) -> None:
    """Refuse a key other than the fleet's. With `claim`, the first that is offered becomes it.

    Under two keys one label would have two pseudonyms, and an erasure would miss one of them.
    """
    proof = _digest(server.key, _OWN)
    if claim:
        db.insert(_ADD, [(_OWN, proof)])
    found = db.execute("SELECT value FROM store_keys WHERE name = ?", (_OWN,)).fetchone()
    if found and found[0] != proof:
        raise UserError(
            f"AGENTGUARD_STORE_KEY (the setting store_key) is not the key that {server} was first "
            "written with. Give every host the same one."
        )


def keep_imported(db: Connection, key: bytes, imported: bytes) -> None:
    """Pseudonyms cannot be made anew, so an imported store's key is kept, encrypted under ours."""
    name = _digest(imported, "name").hex()
    db.insert(_ADD, [(name, _masked(imported, key, name))])


def imported_keys(db: Connection, key: bytes) -> list[bytes]:
    rows = db.execute("SELECT name, value FROM store_keys WHERE name != ?", (_OWN,))
    return [_masked(value, key, name) for name, value in rows]


def _digest(key: bytes, purpose: str) -> bytes:
    return hashlib.blake2b(purpose.encode(), key=key, digest_size=32, person=b"store_keys").digest()


def _masked(secret: bytes, key: bytes, name: str) -> bytes:
    """Its own inverse. Each name, and so each mask, serves one secret."""
    return bytes(a ^ b for a, b in zip(secret, _digest(key, name), strict=True))


def alias(key: bytes, hashed: str) -> str:
    """What leads from a value's hash in a ledger to its pseudonym, for one who has the key."""
    return pseudonym(key, f"ledger {hashed}").removeprefix(PSEUDONYM_PREFIX)

"""Our own failures never reach the agent: each kind is logged once, and counted."""

import logging
import sqlite3
import traceback
from collections import Counter
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from agentguard.engine.trips import CircuitBreakerException
from agentguard.runtime.errors import SettingsError
from agentguard.runtime.state import after_fork
from agentguard.runtime.waiting import is_from_host

P = ParamSpec("P")
T = TypeVar("T")

log = logging.getLogger("agentguard")

counts: Counter[str] = Counter()
"""Losses in this process, by kind. The recorder adds them to the store for `agentguard doctor`."""

bugs: list[str] = []
"""The first unexpected exceptions that were swallowed."""

_warned: set[str] = set()
_MAX_REMEMBERED = 1000

after_fork(counts.clear)


def warn_once(key: str, message: str) -> None:
    if key not in _warned and len(_warned) < _MAX_REMEMBERED:
        _warned.add(key)
        log.warning("agentguard: %s", message)


def lost(kind: str, message: str, count: int = 1) -> None:
    """Note a loss that the surroundings caused, such as a full disk or a dead collector."""
    counts[kind] += count
    warn_once(kind, message)


def describe(error: BaseException) -> str:
    """Name an error without its message, which may quote the user's text."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    if isinstance(error, sqlite3.OperationalError):
        return str(error)
    return type(error).__name__


def bug(where: str, error: BaseException) -> None:
    """Note an exception that we did not expect. One that is the host's own is raised again."""
    if is_from_host(error):
        raise error
    counts["internal_errors"] += 1
    frames = "".join(traceback.format_tb(error.__traceback__))
    report = f"internal error in {where} ({describe(error)}); the agent goes on.\n{frames}"
    if len(bugs) < _MAX_REMEMBERED:
        bugs.append(report)
    warn_once(f"bug in {where}", report)


def contained(
    callback: Callable[P, T], trips_as: type[CircuitBreakerException] = CircuitBreakerException
) -> Callable[P, T | None]:
    """`callback`, but it raises only a trip (as `trips_as`) or a bad setting, and logs the rest."""

    @wraps(callback)
    def call(*args: P.args, **kwargs: P.kwargs) -> T | None:
        try:
            return callback(*args, **kwargs)
        except (trips_as, SettingsError):
            raise
        except CircuitBreakerException as error:
            raise trips_as(error.trip) from error.__cause__
        except Exception as error:
            bug(callback.__name__, error)
            return None

    return call

"""The Guards that nobody holds: those of handlers built from settings, and the global one."""

import os
from functools import lru_cache
from typing import Unpack

import _agentguard_boot

from agentguard.guard import Guard
from agentguard.runtime import faults
from agentguard.runtime.errors import SettingsError
from agentguard.runtime.state import ProcessLock
from agentguard.settings import Options, load, values

_lock = ProcessLock()
_installed: Guard | None = None
_from_environment: dict[str, Guard | None] = {}

_shared = lru_cache(maxsize=256)(Guard.from_settings)


def guard_for(guard: Guard | None, settings: Options) -> Guard:
    """What a handler's arguments stand for. Equal settings give one Guard."""
    if guard is None:
        resolved = load(**settings)
        with _lock:
            return _shared(resolved)
    if not isinstance(guard, Guard):
        raise SettingsError(
            f"Expected a Guard, not {type(guard).__name__}. Pass settings by name: max_cost=0.50."
        )
    if settings:
        raise SettingsError(f"Pass a Guard or settings ({', '.join(settings)}), not both.")
    return guard


def install(guard: Guard | None = None, **settings: Unpack[Options]) -> Guard:
    """Guard every LangChain and LlamaIndex run of this process, in place of an earlier install."""
    global _installed
    _installed = guard_for(guard, settings)
    _agentguard_boot.activate(install=True)
    return _installed


def uninstall() -> None:
    """Undo `install`. The `AGENTGUARD` variable, if it is on, applies again."""
    global _installed
    _installed = None


def global_guard() -> Guard | None:
    """The Guard for runs that have no handler. Raises `SettingsError` until a bad one is fixed."""
    if _installed is not None:
        return _installed
    value = os.environ.get("AGENTGUARD", "").strip()
    if value not in _from_environment:
        with _lock:
            if value not in _from_environment:
                _from_environment[value] = _switch_on(value) if value else None
    return _from_environment[value]


def _switch_on(value: str) -> Guard | None:
    try:
        if not values.switch(value):
            return None
    except ValueError as error:
        raise SettingsError(f"Bad value in AGENTGUARD: {error}") from None
    guard = guard_for(None, {})
    shown = {name: text for name, text, _ in guard.settings.shown()}
    limits = ", ".join(f"{name}={shown[name]}" for name in ("mode", "max_cost", "max_steps"))
    # Not INFO, which a program that has not set up logging would never show.
    faults.log.warning("agentguard: guarding every run of this process (%s).", limits)
    return guard

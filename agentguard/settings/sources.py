"""Where settings come from. A typo in any source is an error, never an unguarded agent."""

import os
import re
import tomllib
from collections.abc import Iterator
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Any

from agentguard.runtime.errors import SettingsError
from agentguard.settings.table import READERS, Settings

_PREFIX = "AGENTGUARD_"
_CONFIG = "AGENTGUARD_CONFIG"
_OURS = re.compile(r"agent_?guard_", re.IGNORECASE)
# Kubernetes injects these for a service whose name starts with "agentguard".
_INJECTED = re.compile(r"(?:^|_)(?:service_(?:host|port).*|port(?:_\d+_.*)?)$")

_Entry = tuple[str, object, str]  # A setting's name, its value, and where it came from.


def load(**arguments: object) -> Settings:
    given = [(name, value, "an argument") for name, value in arguments.items()]
    resolved: dict[str, Any] = {}
    sources = {}
    for name, value, source in (*_from_file(), *_from_environment(), *given):
        if name not in READERS:
            raise SettingsError(f"Unknown setting {name!r} in {source}.{_hint(name)}")
        try:
            resolved[name] = READERS[name](value)
        except ValueError as error:
            raise SettingsError(f"Bad value for {name} in {source}: {error}") from None
        sources[name] = source
    return Settings(**resolved, sources=sources)


def _hint(name: str) -> str:
    meant = _meant(name.lower())
    return f" Did you mean {meant}?" if meant else f" The settings are: {', '.join(READERS)}."


@lru_cache(maxsize=256)
def _meant(name: str) -> str | None:
    """The setting that `name` looks like a misspelling of."""
    names = [*READERS, "config"]
    related = name.startswith("max") or {"cost", "steps", "budget"} & set(name.split("_"))
    close = get_close_matches(name, names, n=1, cutoff=0.3 if related else 0.75)
    return close[0] if close else None


def _from_environment() -> Iterator[_Entry]:
    for variable in os.environ:
        prefix = _OURS.match(variable)
        if prefix is None or variable == _CONFIG:
            continue
        name, value = variable[prefix.end() :].lower(), os.environ[variable]
        if name in READERS and variable == _PREFIX + name.upper():
            if value.strip():  # Compose files and shells spell "unset" as an empty value.
                yield name, value, variable
        elif not _INJECTED.search(name) and (meant := _meant(name)):
            raise SettingsError(
                f"Unknown variable {variable}. Did you mean {_PREFIX}{meant.upper()}?"
            )


def _from_file() -> Iterator[_Entry]:
    named = os.environ.get(_CONFIG, "").strip()
    path = Path(named or "agentguard.toml").expanduser()
    if not named and not path.exists():
        return
    path = path.absolute()
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        origin = f" (from {_CONFIG})" if named else ""
        raise SettingsError(f"Cannot read {path}{origin}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SettingsError(f"Cannot read {path}: save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{path} is not valid TOML: {error}") from None
    for name, value in table.items():
        if name == "home" and isinstance(value, str) and value.strip():
            value = path.parent / Path(value.strip()).expanduser()
        yield name, value, str(path)

"""What reaches into pytest's internals."""

from pathlib import Path

import pytest


def session_folder(config: pytest.Config) -> Path:
    """The temporary folder that all of a session's processes share.

    pytest offers its factory only as a fixture, and a run must be open before any fixture is.
    """
    own: Path = config._tmp_path_factory.getbasetemp()  # type: ignore[attr-defined]
    return own.parent if hasattr(config, "workerinput") else own


def forget_skip(item: pytest.Item) -> None:
    """pytest keeps what a `TestCase` raised apart, and reports that in place of our failure."""
    kept = getattr(item, "_excinfo", None) or []
    kept[:] = [each for each in kept if not isinstance(each.value, pytest.skip.Exception)]

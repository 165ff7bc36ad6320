"""What reaches into pytest's internals."""

from pathlib import Path

import pytest


def session_folder(config: pytest.Config) -> Path:
    """The temporary folder that all of a session's processes share.

    pytest offers its factory only as a fixture, and a run must be open before any fixture is.
    """
    own: Path = config._tmp_path_factory.getbasetemp()  # type: ignore[attr-defined]
    return own.parent if hasattr(config, "workerinput") else own

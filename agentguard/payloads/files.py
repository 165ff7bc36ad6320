"""Takes out the files that travel as text, as in a tool's JSON. No scrubber can read them."""

import re
from typing import Any

FILE_MARK = "[a file, not stored]"

# Base64, which may be wrapped into lines, in text that may itself be JSON.
_BASE64 = re.compile(
    r"(?:(?<![\w+/\\-])|(?<=\\n))[\w+/-]{64,}+"
    r"(?:(?:(?:\r?\n|(?:\\r)?\\n)[\w+/-]{60,76}+(?![\w+/-]))++(?:(?:\r?\n|(?:\\r)?\\n)[\w+/-]+=)?)?"
    r"={0,2}",
    re.ASCII,
)
# How PNG, JPEG, GIF, PDF, RIFF, MP3, Ogg, FLAC, zip and gzip begin.
_FILE_STARTS = (
    *("iVBORw0K", "/9j/", "_9j_", "R0lGOD", "JVBERi", "UklGR"),
    *("SUQz", "T2dnUw", "ZkxhQw", "UEsDB", "H4sI"),
)
_LONGER_THAN_A_TOKEN = 1024


def without_files(value: Any) -> Any:
    if isinstance(value, str):
        return _BASE64.sub(_mark_if_file, value) if _has_a_long_word(value) else value
    if isinstance(value, dict):
        return {key: without_files(item) for key, item in value.items()}
    return [*map(without_files, value)] if isinstance(value, list) else value


def _has_a_long_word(text: str) -> bool:
    """Most text has none, and this is far quicker than the search."""
    return max(map(len, text.split()), default=0) >= 64


def _mark_if_file(found: re.Match[str]) -> str:
    run = found[0]
    is_declared = found.string.endswith(";base64,", 0, found.start())
    is_mixed = len(run) > _LONGER_THAN_A_TOKEN and run.lower() != run != run.upper()
    return FILE_MARK if is_declared or is_mixed or run.startswith(_FILE_STARTS) else run

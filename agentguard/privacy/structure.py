"""The texts within a JSON-like value, each with what its key or its column says about it."""

from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from agentguard.privacy.recognizers.keys import Hint, are_titles, hint_of, hint_within
from agentguard.runtime.errors import UserError

MAX_DEPTH = 200

Change = Callable[[str, Hint | None], str]


def map_texts(value: Any, hint: Hint | None, change: Change, depth: int = 0) -> Any:
    """A copy of `value` with `change(text, hint)` applied to each string, key and number."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return change(value, hint)
    if depth > MAX_DEPTH:
        raise UserError(
            f"Cannot scrub a value that holds itself, or is over {MAX_DEPTH} levels deep."
        )
    if isinstance(value, Mapping):
        return _map_items(value, hint, change, depth + 1)
    if isinstance(value, list | tuple | set | frozenset):
        columns = _title_hints(value)
        items = [
            _map_row(item, _pair_hints(item) or (columns if at else []), hint, change, depth + 1)
            for at, item in enumerate(value)
        ]
        return tuple(items) if isinstance(value, tuple) else items
    if isinstance(value, int | float | Decimal):
        text = str(value).removesuffix(".0")
        changed = change(text, hint) if hint or len(text) > 5 else text
        return value if changed == text else changed
    if isinstance(value, bytes | bytearray):
        return change(value.decode(errors="backslashreplace"), hint)
    return change(str(value), hint)


def _title_hints(rows: object) -> list[Hint | None]:
    """A spreadsheet comes as a list of rows, the first of which names the columns."""
    match rows:
        case [[str(), str(), *_] as titles, [_, _, *_], *_]:
            hints = [hint_of(title) if isinstance(title, str) else None for title in titles]
            return hints if are_titles(hints) else []
    return []


def _pair_hints(item: object) -> list[Hint | None]:
    """Headers come as a list of pairs: [("X-Api-Key", "…")]."""
    match item:
        case [str(key), str()] if (hint := hint_of(key)) and hint.kind == "SECRET":
            return [None, hint]
    return []


def _map_row(
    row: Any, hints: list[Hint | None], outer: Hint | None, change: Change, depth: int
) -> Any:
    """If `row` has a cell for each of `hints`, each is under its own."""
    if not (isinstance(row, list | tuple) and hints and len(row) == len(hints)):
        return map_texts(row, outer, change, depth)
    cells = zip(row, hints, strict=True)
    items = [map_texts(cell, hint or outer, change, depth + 1) for cell, hint in cells]
    return tuple(items) if isinstance(row, tuple) else items


def _map_items(
    value: Mapping[Any, Any], hint: Hint | None, change: Change, depth: int
) -> dict[Any, Any]:
    # As in {"name": "API_KEY", "value": …}, which AWS writes with capitals.
    label = next((value[key] for key in ("name", "key", "Name", "Key") if key in value), None)
    titles = value.get("columns")
    columns = [hint_of(str(title)) for title in titles] if isinstance(titles, list) else []
    copy: dict[Any, Any] = {}
    for key, item in value.items():
        named = key in ("value", "Value") and isinstance(label, str)
        own = hint_within(hint, str(label if named else key))
        if key == "auth" and isinstance(item, list | tuple):  # A user and a password.
            own = Hint("SECRET", True)
        new_key = map_texts(key, None, change, depth)
        # Two spellings of one value share a placeholder, and neither entry may be lost.
        while new_key in copy:
            new_key = f"{new_key} ({len(copy)})"
        if columns and key in ("rows", "data") and isinstance(item, list):
            copy[new_key] = [_map_row(row, columns, own, change, depth + 1) for row in item]
        else:
            copy[new_key] = map_texts(item, own, change, depth)
    return copy

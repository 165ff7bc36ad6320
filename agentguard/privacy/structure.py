"""The texts within a JSON-like value, each with what its key or its column says about it."""

from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from typing import Any

from agentguard.privacy.recognizers.commands import marked_arguments
from agentguard.privacy.recognizers.keys import (
    Hint,
    are_titles,
    hint_of,
    hint_of_label,
    hint_of_labels,
    hint_within,
    is_label_key,
    is_value_key,
)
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
        columns, marked = _title_hints(value), _argument_hints(value)
        items = [
            _map_row(
                item,
                _pair_hints(item) or (columns if at else []),
                marked.get(at, hint),
                change,
                depth + 1,
            )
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
            hints = [hint_of_label(title) if isinstance(title, str) else None for title in titles]
            return hints if are_titles(hints) else []
    return []


def _argument_hints(items: Collection[object]) -> dict[int, Hint]:
    """A command comes as a list of arguments: ["mongosh", "--password", "…"]."""
    arguments = [item for item in items if isinstance(item, str)]
    if len(arguments) < len(items):
        return {}
    return {at: hint for at, _, hint in marked_arguments(arguments)}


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


def _column_hints(columns: object) -> list[Hint | None]:
    """Each column is a title, or a record that names it."""
    if not isinstance(columns, list):
        return []
    return [_sibling_hint(c) if isinstance(c, Mapping) else hint_of_label(str(c)) for c in columns]


def _sibling_hint(record: Mapping[Any, Any]) -> Hint | None:
    """As in {"name": "API_KEY", "value": …} and {"selector": "#password", "text": …}."""
    return hint_of_labels(v for k, v in record.items() if isinstance(v, str) and is_label_key(k))


def _holds_secrets(record: Mapping[Any, Any], key: object, item: object) -> bool:
    """What is secret only by its company: a login's parts, the data of a Kubernetes Secret."""
    if key == "auth":
        return isinstance(item, list | tuple)
    if key == "pass":  # Beside a user, it is no test's result.
        return "user" in record or "username" in record
    return key in ("data", "stringData") and record.get("kind") == "Secret"


def _map_items(
    value: Mapping[Any, Any], hint: Hint | None, change: Change, depth: int
) -> dict[Any, Any]:
    columns = _column_hints(value.get("columns") or value.get("headers"))
    copy: dict[Any, Any] = {}
    for key, item in value.items():
        holds_value = is_value_key(key) or (key == "input" and isinstance(item, str))
        own = (holds_value and _sibling_hint(value)) or hint_within(hint, str(key))
        if _holds_secrets(value, key, item):
            own = Hint("SECRET", True)
        new_key = map_texts(key, None, change, depth)
        # Two spellings of one value share a placeholder, and neither entry may be lost.
        while new_key in copy:
            new_key = f"{new_key} ({len(copy)})"
        if columns and key in ("rows", "data", "values", "records") and isinstance(item, list):
            copy[new_key] = [_map_row(row, columns, own, change, depth + 1) for row in item]
        else:
            copy[new_key] = map_texts(item, own, change, depth)
    return copy

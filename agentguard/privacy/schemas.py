"""Scrubbing a tool's schema, where a parameter named `password` is no password."""

from collections.abc import Callable
from typing import Any

_DECLARATIONS = ("properties", "$defs", "definitions")
_SAMPLES = ("default", "const", "enum", "example", "examples")
_AS_LIST = " list"


def scrub_schema(schema: object, scrub: Callable[[Any], Any]) -> object:
    """All of it is scrubbed, but a parameter's name tells only about its sample values."""
    return _restore(scrub(_disguise(schema)))


def _disguise(node: Any) -> Any:
    if isinstance(node, list):
        return [_disguise(item) for item in node]
    if not isinstance(node, dict):
        return node
    made: dict[str, Any] = {}
    for key, value in node.items():
        if key in _DECLARATIONS and _declares(value):
            made[key + _AS_LIST] = [_declaration(*pair) for pair in value.items()]
        else:
            made[key] = _disguise(value)
    return made


def _declares(value: object) -> bool:
    return isinstance(value, dict) and all(isinstance(each, dict) for each in value.values())


def _declaration(name: str, schema: dict[str, Any]) -> list[Any]:
    rules = {key: value for key, value in schema.items() if key not in _SAMPLES}
    samples = [[key, {name: value}] for key, value in schema.items() if key in _SAMPLES]
    return [name, _disguise(rules), samples]


def _restore(node: Any) -> Any:
    if isinstance(node, list):
        return [_restore(item) for item in node]
    if not isinstance(node, dict):
        return node
    made: dict[str, Any] = {}
    for key, value in node.items():
        if key.endswith(_AS_LIST) and (plain := key.removesuffix(_AS_LIST)) in _DECLARATIONS:
            made[plain] = {
                name: _restore(rules) | {kind: named.popitem()[1] for kind, named in samples}
                for name, rules, samples in value
            }
        else:
            made[key] = _restore(value)
    return made

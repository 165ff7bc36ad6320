"""The limits of the loop rules, and what users say about single tools."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from agentguard.engine.money import Dollars, parse_dollars, to_nanos

_LEAST = {"max_repeats": 2, "max_cycles": 2, "max_error_streak": 1, "max_no_progress": 1}
_LEAST_POLLS = 3  # It takes two results to see a change.


def _check_limit(name: str, value: object, least: int) -> None:
    if value is not None and (type(value) is not int or value < least):
        raise ValueError(f"{name} must be a whole number from {least} up, not {value!r}")


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolRule:
    """How the loop rules treat one tool, and what a call to it costs."""

    polls: bool | None = None
    """True: repeats have no limit while the result advances. False: no result excuses a repeat."""
    max_repeats: int | None = None
    """This tool's own limit. None leaves the general one, as for the three that follow."""
    max_cycles: int | None = None
    max_error_streak: int | None = None
    max_no_progress: int | None = None
    ignore: Collection[str] = ()
    """Arguments that make no difference, such as `request_id` or, nested, `meta.sent_at`."""
    is_error: Callable[[Any], bool] | None = None
    """Says whether a result is an error, in place of the built-in test."""
    fee: Dollars = 0
    """Dollars for each call."""
    fee_nanos: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not isinstance(self.polls, bool | None):
            raise ValueError(f"polls must be true or false, not {self.polls!r}")
        for name, least in _LEAST.items():
            _check_limit(name, getattr(self, name), least)
        if self.is_error is not None and not callable(self.is_error):
            raise ValueError(f"is_error must be a function of the result, not {self.is_error!r}")
        ignore = (self.ignore,) if isinstance(self.ignore, str) else self.ignore
        if not isinstance(ignore, list | tuple | set | frozenset) or not all(
            isinstance(name, str) and name for name in ignore
        ):
            raise ValueError(f"ignore must be a list of argument names, not {self.ignore!r}")
        try:
            fee = parse_dollars(self.fee)
        except ValueError as error:
            raise ValueError(f"fee: {error}") from None
        object.__setattr__(self, "ignore", tuple(sorted(set(ignore))))
        object.__setattr__(self, "fee", fee)
        object.__setattr__(self, "fee_nanos", to_nanos(fee))


NO_RULE = ToolRule()


def parse_tools(value: object) -> Mapping[str, ToolRule]:
    """Read a mapping from tool names to `ToolRule` objects or tables of their fields."""
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise ValueError(
            f"expected tool names and their rules, such as {{'job_status': ToolRule(polls=True)}}, "
            f"not {value!r}"
        )
    return {name: _parse_tool(name, rule) for name, rule in value.items()}


def _parse_tool(name: object, rule: object) -> ToolRule:
    if not isinstance(name, str):
        raise ValueError(f"expected a tool's name as the key, not a {type(name).__name__}")
    if isinstance(rule, ToolRule):
        return rule
    if not isinstance(rule, Mapping):
        raise ValueError(f"{name}: expected a ToolRule or a table of its fields, not {rule!r}")
    known = [each.name for each in fields(ToolRule) if each.init]
    for key in rule:
        if key not in known:
            raise ValueError(f"{name}: unknown key {key!r}; the keys are {', '.join(known)}")
    try:
        return ToolRule(**rule)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


@dataclass(frozen=True, slots=True)
class LoopLimits:
    """None turns a rule off, except for tools that have their own limit."""

    max_repeats: int | None = 3
    max_cycles: int | None = 3
    max_error_streak: int | None = 6
    max_no_progress: int | None = 9
    max_polls: int | None = 20
    tools: Mapping[str, ToolRule] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        for name, least in _LEAST.items():
            _check_limit(name, getattr(self, name), least)
        _check_limit("max_polls", self.max_polls, 2)

    def rule(self, tool: str) -> ToolRule:
        return self.tools.get(tool, NO_RULE)

    def while_polling(self, limit: int | None) -> int | None:
        """`limit`, raised for repeats that their results excuse."""
        return limit and self.max_polls and max(limit, self.max_polls, _LEAST_POLLS)

    def repeats_of(self, rule: ToolRule, general: int | None) -> int | None:
        """The limit on identical calls of a tool with this rule, where others have `general`."""
        if rule.max_repeats:
            return max(rule.max_repeats, _LEAST_POLLS) if rule.polls else rule.max_repeats
        return self.while_polling(general) if rule.polls else general

    def stretched(self, limit: int | None, rules: Iterable[ToolRule]) -> int | None:
        """`limit`, raised so that no other rule cuts short the repeats that a tool is allowed."""
        allowed = [limit, *(self.repeats_of(rule, limit) for rule in rules)]
        return None if None in allowed else max(filter(None, allowed))

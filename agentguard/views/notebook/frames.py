"""Data frames whose columns can be summed and plotted as they come."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pandas import DataFrame

# Amounts are `Decimal`, and a column that is all None would have no type.
_FLOATS = """cost cost_per_call cost_per_run cost_per_success choosing_cost inside_cost
    carrying_cost turn_cost revenue margin margin_rate success_rate error_rate latency p50 p95
    p99"""
_TYPES = dict.fromkeys(_FLOATS.split(), "float64") | dict.fromkeys(
    ("parent_id", "step", "chosen_by"), "Int64"
)


def frame(records: Iterable[Mapping[str, Any]], columns: list[str]) -> "DataFrame":
    import pandas

    made = pandas.DataFrame(list(records), columns=columns)
    return made.astype({name: _TYPES[name] for name in columns if name in _TYPES})

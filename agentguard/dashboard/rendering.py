"""Templates. Every value is escaped, and no page marks one as safe."""

import shlex
from collections.abc import Iterable
from functools import cache
from importlib.metadata import version
from typing import Any, NamedTuple

import jinja2

from agentguard.store.demo import NOTICE
from agentguard.store.filters import OUTCOMES, REASONS
from agentguard.views import columns, display, wording
from agentguard.views.shell import runnable


class Page(NamedTuple):
    template: str
    values: dict[str, Any]
    status: int = 200


def share(part: float | None, whole: float | None) -> float:
    """A bar's length, in percent."""
    return round(min(100, 100 * float(part) / float(whole)), 2) if part and whole else 0


def amounts(rows: Iterable[Any], attribute: str) -> list[str]:
    """One column of costs."""
    return columns.aligned(display.cost(getattr(row, attribute), row) for row in rows)


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("agentguard.dashboard"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(
    columns=columns,
    display=display,
    wording=wording,
    share=share,
    amounts=amounts,
    runnable=runnable,
    quoted=shlex.quote,
    outcomes=OUTCOMES,
    reasons=REASONS,
    demo_notice=NOTICE,
)


def render(page: Page, **common: Any) -> str:
    template = _templates.get_template(page.template)
    return template.render(page.values, plotly_version=_plotly_version(), **common)


@cache
def _plotly_version() -> str:
    return version("plotly")

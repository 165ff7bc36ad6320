"""The reference pages keep in step with the code. Each failure says what to add, and where."""

import inspect
import pkgutil
import re
from importlib import import_module
from typing import get_args

import pytest

from agentguard import CircuitBreakerException, Trip, reports, scopes
from agentguard.engine.trips import Reason
from agentguard.settings.table import READERS
from agentguard.store import figures, rows
from tests.support import cli_reference
from tests.support.docs import PAGES

PACKAGES = ["agentguard", "agentguard_langchain", "agentguard_llamaindex"]

# The headings of api.md that are not in a package's `__all__`.
OTHERS = {
    "agentguard.reports.trace": reports.trace,
    "RunScope": scopes.RunScope,
    "ModelScope": scopes.ModelScope,
    "ToolScope": scopes.ToolScope,
    "RunRow": rows.RunRow,
    "SpanRow": rows.SpanRow,
}

# Members with no underscore that are only for agentguard's own modules.
INTERNAL = {
    "agentguard.Guard": {"from_settings"},
    "agentguard.Budget": {"account", "applies_to"},
    "agentguard.ToolRule": {"fee_nanos", "repeats"},
    "agentguard.Trip": {"incident"},
}

# What a function takes or returns that its signature does not show.
UNSIGNED = {
    "agentguard.runs": reports.Filters.__annotations__,
    "agentguard.stats": f"{figures.ToolRow.FIELDS} {figures.TaskRow.FIELDS}".split(),
    "agentguard.CircuitBreakerException": vars(
        CircuitBreakerException(Trip("", "repeat", "", None, None, 0, 0))
    ),
}


def read(page):
    return PAGES[page].read_text(encoding="utf-8")


def words_in_code(text):
    prose = re.sub(r"^```.*?^```", "", text, flags=re.MULTILINE | re.DOTALL)
    return set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", prose))))


def first_column(text):
    return set(re.findall(r"^\| `(\w+)", text, re.MULTILINE))


SECTIONS = dict(re.findall(r"^### `(.+?)`\n(.*?)(?=^#|\Z)", read("api.md"), re.M | re.DOTALL))


def parameters(function):
    return set(inspect.signature(function).parameters) - {"self"}


def names_of(heading):
    """The parameters and members that a section has to mention."""
    target = OTHERS.get(heading) or pkgutil.resolve_name(heading)
    if not inspect.isclass(target) or heading.endswith(("Handler", "Middleware")):  # A framework's.
        return parameters(target)
    if issubclass(target, rows.Exported):
        return set(target.FIELDS.split())
    members = {name for name in vars(target) if name[0] != "_"} - INTERNAL.get(heading, set())
    methods = [each for name in members if inspect.isfunction(each := getattr(target, name))]
    if heading not in OTHERS and not issubclass(target, Exception):  # Users build it.
        methods.append(target)
    return members.union(*map(parameters, methods)) - INTERNAL.get(heading, set())


def test_the_api_page_has_a_section_for_each_public_name_and_no_other():
    public = {
        f"{package}.{name}" for package in PACKAGES for name in import_module(package).__all__
    }
    assert set(SECTIONS) == public | set(OTHERS), "In docs/api.md, each is a heading: ### `NAME`"


@pytest.mark.parametrize("heading", SECTIONS)
def test_an_api_section_has_every_parameter_and_member_and_no_other(heading):
    names, text = names_of(heading) | set(UNSIGNED.get(heading, ())), SECTIONS[heading]
    missing = names - words_in_code(text)
    assert not missing, f"Mention these in backticks, under {heading} in docs/api.md"
    gone = (first_column(text) | set(re.findall(r"(\w+)=", text))) - names
    assert not gone, f"docs/api.md lists these under {heading}, and the code does not have them"


def test_the_cli_page_has_every_command_and_option():
    assert read("cli.md") == cli_reference.page(), f"Run `{cli_reference.REGENERATE}`"


def test_the_settings_page_has_a_row_for_each_setting_and_no_other():
    assert first_column(read("settings.md")) == set(READERS), "Update docs/settings.md"


def test_the_runs_page_explains_every_reason_for_a_trip():
    assert set(get_args(Reason)) <= words_in_code(read("runs.md")), "Add it to docs/runs.md"

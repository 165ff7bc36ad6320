"""Stop runaway agents, and price every step."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from agentguard.control import pause, resume, set_budget, stop, top, unset_budget
    from agentguard.cost.budgets import Budget
    from agentguard.engine.rules import ToolRule
    from agentguard.engine.trips import CircuitBreakerException, Trip
    from agentguard.guard import Guard
    from agentguard.registry import install, uninstall
    from agentguard.reports import compare, runs, stats
    from agentguard.runtime.errors import SettingsError
    from agentguard.scopes import current_run
    from agentguard.scrubbing import scrub
    from agentguard.watchdog import AgentWatchdog

__all__ = [
    "AgentWatchdog",
    "Budget",
    "CircuitBreakerException",
    "Guard",
    "SettingsError",
    "ToolRule",
    "Trip",
    "compare",
    "current_run",
    "install",
    "pause",
    "resume",
    "runs",
    "scrub",
    "set_budget",
    "stats",
    "stop",
    "top",
    "uninstall",
    "unset_budget",
]

# Loaded on first use, so that the CLI starts at once and an agent never imports Presidio.
_HOMES = {
    "AgentWatchdog": "watchdog",
    "Budget": "cost.budgets",
    "CircuitBreakerException": "engine.trips",
    "Guard": "guard",
    "SettingsError": "runtime.errors",
    "ToolRule": "engine.rules",
    "Trip": "engine.trips",
    "compare": "reports",
    "current_run": "scopes",
    "install": "registry",
    "pause": "control",
    "resume": "control",
    "runs": "reports",
    "scrub": "scrubbing",
    "set_budget": "control",
    "stats": "reports",
    "stop": "control",
    "top": "control",
    "uninstall": "registry",
    "unset_budget": "control",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'agentguard' has no attribute {name!r}")
        return getattr(import_module(f"agentguard.{_HOMES[name]}"), name)

    def __dir__():
        return __all__

"""Stops repeated tool calls and enforces a step limit, with no framework and nothing stored."""

from agentguard.engine.messages import ToolCall
from agentguard.runtime.errors import SettingsError
from agentguard.settings import Settings
from agentguard.settings.table import READERS
from agentguard.tracking.policy import Policy
from agentguard.tracking.span import Span
from agentguard.tracking.tool import ToolSpan


class AgentWatchdog:
    """Watches one run. Call `inspect_action` before each tool call."""

    def __init__(
        self, max_consecutive_duplicates: int | None = 3, max_total_steps: int | None = 15
    ) -> None:
        settings = Settings(
            max_repeats=_read(
                "max_consecutive_duplicates", "max_repeats", max_consecutive_duplicates
            ),
            max_steps=_read("max_total_steps", "max_steps", max_total_steps),
        )
        self._root = Span(None, "watchdog", "agent").open(Policy(settings))

    def inspect_action(self, tool_name: str, arguments: object = None) -> None:
        """Raise `CircuitBreakerException` if this call must not run, and for every later one."""
        ToolSpan(self._root, call=ToolCall("", tool_name, arguments)).start(None).close()


def _read(argument: str, setting: str, value: object) -> int | None:
    try:
        limit = READERS[setting](value)
    except ValueError as error:
        raise SettingsError(f"Bad value for {argument}: {error}") from None
    assert isinstance(limit, int | None)
    return limit

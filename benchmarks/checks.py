"""What the scripts that pass or fail share."""

import os
import sys


def forget_settings() -> None:
    """The caller's own limits, store and tracers must not reach what is checked."""
    for name in list(os.environ):
        if name.startswith(("AGENTGUARD", "LANGSMITH_", "LANGCHAIN_", "OTEL_")):
            del os.environ[name]


class Checks:
    """Prints each figure as it comes, and exits with whether all held."""

    def __init__(self) -> None:
        self._failed: list[str] = []
        self._topic = ""

    def topic(self, title: str) -> None:
        self._topic = title
        print(f"\n{title}", flush=True)

    def expect(self, holds: object, figure: str) -> bool:
        print(f"  {'ok  ' if holds else 'FAIL'} {figure}", flush=True)
        if not holds:
            self._failed.append(f"{self._topic}: {figure.splitlines()[0]}")
        return bool(holds)

    def exit(self) -> None:
        if self._failed:
            sys.exit("\n".join(["\nFailed:", *self._failed]))
        print("\nAll held.")

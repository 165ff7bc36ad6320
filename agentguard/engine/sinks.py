"""Where a run reports what happens in it."""

from typing import Literal

from agentguard.engine.records import RunRecord, SpanRecord
from agentguard.engine.trips import Trip

Part = Literal["input", "output", "error"]


class Sink:
    """Overrides what it cares about. Events come on the agent's path, in any thread."""

    def run_changed(self, run: RunRecord) -> None:
        """The run began, reopened, tripped, ended, or had its labels or its mark changed.

        Once it has ended, this also follows anything that is added to it.
        """

    def span_started(self, run: RunRecord, span: SpanRecord) -> None:
        """The span is open. Every span that starts ends once."""

    def span_ended(self, run: RunRecord, span: SpanRecord) -> None:
        """The span is final, and the run's totals include it."""

    def text(self, run: RunRecord, span: SpanRecord, part: Part, value: object) -> None:
        """Raw text of an open span.

        A model's input is a `PromptChange` and its output a `Message`. An error is a string.
        The rest (arguments, results, queries, documents) can be any value.
        """

    def tripped(self, run: RunRecord, trip: Trip) -> None:
        """The run has tripped, or would have in `observe` mode, or its ledger is down."""

    def hurry(self) -> None:
        """A flush is coming, after those of other sinks."""

    def flush(self, timeout: float | None) -> bool:
        """Wait until all is stored or sent, and say whether it is."""
        return True

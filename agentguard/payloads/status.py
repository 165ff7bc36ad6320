"""What `agentguard doctor` says about the worker."""

from dataclasses import dataclass

from agentguard.db.location import Location, folder_of
from agentguard.payloads.endpoint import worker_pid
from agentguard.payloads.texts import Texts
from agentguard.payloads.transcript import REASONS, Reason


@dataclass(frozen=True)
class WorkerStatus:
    pid: int | None
    pending: int
    withheld: dict[Reason, int]
    """Parts of spans that would be in the store now, had they not been withheld."""

    def __str__(self) -> str:
        running = f"running as process {self.pid}, with {self.pending:,} texts to scrub"
        lines = [running if self.pid else "not running; it starts when there is text to scrub"]
        lines += [f"{n:,} withheld: {REASONS[reason]}" for reason, n in self.withheld.items()]
        return "\n".join(lines)


def worker_status(location: Location) -> WorkerStatus:
    """Look at this host's worker for a store, without starting one."""
    pid, lacking = worker_pid(folder_of(location)), Texts(location).lacking()
    withheld = {reason: lacking[reason] for reason in REASONS if lacking[reason]}
    return WorkerStatus(pid, lacking["pending"], withheld)

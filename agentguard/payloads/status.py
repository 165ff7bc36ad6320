"""What `agentguard doctor` says about the worker."""

from dataclasses import dataclass
from pathlib import Path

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


def worker_status(home: Path) -> WorkerStatus:
    """Look at the worker of `home`, without starting one."""
    pid, lacking = worker_pid(home), Texts(home).lacking()
    if pid is None:
        lacking["worker_died"] += lacking.pop("pending", 0)
    withheld = {reason: lacking[reason] for reason in REASONS if lacking[reason]}
    return WorkerStatus(pid, lacking["pending"], withheld)

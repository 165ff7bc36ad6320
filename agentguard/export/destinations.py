"""Where alerts go, and what each place is told. None is told any text of the run."""

import asyncio
import html
import inspect
import socket
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Protocol
from urllib.parse import urlsplit

from agentguard.db.location import Location
from agentguard.engine.trips import Trip
from agentguard.export.grouping import Alert
from agentguard.export.incidents import alert_id
from agentguard.export.posting import post
from agentguard.privacy.labels import pseudonyms_for

_SLACK_CHARS = 3000
_PAGERDUTY_CHARS = 1024


class Destination(Protocol):
    @property
    def name(self) -> str:
        """What a log may call it."""

    @property
    def identity(self) -> str:
        """The same in every process that alerts it. It may be secret."""

    def send(self, alert: Alert, location: Location) -> str | None:
        """Return None once it is delivered, or else why it was not."""


@dataclass(frozen=True)
class Webhook:
    identity: str = field(repr=False)

    @property
    def name(self) -> str:
        return f"the webhook at {urlsplit(self.identity).hostname}"

    def send(self, alert: Alert, location: Location) -> str | None:
        facts = _facts(alert, location)
        about = {"run": facts["run_name"], "host": facts["host"]}
        pairs = ", ".join(f"{k}={v}" for k, v in [*about.items(), *facts["labels"].items()])
        lines = (" ".join(line.split()) for line in (facts["message"], pairs))
        # Slack reads <!channel> and <url|label> even where it reads no other markup.
        text = html.escape("\n".join(lines), quote=False)[:_SLACK_CHARS]
        block = {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}}
        body = {"text": text, "mrkdwn": False, "blocks": [block], "agentguard": facts}
        return post(self.identity, body)


@dataclass(frozen=True)
class PagerDuty:
    url: str
    identity: str = field(repr=False)
    name = "PagerDuty"

    def send(self, alert: Alert, location: Location) -> str | None:
        facts = _facts(alert, location)
        event = {
            "routing_key": self.identity,
            "event_action": "trigger",
            "dedup_key": alert.group_id,
            "client": "agentguard",
            "payload": {
                "summary": facts["message"][:_PAGERDUTY_CHARS],
                "source": facts["host"],
                "severity": "error" if alert.trip.enforced else "warning",
                "component": facts["run_name"],
                "class": alert.trip.reason,
                "custom_details": facts,
            },
        }
        return post(self.url, event)


def _facts(alert: Alert, location: Location) -> dict[str, Any]:
    run, trip = alert.run, alert.trip
    names = pseudonyms_for(location)
    return {
        "alert_id": alert_id(trip),
        "group_id": alert.group_id,
        "runs": alert.runs,
        "message": names.trip_message(run, trip),
        "reason": trip.reason,
        "enforced": trip.enforced,
        "run_id": trip.run_id,
        "run_name": names.name(run.name),
        "labels": names.labels(run.labels),
        "tool": trip.tool and names.name(trip.tool),
        "limit": trip.limit if isinstance(trip.limit, int | None) else float(trip.limit),
        "steps": trip.steps,
        "cost_usd": float(trip.cost),
        "host": names.name(socket.gethostname()),
    }


@dataclass(frozen=True)
class Callback:
    function: Callable[[Trip], object] = field(hash=False)  # A callable object may have no hash.
    position: int = field(compare=False)

    @property
    def name(self) -> str:
        return f"on_trip's {getattr(self.function, '__qualname__', type(self.function).__name__)}"

    @property
    def identity(self) -> str:
        return f"{getattr(self.function, '__module__', '')} {self.name} {self.position}"

    def send(self, alert: Alert, location: Location) -> str | None:
        try:
            result = self.function(alert.trip)
            if inspect.isawaitable(result):
                _await(result)
        except BaseException as error:  # A `sys.exit()` would end only our thread.
            # Its message may quote the address that it was posting to.
            frame = traceback.extract_tb(error.__traceback__)[-1]
            return f"it raised {type(error).__name__} at {frame.filename}:{frame.lineno}"
        return None


def _await(awaitable: Awaitable[object]) -> None:
    """On a loop of our own, since the trip may end the agent's."""
    loop = asyncio.new_event_loop()
    loop.set_default_executor(_SameThread())
    try:
        loop.run_until_complete(awaitable)
    finally:
        loop.close()


class _SameThread(ThreadPoolExecutor):
    """Pools take no work once Python is exiting, and asyncio needs one to look up a host."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        try:
            future.set_result(fn(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future

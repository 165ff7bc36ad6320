"""The demo's tools, and what its model says at each turn."""

import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from agentguard.engine.explain import LAST_TURN_NOTE
from agentguard.engine.messages import ToolCall

Turn = tuple[str, dict[str, str]] | str
"""A tool and its arguments, or a final answer."""


@dataclass(frozen=True)
class Script:
    name: str
    question: str
    turns: Sequence[Turn]
    """The last one is repeated for ever."""
    model: str = "gpt-4o"
    last_words: str = "I could not finish this. Please ask our support team."
    """Its answer when it is told that it has no more tools."""

    def reply(self, turn: int, heard: object = None) -> tuple[str, list[ToolCall]]:
        """The reply to a history that holds `turn` earlier ones, and ends with `heard`."""
        _wait(0.03)
        if heard == LAST_TURN_NOTE:
            return self.last_words, []
        planned = self.turns[min(turn, len(self.turns) - 1)]
        if isinstance(planned, str):
            return planned, []
        return "", [ToolCall(f"call_{random.getrandbits(48):x}", *planned)]


def _wait(typical_seconds: float) -> None:
    time.sleep(typical_seconds * random.lognormvariate(0, 0.5))


def fetch_url(url: str) -> str:
    """Fetch a web page."""
    _wait(0.04)
    if "/old/" in url:
        return "HTTPError: 404 Not Found\n" + "<li><a href='/help'>Try our help</a></li>\n" * 40
    return "Refunds are paid within 14 days to the card that was used for the order. " * 30


def search_docs(query: str) -> str:
    """Search the help centre."""
    _wait(0.02)
    return f"1 result for {query!r}: https://shop.example/help/refunds"


def lookup_order(order_id: str) -> str:
    """Look up an order."""
    _wait(0.005)
    return f'{{"id": "{order_id}", "email": "jane.doe@example.com", "status": "returned"}}'


TOOLS: list[Callable[..., str]] = [fetch_url, search_docs, lookup_order]

_GONE: Turn = "fetch_url", {"url": "https://shop.example/old/refunds"}
_SEARCH: Turn = "search_docs", {"query": "refund policy"}
_PAGE: Turn = "fetch_url", {"url": "https://shop.example/help/refunds"}
_ORDER: Turn = "lookup_order", {"order_id": "A-1042"}

RECOVERS = Script(
    "refund-policy",
    "How long does a refund take?",
    [_GONE, _SEARCH, _PAGE, "Refunds are paid within 14 days."],
)
LOOPS = Script(
    "refund-policy",
    "How long does a refund take?",
    [_GONE],
    last_words="I could not find out, because our page on refunds has moved.",
)
TAKES_THE_HINT = Script(RECOVERS.name, RECOVERS.question, [_GONE, _GONE, *RECOVERS.turns])
ORDER_STATUS = Script(
    "order-status",
    "I am Jane Doe (jane.doe@example.com). Where is order A-1042?",
    [_ORDER, "We have received your return."],
    "gpt-4o-mini",
)
REFUND = Script(
    "refund",
    "Refund order A-1042, and call me on +1 415 555 0132.",
    [_ORDER, _SEARCH, _PAGE, "Your refund is on its way."],
    "claude-sonnet-4-5",
)
DITHERS = Script("refund", "Refund order A-1042.", [_ORDER, *[_SEARCH, _GONE] * 3])

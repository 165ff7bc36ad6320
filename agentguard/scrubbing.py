"""Scrubbing in the caller's own process, for `agentguard.scrub` and the command line."""

from functools import lru_cache
from typing import TYPE_CHECKING, Any

from agentguard.privacy.options import ScrubOptions, find_model, model_missing
from agentguard.runtime.state import ProcessLock
from agentguard.settings import load

if TYPE_CHECKING:
    from agentguard.privacy.scrubber import Scrubber

_lock = ProcessLock()


def scrub(value: Any) -> Any:
    """Return a copy of a string or JSON-like value with personal data and secrets replaced.

    Within one call, one value keeps one placeholder, such as `<PERSON_1>`. Nothing is cut. The
    first call loads the name model, which takes a few seconds. Not every name is found.
    """
    options = load().scrub_options
    with _lock:
        scrubber = _scrubber(options)
        from agentguard.privacy.placeholders import Placeholders

        return scrubber.scrub(value, Placeholders(), cut=False)


@lru_cache(maxsize=1)
def _scrubber(options: ScrubOptions) -> "Scrubber":
    if find_model(options) is None:  # Say so before the seconds that Presidio takes to import.
        raise model_missing(options)
    from agentguard.privacy.scrubber import Scrubber

    return Scrubber(options)

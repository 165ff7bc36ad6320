"""One scrubber for the whole suite: loading its model takes seconds."""

from functools import cache

from agentguard.privacy.options import ScrubOptions, find_model
from tests.support.needs import require


@cache
def scrubber(options=ScrubOptions()):  # noqa: B008
    require(find_model(options), "the name model")
    from agentguard.privacy.scrubber import Scrubber

    return Scrubber(options)


def scrub(value, placeholders=None, **options):
    from agentguard.privacy.placeholders import Placeholders

    memory = Placeholders() if placeholders is None else placeholders
    return scrubber(ScrubOptions(**options)).scrub(value, memory)

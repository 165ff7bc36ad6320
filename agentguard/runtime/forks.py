"""A forked child inherits locks and queues, but not the threads that serve them."""

import os
from collections.abc import Callable


def after_fork(reset: Callable[[], object]) -> None:
    """Call `reset` in every forked child. It is held for good, so register it once."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)

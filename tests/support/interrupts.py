"""Ctrl-C at a chosen moment."""

import sys
from itertools import count


def interrupt_at(moment, work):
    """Raise KeyboardInterrupt where Python could: at a function's start, or after a call."""
    moments = count()

    def profile(frame, event, _):
        if event in ("call", "c_return") and next(moments) == moment:
            raise KeyboardInterrupt

    sys.setprofile(profile)
    try:
        work()
    except KeyboardInterrupt as interrupt:
        return interrupt  # With its traceback, which a notebook keeps too.
    finally:
        sys.setprofile(None)
    return None

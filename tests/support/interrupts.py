"""Ctrl-C at a chosen moment."""

import sys
from contextlib import suppress
from itertools import count


def interrupt_at(moment, work):
    """Raise KeyboardInterrupt where Python could: at a function's start, or after a call.

    Return it with its traceback, which a notebook keeps too, or None if `work` ended sooner.
    """
    moments, raised = count(), []

    def profile(frame, event, _):
        if event in ("call", "c_return") and next(moments) == moment:
            raised.append(KeyboardInterrupt())
            raise raised[0]

    with suppress(KeyboardInterrupt):
        sys.setprofile(profile)
        try:
            work()
        finally:
            sys.setprofile(None)
    return raised.pop() if raised else None

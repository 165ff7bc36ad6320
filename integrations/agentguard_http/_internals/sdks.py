"""Anthropic's SDK, and older versions of OpenAI's, retry any error that is not one of their own."""

import traceback

_OWN_ERRORS = {"openai._base_client": "OpenAIError", "anthropic._base_client": "AnthropicError"}


def past_retries(error: Exception) -> Exception:
    """`error` or, if the SDK that is sending would retry it, a copy that is the SDK's own too."""
    own = _only_error_passed_on()
    if own is None or isinstance(error, own):
        return error
    kind = type(error)
    members = {"__module__": kind.__module__, "__reduce__": lambda _: error.__reduce__()}
    copy: Exception = kind.__new__(type(kind.__name__, (own, kind), members), *error.args)
    copy.args = error.args
    vars(copy).update(vars(error))
    return copy.with_traceback(error.__traceback__)


def _only_error_passed_on() -> type | None:
    for frame, _ in traceback.walk_stack(None):
        module = frame.f_globals
        if name := _OWN_ERRORS.get(module.get("__name__", "")):
            # A version that has this function retries only the HTTP client's errors.
            return None if "request_exceptions" in module else module.get(name)
    return None

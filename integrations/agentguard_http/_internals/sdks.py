"""An SDK or a framework retries and then wraps any exception that is not one of its own."""

import sys
import traceback
from functools import cache

from agentguard import CircuitBreakerException

_OWN_ERRORS = {
    "openai": "OpenAIError",
    "anthropic": "AnthropicError",
    "langchain_core.exceptions": "ModelError",
}


def trip_past_retries(error: CircuitBreakerException) -> CircuitBreakerException:
    """The same trip, as an error that every library in use takes for its own."""
    bases = [getattr(sys.modules.get(module), name, None) for module, name in _OWN_ERRORS.items()]
    return _trip_type(tuple(filter(None, bases)))(error.trip)


@cache
def _trip_type(bases: tuple[type, ...]) -> type[CircuitBreakerException]:
    # A router would take any other error for a provider's outage.
    as_refusal = {"status_code": 400}
    return type("CircuitBreakerException", (CircuitBreakerException, *bases), as_refusal)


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
    for frame, _line in traceback.walk_stack(None):
        module = frame.f_globals
        sdk, _, part = module.get("__name__", "").partition(".")
        if sdk in _OWN_ERRORS and part == "_base_client":
            # A version that has this function retries only the HTTP client's errors.
            return None if "request_exceptions" in module else module.get(_OWN_ERRORS[sdk])
    return None

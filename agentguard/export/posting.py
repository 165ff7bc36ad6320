"""Posting JSON to an address that is itself a secret. urllib3 and httpx would log it."""

import base64
import json
import ssl
import string
import time
import urllib.request
from functools import cache
from http.client import HTTPException
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote, urlsplit

import certifi

from agentguard.runtime import faults

PAUSES = (0.1, 0.3, 0.6, 2.0, 5.0, 15.0, 30.0, 60.0)
"""Between tries. The first four tries fit in the time that an exiting process waits."""

_TIMEOUT_SECONDS = 10.0
_TRANSIENT = (408, 425, 429)


def post(url: str, body: object) -> str | None:
    """Return None once it is accepted, or else why it was not."""
    request = _request(url, json.dumps(body).encode())
    for pause in (*PAUSES, 0.0):
        try:
            with _opener().open(request, timeout=_TIMEOUT_SECONDS):
                return None
        except HTTPError as error:
            error.close()
            problem = f"it answered HTTP {error.code}"
            if error.code < 500 and error.code not in _TRANSIENT:
                break
            if pause and (asked := error.headers.get("Retry-After", "")).isdecimal():
                pause = min(max(pause, float(asked)), PAUSES[-1])
        except (OSError, HTTPException, ValueError) as error:
            cause = error.reason if isinstance(error, URLError) else error
            problem = faults.describe(cause if isinstance(cause, BaseException) else error)
        time.sleep(pause)
    return problem


def _request(url: str, data: bytes) -> urllib.request.Request:
    parts = urlsplit(url)
    headers = {"Content-Type": "application/json", "User-Agent": "agentguard"}
    login, _, host = parts.netloc.rpartition("@")
    if login:
        headers["Authorization"] = "Basic " + base64.b64encode(unquote(login).encode()).decode()
    address = quote(parts._replace(netloc=host).geturl(), safe=string.punctuation)
    return urllib.request.Request(address, data, headers)


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: object) -> None:
        """urllib would follow with a GET, drop the alert and report success."""


@cache
def _opener() -> urllib.request.OpenerDirector:
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())  # Python on macOS comes with no authorities.
    return urllib.request.build_opener(urllib.request.HTTPSHandler(context=context), _NoRedirects)

"""The body of a request to a model's API: what it asks for, and whose call it is."""

import gzip
import json
import zlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import msgspec

from agentguard.adapter import (
    Api,
    ModelRequest,
    ModelSpan,
    api_for,
    contained,
    current,
    global_guard,
    parse_json,
    pending_models,
)

Json = dict[str, Any]

_PROMPTS = ("messages", "contents", "input")
_GZIP = b"\x1f\x8b"

_top_level = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Outgoing(msgspec.Struct):
    api: Api
    url: str
    content: bytes
    request: ModelRequest
    least_output: int | None = None
    """The lowest output limit that we may set. None if we may set none."""
    prompt_is_read: bool = True
    """If not, `request` has no sources, and its span's prompt stands for them."""

    def with_limit(self, tokens: int, renamed: bool) -> bytes:
        body = json.loads(_unzipped(self.content))
        limited = self.api.with_output_limit(self.url, body, tokens, renamed)
        content = json.dumps(limited, separators=(",", ":")).encode()
        return gzip.compress(content) if self.content.startswith(_GZIP) else content


class Watched(NamedTuple):
    api: Api
    pending: Sequence[ModelSpan]
    """The calls that frameworks have announced, and whose request this may be."""


def watch(method: str, path: str) -> Watched | None:
    """None unless a request is to a model's API, and guarded. No other body is read."""
    api = api_for(method, path)
    if api is None:
        return None
    pending = pending_models()
    if span := pending[0] if pending else current():
        return Watched(api, pending) if span.invocation.watches_http else None
    return Watched(api, ()) if (guard := global_guard()) and guard.settings.watch_http else None


def read_outgoing(
    api: Api, url: str, content: bytes, pending: Sequence[ModelSpan]
) -> Outgoing | None:
    """None if the body is not this API's after all."""
    plain = _unzipped(content)
    # Reading a prompt that the framework has shown us already would grow with the run.
    if len(pending) == 1 and pending[0].accounts_for(len(plain)):
        outgoing = _read(api, url, content, _without_prompt(plain))
        if outgoing and outgoing.request.kind == "model":
            outgoing.prompt_is_read = False
            return outgoing
    if (outgoing := _read(api, url, content, parse_json(plain))) is None:  # An error of ours.
        return Outgoing(api, url, content, ModelRequest.unread(plain))
    return outgoing or None


@contained
def _read(api: Api, url: str, content: bytes, body: object) -> Outgoing | Literal[False]:
    if not isinstance(body, dict) or (request := api.read_request(url, body)) is None:
        return False
    least = api.least_output(body) if api.takes_limit(url) else None
    return Outgoing(api, url, content, request, least)


def _unzipped(content: bytes) -> bytes:
    if content.startswith(_GZIP):
        with suppress(OSError, EOFError, zlib.error):
            return gzip.decompress(content)
    return content


def _without_prompt(content: bytes) -> Json | None:
    try:
        parts = _top_level(content).items()
    except (ValueError, RecursionError):
        return None
    return {key: [] if key in _PROMPTS else parse_json(bytes(raw)) for key, raw in parts}


def calls_in(request: ModelRequest, pending: Sequence[ModelSpan]) -> Sequence[ModelSpan]:
    """The calls whose request this is. A cache may answer part of a batch, or one request all."""
    if len(pending) < 2:
        return pending
    unsent = [span for span in pending if not span.has_request] or pending[-1:]
    prompts = request.sources if request.choices >= len(request.sources) else request.sources[-1:]
    by_text: dict[str, list[ModelSpan]] = {}
    for span in reversed(unsent):
        for last in span.request.sources[-1:]:
            by_text.setdefault(span.request.convert(last).text, []).append(span)
    texts = [request.convert(prompt).text for prompt in prompts]
    return [by_text[text].pop() for text in texts if by_text.get(text)] or unsent[:1]

"""requests. `Session.send` lies above any adapter, mock or instrumented."""

from functools import wraps
from typing import Any

from agentguard_http import _sending
from agentguard_http._internals.urllib3 import receive
from agentguard_http._sending import Received


def _with_body(request: Any, body: bytes) -> Any:
    copy = request.copy()
    copy.headers.pop("transfer-encoding", None)
    copy.prepare_body(body, None)
    copy._body_position = None  # Or a redirect would try to rewind it, as a file.
    return copy


def hook(requests: Any) -> None:
    their_send = requests.Session.send

    @wraps(their_send)
    def send(self: Any, request: Any, **options: Any) -> Any:
        seen = _sending.watched(request.method, getattr(request, "path_url", ""))
        if seen and _sending.is_in_pieces(request.body, request.headers):
            pieces = [request.body.read()] if hasattr(request.body, "read") else request.body
            request = _with_body(request, _sending.whole(pieces))
        authorization = seen and request.headers.get("authorization")
        exchange = _sending.begin(seen, request.url, request.body, authorization)
        if exchange is None:
            return their_send(self, request, **options)

        def transmit(body: bytes | None) -> Received[Any]:
            sent = request if body is None else _with_body(request, body)
            response = their_send(self, sent, **options)
            return receive(exchange, response, reads_raw=options.get("stream", self.stream))

        return _sending.send(exchange, transmit)

    requests.Session.send = send

"""botocore, for Bedrock. A body with a lower limit must be signed again, from its parameters."""

from functools import partial, wraps
from typing import Any
from urllib.parse import urlsplit

from agentguard_http import _sending
from agentguard_http._internals.urllib3 import receive
from agentguard_http._sending import Received


def _whole(body: Any) -> Any:
    """A file is left where it was. It can be, since it has been read once to be signed."""
    if not hasattr(body, "seek"):
        return body
    start, content = body.tell(), body.read()
    body.seek(start)
    return content


def hook(module: Any) -> None:
    endpoint = module.Endpoint
    their_create, their_send = endpoint.create_request, endpoint._send

    def signed_with(self: Any, params: Any, operation: Any, body: bytes) -> Any:
        return their_create(self, {**params, "body": body}, operation)

    @wraps(their_create)
    def create_request(self: Any, params: Any, operation_model: Any = None) -> Any:
        request = their_create(self, params, operation_model)
        if operation_model and operation_model.service_model.service_name == "bedrock-runtime":
            request._agentguard_signed_with = partial(signed_with, self, params, operation_model)
        return request

    @wraps(their_send)
    def send(self: Any, request: Any) -> Any:
        sign = getattr(request, "_agentguard_signed_with", None)
        seen = _sending.watched(request.method, urlsplit(request.url).path) if sign else None
        exchange = _sending.begin(seen, request.url, seen and _whole(request.body))
        if sign is None or exchange is None:
            return their_send(self, request)

        def transmit(body: bytes | None) -> Received[Any]:
            response = their_send(self, request if body is None else sign(body))
            return receive(exchange, response, reads_raw=request.stream_output)

        return _sending.send(exchange, transmit)

    endpoint.create_request, endpoint._send = create_request, send

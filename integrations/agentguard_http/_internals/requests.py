"""requests. `Session.send` lies above any adapter, mock or instrumented."""

from functools import wraps
from typing import Any

from agentguard_http import _sending
from agentguard_http._internals.urllib3 import receive
from agentguard_http._sending import Received


def hook(requests: Any) -> None:
    their_send = requests.Session.send

    @wraps(their_send)
    def send(self: Any, request: Any, **options: Any) -> Any:
        api = _sending.watched_api(request.method, getattr(request, "path_url", ""))
        authorization = api and request.headers.get("authorization")
        exchange = _sending.begin(api, request.url, request.body, authorization)
        if exchange is None:
            return their_send(self, request, **options)

        def transmit(body: bytes | None) -> Received[Any]:
            sent = request
            if body is not None:
                sent = request.copy()
                sent.prepare_body(body, None)
            response = their_send(self, sent, **options)
            return receive(exchange, response, reads_raw=options.get("stream", self.stream))

        return _sending.send(exchange, transmit)

    requests.Session.send = send

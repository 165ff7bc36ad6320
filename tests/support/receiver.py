"""An HTTP server on loopback that stands for a webhook, PagerDuty or an OTLP collector."""

import json
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Received(NamedTuple):
    path: str
    headers: object
    body: bytes


class Receiver:
    """Answers with each of `statuses` in turn, and then with the last. None never answers."""

    def __init__(self, *statuses):
        self.statuses = list(statuses or [200])
        self.requests = []
        self._closing = threading.Event()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                receiver.requests.append(Received(self.path, self.headers, body))
                status = receiver.statuses.pop(0) if receiver.statuses[1:] else receiver.statuses[0]
                if status is None:
                    receiver._closing.wait()
                with suppress(OSError):
                    self.send_response(status or 200)
                    self.send_header("Location", "/elsewhere")
                    self.send_header("Content-Length", "0")
                    self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def json(self):
        return [json.loads(request.body) for request in self.requests]

    @property
    def spans(self):
        from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as wire

        return [
            span
            for request in self._decoded("/v1/traces", wire.ExportTraceServiceRequest)
            for resource in request.resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
        ]

    @property
    def metrics(self):
        """The latest of each, by name."""
        from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as wire

        return {
            metric.name: metric
            for request in self._decoded("/v1/metrics", wire.ExportMetricsServiceRequest)
            for resource in request.resource_metrics
            for scope in resource.scope_metrics
            for metric in scope.metrics
        }

    def _decoded(self, path, kind):
        return [kind.FromString(each.body) for each in self.requests if each.path == path]


def attributes(item):
    return {
        pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in item.attributes
    }


def refusing():
    """A socket of ours that is bound and not listening, and its URL. Keep it open while in use."""
    held = socket.socket()
    held.bind(("127.0.0.1", 0))
    return held, f"http://127.0.0.1:{held.getsockname()[1]}"

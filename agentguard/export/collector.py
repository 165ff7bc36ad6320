"""What spans and metrics share: the `OTEL_*` variables, and a queue off the agent's path."""

import logging
import os
import threading
from collections import deque
from importlib import import_module
from importlib.metadata import version
from typing import Any, Generic, Literal, TypeVar

from opentelemetry import context
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from agentguard.db.location import Location
from agentguard.runtime import faults
from agentguard.runtime.batch_worker import BatchWorker
from agentguard.runtime.errors import SettingsError

MAX_QUEUED = 50_000
SCOPE = InstrumentationScope("agentguard", version("agentguard"))

Signal = Literal["traces", "metrics"]
_Item = TypeVar("_Item")

_THREAD = "agentguard-otlp"
_TRANSPORTS = {"http/protobuf": "http", "grpc": "grpc"}


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def wanted(signal: Signal) -> bool:
    off = _variable("OTEL_SDK_DISABLED") == "true"
    exporters = _variable(f"OTEL_{signal.upper()}_EXPORTER") or "otlp"
    # Python's SDK also takes otlp_proto_http and otlp_proto_grpc.
    return not off and any(name.strip().startswith("otlp") for name in exporters.split(","))


def exporter_class(signal: Signal) -> Any:
    own, common = f"OTEL_EXPORTER_OTLP_{signal.upper()}_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"
    variable = own if _variable(own) else common
    protocol = _variable(variable) or "http/protobuf"
    if protocol not in _TRANSPORTS:
        raise SettingsError(f"{variable} must be http/protobuf or grpc, not {protocol!r}.")
    package = f"opentelemetry.exporter.otlp.proto.{_TRANSPORTS[protocol]}"
    try:
        module = import_module(f"{package}.{signal.removesuffix('s')}_exporter")
    except ModuleNotFoundError:
        if protocol != "grpc":
            raise
        raise SettingsError(
            f"{variable} is grpc. Run `pip install opentelemetry-exporter-otlp-proto-grpc`, or "
            "set it to http/protobuf."
        ) from None
    for name in (module.__name__, f"{package}.exporter"):
        logging.getLogger(name).addFilter(_not_ours)
    return module.OTLPSpanExporter if signal == "traces" else module.OTLPMetricExporter


def _not_ours(_record: logging.LogRecord) -> bool:
    # The exporter logs every retry. We say once that the collector is down.
    return threading.current_thread().name != _THREAD


class Stream(Generic[_Item]):
    """One signal's way to the collector. A subclass sends what has been queued."""

    def __init__(self, signal: Signal, location: Location, delay: float) -> None:
        self._signal = signal
        self._lost = False
        self._location = location
        self._exporter_class = exporter_class(signal)
        self._reset()
        self._connect()
        self._connected = True
        self._batch_worker = BatchWorker(_THREAD, self._drain, delay=delay, reset=self._reset)

    def put(self, item: _Item) -> None:
        waiting = len(self._queue)
        if waiting >= MAX_QUEUED:
            self._lose(1)
            return
        self._queue.append(item)
        self._batch_worker.wake()
        if waiting == MAX_QUEUED // 10:
            self._batch_worker.hurry()

    def hurry(self) -> threading.Event:
        return self._batch_worker.hurry()

    def lost_none(self) -> bool:
        """Since this was last asked."""
        lost, self._lost = self._lost, False
        return not lost

    def _connect(self) -> None:
        """Build the SDK's objects. A forked child builds its own."""
        raise NotImplementedError

    def _send(self, items: list[_Item]) -> None:
        raise NotImplementedError

    def _reset(self) -> None:
        self._queue: deque[_Item] = deque()
        self._connected = self._lost = False

    def _drain(self) -> None:
        if not self._queue:
            return
        if not self._connected:
            self._connect()
            self._connected = True
        # Or the application's HTTP instrumentation would trace our exports.
        token = context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        try:
            self._send([self._queue.popleft() for _ in range(len(self._queue))])
        finally:
            context.detach(token)

    def _lose(self, count: int) -> None:
        self._lost = True
        faults.lost(
            f"otlp_{self._signal}_lost",
            f"the OpenTelemetry collector is not taking our {self._signal}. Check "
            "OTEL_EXPORTER_OTLP_ENDPOINT and OTEL_EXPORTER_OTLP_HEADERS; if it has no use for "
            f"{self._signal}, set OTEL_{self._signal.upper()}_EXPORTER=none.",
            count,
        )

"""Sets up the SDK, which reads the standard `OTEL_*` variables."""

import contextlib
import logging
import os
import threading
from collections.abc import Iterator

from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from trunkline import __version__
from trunkline.telemetry import is_wanted
from trunkline.telemetry.spans import Telemetry

log = logging.getLogger(__name__)

_LAST_EXPORT_SEC = 1.5


@contextlib.contextmanager
def exporters() -> Iterator[Telemetry]:
    if os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf") != "http/protobuf":
        log.warning("OTEL_EXPORTER_OTLP_PROTOCOL is ignored: Trunkline exports only http/protobuf.")
    ours = Resource.create({"service.name": "trunkline", "service.version": __version__})
    resource = ours.merge(OTELResourceDetector().detect())
    traces = TracerProvider(resource=resource, shutdown_on_exit=False)
    if is_wanted("TRACES"):
        traces.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    readers = [PeriodicExportingMetricReader(OTLPMetricExporter())] if is_wanted("METRICS") else []
    metrics = MeterProvider(readers, resource, shutdown_on_exit=False)
    try:
        yield Telemetry(
            traces.get_tracer("trunkline", __version__), metrics.get_meter("trunkline", __version__)
        )
    finally:  # A collector that is away must not keep the gateway from ending.
        endings = [threading.Thread(target=it.shutdown, daemon=True) for it in (traces, metrics)]
        for ending in endings:
            ending.start()
        for ending in endings:
            ending.join(_LAST_EXPORT_SEC / len(endings))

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
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from trunkline import __version__
from trunkline.telemetry.counts import Counts
from trunkline.telemetry.metrics import our_resource, publish
from trunkline.telemetry.spans import Telemetry

log = logging.getLogger(__name__)

_LAST_EXPORT_SEC = 1.5


@contextlib.contextmanager
def exporters(wants_traces: bool, wants_metrics: bool, counts: Counts) -> Iterator[Telemetry]:
    if os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf") != "http/protobuf":
        log.warning("OTEL_EXPORTER_OTLP_PROTOCOL is ignored: Trunkline exports only http/protobuf.")
    resource = our_resource()
    traces = TracerProvider(resource=resource, shutdown_on_exit=False)
    if wants_traces:
        traces.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    readers = [PeriodicExportingMetricReader(OTLPMetricExporter())] if wants_metrics else []
    metrics = MeterProvider(readers, resource, shutdown_on_exit=False)
    meter = metrics.get_meter("trunkline", __version__)
    if wants_metrics:
        publish(counts, meter)
    try:
        yield Telemetry(traces.get_tracer("trunkline", __version__), meter)
    finally:  # A collector that is away must not keep the gateway from ending.
        threads = [threading.Thread(target=it.shutdown, daemon=True) for it in (traces, metrics)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(_LAST_EXPORT_SEC / len(threads))

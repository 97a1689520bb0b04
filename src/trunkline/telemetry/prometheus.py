"""The text of `/metrics`. It has a provider of its own, which leaves out the metrics that name tools."""

from collections.abc import Callable
from functools import partial

from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics import MeterProvider
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from trunkline import __version__
from trunkline.telemetry.counts import Counts
from trunkline.telemetry.metrics import our_resource, publish


def scraper(counts: Counts) -> Callable[[], bytes]:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    reader = PrometheusMetricReader(scope_info_enabled=False, registry=registry)
    provider = MeterProvider([reader], our_resource(), shutdown_on_exit=False)
    publish(counts, provider.get_meter("trunkline", __version__))
    return partial(generate_latest, registry)

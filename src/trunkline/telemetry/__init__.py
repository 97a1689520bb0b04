"""OpenTelemetry, if its variables or a scrape ask for it. Until then, none of it is imported or called."""

from __future__ import annotations

import contextlib
import logging
import os
import threading
from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING

from trunkline.config.errors import ConfigError
from trunkline.interfaces import audit

if TYPE_CHECKING:
    from trunkline.telemetry.counts import Counts
    from trunkline.telemetry.spans import Telemetry

log = logging.getLogger(__name__)

current: Telemetry | None = None
_scraping = threading.Lock()


@cache
def start_counting() -> Counts:
    from trunkline.telemetry.counts import Counts

    audit.listeners.append((counts := Counts()).hear)
    return counts


def scrape() -> bytes:
    """The metrics in Prometheus's format. It blocks, at first to load the SDK. Raises ConfigError."""
    with _scraping:
        return _scraper()()


@cache
def _scraper() -> Callable[[], bytes]:
    if _is_disabled():
        raise ConfigError("There are no metrics, since OTEL_SDK_DISABLED is set.")
    try:
        from trunkline.telemetry.prometheus import scraper
    except ImportError:
        raise ConfigError("For metrics, install Trunkline with the extra [otel].") from None
    return scraper(start_counting())


def _is_disabled() -> bool:
    return os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true"


def _is_wanted(signal: str) -> bool:
    """`signal` is TRACES or METRICS. The SDK would export to localhost by default, which nobody asked for."""
    exporters = os.environ.get(f"OTEL_{signal}_EXPORTER")
    endpoints = ("OTEL_EXPORTER_OTLP_ENDPOINT", f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT")
    is_on = "otlp" in exporters if exporters else any(map(os.environ.get, endpoints))
    return is_on and not _is_disabled()


@contextlib.contextmanager
def exporting() -> Iterator[None]:
    global current
    with contextlib.ExitStack() as stack:
        wants_traces, wants_metrics = _is_wanted("TRACES"), _is_wanted("METRICS")
        if wants_traces or wants_metrics:
            try:
                from trunkline.telemetry.export import exporters

                current = stack.enter_context(exporters(wants_traces, wants_metrics, start_counting()))
            except ImportError:
                log.warning(
                    "OTEL_* is set, but nothing is exported: install Trunkline with the extra [otel]."
                )
            except Exception as error:  # A wrap has its server's variables, which may be for another SDK.
                log.warning("Nothing is exported, since the SDK refuses an OTEL_* variable: %s", error)
        yield

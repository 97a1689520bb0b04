"""OpenTelemetry, if its variables ask for it. While it is off, none of it is imported or called."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trunkline.telemetry.spans import Telemetry

log = logging.getLogger(__name__)

current: Telemetry | None = None


def is_wanted(signal: str) -> bool:
    """`signal` is TRACES or METRICS. The SDK would export to localhost by default, which nobody asked for."""
    exporters = os.environ.get(f"OTEL_{signal}_EXPORTER")
    endpoints = ("OTEL_EXPORTER_OTLP_ENDPOINT", f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT")
    is_on = "otlp" in exporters if exporters else any(map(os.environ.get, endpoints))
    return is_on and os.environ.get("OTEL_SDK_DISABLED", "").lower() != "true"


@contextlib.contextmanager
def exporting() -> Iterator[None]:
    global current
    with contextlib.ExitStack() as stack:
        if is_wanted("TRACES") or is_wanted("METRICS"):
            try:
                from trunkline.telemetry.export import exporters
            except ImportError:
                log.warning(
                    "OTEL_* is set, but nothing is exported: install Trunkline with the extra [otel]."
                )
            else:
                current = stack.enter_context(exporters())
        yield

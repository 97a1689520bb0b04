"""The counts as OpenTelemetry's instruments, for any exporter."""

from collections import Counter

from opentelemetry.metrics import CallbackOptions, Meter, Observation
from opentelemetry.sdk.resources import OTELResourceDetector, Resource

from trunkline import __version__
from trunkline.telemetry.counts import REQUEST_LABELS, Counts

SECONDS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300]


def our_resource() -> Resource:
    ours = Resource.create({"service.name": "trunkline", "service.version": __version__})
    return ours.merge(OTELResourceDetector().detect())


def publish(counts: Counts, meter: Meter) -> None:
    def counter(name: str, about: str, tally: Counter[tuple[str, ...]], labels: tuple[str, ...]) -> None:
        def read(_: CallbackOptions) -> list[Observation]:
            rows = list(tally.items())  # In one step, since the event loop goes on counting.
            return [Observation(count, dict(zip(labels, values, strict=True))) for values, count in rows]

        meter.create_observable_counter(name, [read], description=about)

    counter("trunkline.requests", "Requests that have ended.", counts.requests, REQUEST_LABELS)
    counter("trunkline.tokens.refused", "Requests refused for their token.", counts.refusals, ("reason",))
    durations = meter.create_histogram(
        "trunkline.request.duration",
        "s",
        "How long requests took.",
        explicit_bucket_boundaries_advisory=SECONDS,
    )
    counts.timers.append(durations.record)

"""A wrap has its server's `OTEL_*` variables, which may be for another SDK."""

import socket

import pytest

from tests.support.world import server


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [("OTEL_PROPAGATORS", "b3", "Propagator b3"), ("OTEL_BSP_MAX_QUEUE_SIZE", "100", "max_queue_size")],
)
def test_a_setting_that_the_sdk_refuses_stops_only_the_export(world, name, value, cause):
    config = world.config({"mcpServers": {"files": server()}})
    with socket.create_server(("127.0.0.1", 0)) as collector:
        address = f"http://127.0.0.1:{collector.getsockname()[1]}"
        world.env |= {"OTEL_EXPORTER_OTLP_ENDPOINT": address, name: value}
        done = world.cli("tools", "call", "files__echo", *config)
    assert (done.returncode, world.ran(), cause in done.stderr) == (0, ["echo"], True)

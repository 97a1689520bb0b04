"""Spans and metrics, as an OTLP/HTTP receiver on loopback decodes them by the protocol's definitions."""

import shlex
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.mcp_clients import LEGACY, MODERN, Refused, asking_server
from tests.support.world import ALLOW_ALL, TRUNKLINE, builtin, mcp, server

TRACE, CALLER = "ab" * 16, "cd" * 8
SERVER, CLIENT = 2, 3


class Receiver(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.path == "/v1/traces":
            groups = ExportTraceServiceRequest.FromString(body).resource_spans
            self.server.spans += [it for group in groups for scope in group.scope_spans for it in scope.spans]
        else:
            groups = ExportMetricsServiceRequest.FromString(body).resource_metrics
            self.server.metrics += [
                it for group in groups for scope in group.scope_metrics for it in scope.metrics
            ]
        self.send_response(200)
        self.end_headers()


@pytest.fixture
def receiver(world):
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as listening:
        listening.spans, listening.metrics = [], []
        threading.Thread(target=listening.serve_forever, args=(0.01,), daemon=True).start()
        world.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{listening.server_port}"
        yield listening
        listening.shutdown()


def attributes(holder):
    return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in holder.attributes}


def ancestry(spans, span):
    by_id = {it.span_id: it for it in spans}
    while span:
        yield span
        span = by_id.get(span.parent_span_id)


@pytest.mark.parametrize("protocol", ["mcp", "acp", "events"])
async def test_one_trace_runs_from_the_editor_through_two_gateways_to_the_server(
    world, launch, receiver, protocol
):
    steps = [builtin("write", path="a.txt", content="private"), mcp("files__die", word="private")]
    flags = world.simulator({"go": steps})
    inner = [protocol, *world.config({"mcpServers": {"files": server()}, **ALLOW_ALL}, "inner.json")]
    settings = ALLOW_ALL
    if protocol == "mcp":
        entry = {
            "command": TRUNKLINE,
            "args": inner,
            "prefix": "",
            "env_vars": ["OTEL_EXPORTER_OTLP_ENDPOINT"],
        }
        settings = {"mcpServers": {"inner": entry}, **ALLOW_ALL}
    else:
        flags = ["--engine", protocol, "--engine-command", shlex.join([TRUNKLINE, *inner, *flags])]
    editor = await launch(*flags, *world.config(settings))
    thread = await editor.open()
    prompt, meta = [{"type": "text", "text": "go"}], {"traceparent": f"00-{TRACE}-{CALLER}-01"}
    await editor.request("session/prompt", sessionId=thread.id, prompt=prompt, _meta=meta)
    await editor.close()

    spans = receiver.spans
    assert {it.trace_id.hex() for it in spans} == {TRACE}
    _, _, sender, _ = world.server_log("ran")[0]["meta"]["traceparent"].split("-")
    line = list(ancestry(spans, next(it for it in spans if it.span_id.hex() == sender)))
    between = ["tools/call files__die"] * 2 if protocol == "mcp" else ["invoke_agent openseek"]
    outermost = f"invoke_agent {'openseek' if protocol == 'mcp' else protocol}"
    assert [it.name for it in line] == ["tools/call die", "tools/call files__die", *between, outermost]
    assert ([it.kind for it in line[:2]], line[-1].parent_span_id.hex()) == ([CLIENT, SERVER], CALLER)
    verdict = {
        "error.type": "connection_closed",
        "trunkline.delivered": "unknown",
        "mcp.method.name": "tools/call",
    }
    assert all(verdict.items() <= attributes(it).items() for it in line if it.name.startswith("tools/call"))
    assert "execute_tool write" in [it.name for it in spans]
    assert "private" not in str(spans)
    points = {it.name: it.histogram.data_points[0] for it in receiver.metrics if it.HasField("histogram")}
    assert verdict.items() <= attributes(points["mcp.client.operation.duration"]).items()
    assert [points[it].count for it in ("mcp.server.operation.duration", "trunkline.run.duration")] == [1, 1]


async def test_a_span_names_its_client_its_session_and_its_version(serve, receiver):
    gateway = await serve("http", {"files": server()}, clients={"ci": {"token": "token-of-ci"}})
    clients = [await gateway.connect(it, token="token-of-ci") for it in (LEGACY, MODERN)]
    for client in clients:
        await client.call("files__echo")
    session = clients[0].headers["mcp-session-id"]
    await gateway.close()

    keys = "enduser.id", "mcp.session.id", "mcp.protocol.version"
    seen = [(it.kind, *map(attributes(it).get, keys)) for it in receiver.spans]
    sent = CLIENT, "ci", None, None
    assert seen == [sent, (SERVER, "ci", session, LEGACY), sent, (SERVER, "ci", None, MODERN)]
    assert "trunkline.requests" in [it.name for it in receiver.metrics]
    assert session not in str(receiver.metrics)


async def test_promtool_accepts_the_metrics_and_no_client_can_add_a_label(world, serve):
    world.env["TRUNKLINE_OPERATOR_TOKEN"] = "the-operators"
    servers = {"files": server(), "a": asking_server("legacy")}
    gateway = await serve("http", servers, clients={"ci": {"token": "token-of-ci"}})
    client = await gateway.connect(LEGACY, token="token-of-ci")
    async with httpx2.AsyncClient(trust_env=False) as http:

        def scrape(token):
            return http.get(
                gateway.url.replace("/mcp", "/metrics"), headers={"authorization": f"Bearer {token}"}
            )

        await client.call("files__echo")  # It counts, though nothing has loaded the SDK yet.
        assert [(await scrape(it)).status_code for it in ("token-of-ci", "the-operators")] == [401, 200]
        await client.request("resources/read", uri="doc://a/by/made-up")
        await client.call("files__die")
        for number in range(3):
            for method in (f"made-up/{number}", "tools/call", "prompts/get"):
                with pytest.raises(Refused):
                    await client.request(method, name=f"made-up{number}__tool")
        answer = await scrape("the-operators")

    checked = subprocess.run(["promtool", "check", "metrics"], input=answer.content, capture_output=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, b"")
    assert answer.headers["content-type"] == "text/plain; version=0.0.4; charset=utf-8"
    assert "made-up" not in answer.text
    samples = [it for family in text_string_to_metric_families(answer.text) for it in family.samples]

    def values(name, *labels):
        return {tuple(map(it.labels.get, labels)): it.value for it in samples if it.name == name}

    assert values("trunkline_requests_total", "method", "server", "status", "kind", "verdict") == {
        ("initialize", "", "ok", "", ""): 1,
        ("tools/call", "files", "ok", "", ""): 1,
        ("tools/call", "files", "failed", "connection_closed", "unknown"): 1,
        ("resources/read", "a", "ok", "", ""): 1,
        **{(method, "", "error", "", ""): 3 for method in ("_OTHER", "tools/call", "prompts/get")},
    }
    assert values("trunkline_tokens_refused_total", "reason") == {("not_operator",): 1}
    assert values("trunkline_request_duration_seconds_count", "method", "server")["resources/read", "a"] == 1


def test_while_it_is_off_nothing_of_it_is_imported(world):
    config = world.config({"mcpServers": {"files": server()}})
    done = world.cli(
        "tools", "call", "files__echo", *config, env=world.env | {"PYTHONPROFILEIMPORTTIME": "1"}
    )
    assert ("trunkline.hub.calls.delivery" in done.stderr, "opentelemetry" in done.stderr) == (True, False)

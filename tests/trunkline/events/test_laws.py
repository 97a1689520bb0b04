"""The checker catches a breach of each law, at the event that commits it."""

import pytest

from trunkline.events.laws import LawBroken, check_laws


def event(variant, run="r", **fields):
    return {"type": variant, **({"runId": run} if run else {}), **fields}


MANIFEST = event(
    "wiring_manifest",
    None,
    manifest={
        "leg": {"kind": "root"},
        "engine": {"kind": "e", "capabilities": []},
        "source": "s",
        "digest": "d",
        "tools": [],
        "mcp": [],
    },
)
START, DONE = event("run_start", cause="prompt"), event("done", result={"status": "completed"})
TEXT, TEXT_END = event("text_delta", delta="a"), event("text_end", content="a")
CALL = event("tool_start", toolCallId="c", toolName="t", args={})
END = event("tool_end", toolCallId="c", toolName="t", isError=False)
ASK = event("permission_request", requestId="q", toolCallId="c", title="t", options=[])
REJECTED = event("permission_resolved", requestId="q", outcome="rejected")
ALLOWED_GATE = {"disposition": "allowed", "origin": "gateway", "settlement": "user"}
FAILURE = {
    "kind": "timeout",
    "delivered": "unknown",
    "safeToRetry": False,
    "server": "s",
    "tool": "t",
    "callId": "c",
    "detail": "",
}
COUNTS = {"inputTokens": 5, "totalInputTokens": 5, "outputTokens": 0}


@pytest.mark.parametrize(
    ("law", "stream"),
    [
        (2, [START]),
        (2, [START, START]),
        (2, [START, DONE, DONE]),
        (2, [START, DONE, TEXT]),
        (2, [START, DONE, START]),
        (2, [START, TEXT | {"runId": "earlier"}]),
        (3, [START, END]),
        (3, [START, CALL, DONE]),
        (3, [START, CALL, END, CALL]),
        (3, [START, CALL, END, event("tool_output", toolCallId="c", delta="x")]),
        (4, [START, CALL, ASK, END, DONE]),
        (4, [START, REJECTED]),
        (4, [START, CALL, ASK, REJECTED, END | {"gate": ALLOWED_GATE}]),
        (5, [START, TEXT, TEXT, TEXT_END]),
        (5, [START, TEXT, TEXT_END, TEXT_END]),
        (5, [START, TEXT, DONE]),
        (6, [START, event("turn_end", usage=COUNTS, usageMissing=True)]),
        (6, [START, CALL | {"label": None}]),
        (6, [START, CALL, END | {"delivered": "no"}]),
        (
            6,
            [
                START,
                CALL,
                END | {"isError": True, "errorCode": "timeout", "delivered": "no", "failure": FAILURE},
            ],
        ),
    ],
)
def test_a_breach_is_named(law, stream):
    with pytest.raises(LawBroken) as breach:
        check_laws([MANIFEST, *stream])
    assert (breach.value.law, breach.value.position) == (law, len(stream) + 1)


def test_unknown_variants_and_fields_pass_and_only_a_late_manifest_spoils_this_stream():
    run = [
        START,
        TEXT,
        event("text_retracted"),
        TEXT | {"new": None},
        TEXT_END,
        event("new"),
        CALL,
        ASK,
        REJECTED,
        END,
        DONE,
    ]
    check_laws([MANIFEST, *run])
    with pytest.raises(LawBroken, match="event 2 breaks law 1"):
        check_laws([*run, MANIFEST])

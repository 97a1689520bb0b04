"""One function turns evidence into a failure record."""

import ast
from pathlib import Path

import pytest

from trunkline.events.verdict import Reach, judge

ROOT = Path(__file__).parents[3]
VERDICT_FIELDS = {"delivered", "safe_to_retry", "safeToRetry"}


@pytest.mark.parametrize(
    ("reach", "delivered", "is_safe"),
    [("UNSENT", "no", True), ("REFUSED", "yes", True), ("SENT", "unknown", False), ("HEARD", "yes", False)],
)
@pytest.mark.parametrize("is_idempotent", [False, True])
def test_the_verdict_follows_from_the_evidence(reach, delivered, is_safe, is_idempotent):
    failure = judge(
        Reach[reach], "timeout", "", server="s", tool="t", call_id="c", is_idempotent=is_idempotent
    )
    assert (failure.delivered, failure.safe_to_retry) == (delivered, is_safe or is_idempotent)


def makes_a_verdict(node):
    """Reading a peer's record or a stored one, with `from_wire`, makes none."""
    match node:
        case ast.Call(func=ast.Name("Failure") | ast.Attribute(attr="Failure")):
            return True
        case ast.Attribute(value=ast.Name("Failure"), attr=method):
            return method != "from_wire"
        case ast.Attribute(attr="safe_to_retry", ctx=ast.Store()):
            return True
        case ast.keyword(arg="update", value=ast.Dict(keys=keys)):
            return any(getattr(key, "value", None) in VERDICT_FIELDS for key in keys)
    return False


def test_nothing_else_makes_a_failure_or_changes_its_verdict():
    sources = {it: it.read_text() for root in ("src", "adapters") for it in (ROOT / root).rglob("*.py")}
    makers = [
        path.relative_to(ROOT).as_posix()
        for path, text in sources.items()
        if "failure" in text.lower() and any(map(makes_a_verdict, ast.walk(ast.parse(text))))
    ]
    assert makers == ["src/trunkline/events/verdict.py"]

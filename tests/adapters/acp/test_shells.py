"""A command that prints 10 MB in small pieces."""

import pytest

from trunkline.events import union as ev
from trunkline.wire import codec
from trunkline_acp.front.handshake import Abilities
from trunkline_acp.front.v1.subagents import SubagentRouter

PIECE, PIECES = "x" * 499 + "\n", 20_000


@pytest.mark.parametrize("has_terminal", [True, False])
def test_the_bytes_sent_grow_in_proportion_even_if_every_piece_is_sent_alone(has_terminal):
    sent = []
    view = SubagentRouter(
        "s", "/", Abilities(terminal_cards=has_terminal), lambda _, updates: sent.extend(updates)
    )
    view.show(ev.ToolStart(tool_call_id="c", tool_name="bash", kind="execute"))
    for _ in range(PIECES):
        view.show(ev.ToolOutput(tool_call_id="c", delta=PIECE))
        view.show_tails()
    ending = {"type": "bash", "exitCode": -9}
    view.show(ev.ToolEnd(tool_call_id="c", tool_name="bash", is_error=True, output=PIECE, structured=ending))
    view.flush()
    assert len(sent) > PIECES
    assert len(codec.encode(sent)) < 5 * len(PIECE) * PIECES
    if has_terminal:
        assert sent[-1]["_meta"]["terminal_exit"] == {"terminal_id": "c", "signal": "SIGKILL"}

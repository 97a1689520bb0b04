"""An engine's own calls as they are read back from the journal, where an update may first describe one."""

from contextlib import closing

from trunkline.config.model import Retention
from trunkline.events import union as ev
from trunkline.events.parts import Diff, Location
from trunkline.hub.calls.ledger_scope import LedgerScope
from trunkline.sessions.recovery import recover
from trunkline.sessions.undo.changes import as_reported
from trunkline.store.store import Store


def test_the_model_is_told_which_command_a_killed_gateway_cut_off(tmp_path):
    history = [
        ev.RunStart(cause="prompt"),
        ev.ToolStart(tool_call_id="c", tool_name="Bash"),
        ev.ToolUpdate(tool_call_id="c", args={"command": "make deploy"}),
    ]
    with closing(Store(tmp_path, Retention())) as store:
        past = recover(history, LedgerScope(store.ledger, "session"))
    assert past.missed == ['Bash {"command":"make deploy"}: cut off, and may have run']


def test_changes_without_checkpoints_have_late_diffs_and_removals(tmp_path):
    diff, gone = (
        Diff(path=str(tmp_path / "a"), old_text="1", new_text="2"),
        Location(path=str(tmp_path / "b")),
    )
    history = [
        ev.ToolStart(tool_call_id="c", tool_name="Edit"),
        ev.ToolUpdate(tool_call_id="c", kind="edit", diffs=[diff]),
        ev.ToolEnd(tool_call_id="c", tool_name="Edit", is_error=False),
        ev.ToolStart(tool_call_id="d", tool_name="remove", kind="delete", locations=[gone]),
        ev.ToolEnd(tool_call_id="d", tool_name="remove", is_error=False),
    ]
    cards = [it for it in as_reported(history, tmp_path, "") if isinstance(it, ev.ToolStart)]
    assert [(it.label, it.diffs) for it in cards] == [("a", [diff]), ("b", None)]

"""What openseek asks leave for. The wording of its requests about files is not known."""

import pytest

from trunkline_openseek import wire
from trunkline_openseek.engine.approvals import use_of
from trunkline_openseek.engine.log_follower import LoggedCall


@pytest.mark.parametrize(
    ("tool", "detail", "running", "expected"),
    [
        ("remove", "delete a.txt now", ("remove", {"path": "a.txt"}), (None, ["a.txt"])),
        ("remove", "delete ../a.txt", ("remove", {"path": "a.txt"}), (None, [""])),  # From a job.
        ("remove", "delete a.txt", ("edit", {"path": "a.txt"}), (None, [""])),
        ("write", "write a.txt", ("write", "not an object"), (None, [""])),
        ("multi_edit", "edit a.txt", ("multi_edit", {"edits": [{"file": "a.txt"}]}), (None, [""])),
        ("mbtx", "ls", ("mbtx", {"source": "ls"}), ("", [])),
        ("new_tool", "a.txt", ("new_tool", {"path": "a.txt"}), None),
    ],
)
def test_a_rule_sees_a_path_only_if_the_request_and_the_running_call_agree(tool, detail, running, expected):
    line = wire.ApprovalRequested(id="1", tool_name=tool, detail=detail)
    use = use_of(line, LoggedCall(1, "c", *running))
    assert (use and (use.command, list(use.edits))) == expected

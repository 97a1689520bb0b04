import pytest

from trunkline.interfaces.workspace import Workspace


@pytest.mark.parametrize(
    ("held", "old", "new", "line"),
    [
        ("a\nb\nc\n", "b", "B", 2),
        ("a\nB\nc\n", "b", "B", 2),  # It has been made already.
        ("a\r\nx b y\r\n", "b", "b2", 2),
        ("b\na\nb\n", "b", "B", None),
        ("a\nnew\nb\n", "b", "new\nb", None),  # Made already, or to be made at line 3.
        ("a\nb\n", "b\n", "", None),  # Another `b` may have gone.
        ("a\n", "b", "B", None),
    ],
)
def test_an_edit_has_its_true_line_or_none(tmp_path, held, old, new, line):
    (tmp_path / "file").write_bytes(held.encode())
    assert Workspace(tmp_path).edit("file", old, new).line == line
    assert Workspace(tmp_path).edit("missing", old, new).line is None
    assert Workspace(tmp_path, is_live=False).edit("file", old, new).line is None

from hypothesis import given
from hypothesis import strategies as st

from trunkline.ui.diffs import lines_between

LINES = st.lists(
    st.sampled_from(["a", "a b", "a c", "", "b\fc", "w " * 90 + "x", "w " * 90 + "y"]), max_size=12
)


@given(LINES, LINES)
def test_each_line_is_what_the_file_has_at_its_number(old, new):
    lines = lines_between(*("".join(f"{it}\n" for it in side) for side in (old, new)), 5)
    assert bool(lines) == (old != new)
    for line in (it for it in lines if it["sign"] != "@"):
        side, other = (old, "+") if line["sign"] == "-" else (new, "-")
        assert "".join(text for sign, text in line["pieces"] if sign != other) == side[line["number"] - 5]

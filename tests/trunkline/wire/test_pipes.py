"""The byte counts that a `no` rests on."""

import os

import pytest

from tests.support.linux import needs_evidence
from trunkline.wire.posix.pipes import LineWriter


@needs_evidence
@pytest.mark.parametrize(("read", "could_run"), [(0, False), (10, False), (11, True), (12, True)])
async def test_a_line_could_run_once_all_but_its_newline_is_read(read, could_run):
    read_end, write_end = os.pipe()
    writer = LineWriter(write_end, lambda: None)
    writer.write(b"[1]")
    line = writer.write(b'{"a":1}')
    writer.flush()
    writer.abort()
    os.read(read_end, read)
    assert writer.readable_bytes() == 12  # Someone still holds the other end.
    os.close(read_end)
    assert (writer.readable_bytes() >= line.text_end) == could_run
    writer.close()


async def test_a_withdrawn_line_is_never_written_and_a_written_one_cannot_be_withdrawn():
    read_end, write_end = os.pipe()
    writer = LineWriter(write_end, lambda: None)
    first, second, _ = (writer.write(text) for text in (b"1", b"2", b"3"))
    assert writer.withdraw(second)
    await writer.emptied()
    assert not writer.withdraw(first)
    writer.close()
    with open(read_end, "rb") as reader:
        assert reader.read() == b"1\n3\n"

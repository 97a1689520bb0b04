"""Bytes that are not UTF-8 are read as a real Node reads them."""

import itertools
import json
import shutil
import subprocess

import pytest

from trunkline.wire import codec

# One byte from each side of every boundary that a UTF-8 decoder knows.
EDGES = b"a\x80\x8f\x90\x9f\xa0\xbf\xc0\xc2\xdf\xe0\xe1\xed\xef\xf0\xf1\xf4\xf5\xff"
AS_A_HOST_READS = "console.log(JSON.stringify(JSON.parse(require('fs').readFileSync(0).toString('utf8'))))"


@pytest.mark.skipif(not shutil.which("node"), reason="it needs node")
def test_every_short_sequence_is_read_as_node_reads_it():
    line = b"[%s]" % b",".join(b'"%s"' % bytes(it) for it in itertools.product(EDGES, repeat=4))
    node = subprocess.run(["node", "-e", AS_A_HOST_READS], input=line, capture_output=True, check=True)
    assert codec.decode(line, 200) == json.loads(node.stdout)

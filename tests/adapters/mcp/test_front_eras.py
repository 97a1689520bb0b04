"""Answers, as each revision gets them."""

import pytest

from tests.support.mcp_clients import LEGACY
from trunkline_mcp.front.revisions import shape_result


@pytest.mark.parametrize(("content", "text"), [([{"type": "text", "text": "Two."}], "Two."), ([], "[1,2]")])
def test_a_legacy_client_loses_no_structured_result_that_is_no_object(content, text):
    result = {"content": content, "structuredContent": [1, 2], "_meta": {"kept": 1}}
    assert shape_result(result, "tools/call", LEGACY) == {
        "content": [{"type": "text", "text": text}],
        "_meta": {"kept": 1, "trunkline/structuredContent": [1, 2]},
    }

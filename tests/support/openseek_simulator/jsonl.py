"""JSON as openseek reads and writes it: strict, compact, UTF-8."""

import json
from typing import Any, NoReturn

Json = dict[str, Any]
# For asyncio streams, whose default would refuse a line that holds an image.
LINE_LIMIT = 1 << 30


def dumps(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def loads(text: str | bytes) -> Any:
    return json.loads(text if isinstance(text, str) else text.decode(), parse_constant=_refuse_constant)


def encode_line(text: str) -> bytes:
    # A lone surrogate has no UTF-8 form, and its backslash form is the JSON escape for it.
    return text.encode(errors="backslashreplace") + b"\n"


def json_line(value: object) -> bytes:
    return encode_line(dumps(value))


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")

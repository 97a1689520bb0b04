"""Says where a line stops being JSON, in the words of openseek's parser. No I/O."""

import re

_SPACE = re.compile(r"[ \t\r\n]*")
_OPEN_STRING = r'"(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+'
_INTEGER = r"-?(?:0|[1-9][0-9]*+)"
_SCALAR = re.compile(
    rf'{_OPEN_STRING}"|true|false|null|{_INTEGER}(?:\.[0-9]++|(?!\.))(?:[eE][-+]?[0-9]++|(?![eE]))'
)
_START_OF_SCALAR = re.compile(
    rf"{_OPEN_STRING}(?:\\(?:u[0-9a-fA-F]*)?)?|t(?:ru?)?|f(?:a(?:ls?)?)?|n(?:ul?)?"
    rf"|{_INTEGER}(?:(?:\.[0-9]+)?[eE][-+]?|\.)|-|"
)
_CLOSERS = {"{": "}", "[": "]"}
_ESCAPES = {"'": "\\'", "\\": "\\\\", "\t": "\\t", "\r": "\\r", "\b": "\\b"}


def explain_syntax_error(line: str) -> str:
    column = _first_fault(line)
    if column == len(line):
        return "Unexpected end of file"
    character = line[column]
    shown = _ESCAPES.get(character, character if character.isprintable() else f"\\u{{{ord(character):02x}}}")
    return f"Invalid character '{shown}' at line 1, column {column}"


def _first_fault(line: str) -> int:
    closers: list[str] = []
    at, wanted, may_close = 0, "value", False
    while (at := _end(_SPACE, line, at)) < len(line):
        character, length = line[at], 1
        if may_close and closers[-1:] == [character]:
            closers.pop()
            wanted = ","
        elif wanted == character == ":":
            wanted = "value"
        elif wanted == character == "," and closers:
            wanted = "key" if closers[-1] == "}" else "value"
        elif wanted == "value" and character in _CLOSERS:
            closers.append(_CLOSERS[character])
            wanted = "key" if character == "{" else "value"
        elif wanted == "value" or (wanted == "key" and character == '"'):
            if not (length := _end(_SCALAR, line, at) - at):
                return _end(_START_OF_SCALAR, line, at)
            wanted = "," if wanted == "value" else ":"
        else:
            break
        may_close = wanted == "," or character in _CLOSERS
        at += length
    return at


def _end(pattern: re.Pattern[str], line: str, at: int) -> int:
    return match.end() if (match := pattern.match(line, at)) else at

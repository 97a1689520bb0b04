"""Decodes the files that users write, and parses JSON, TOML and env files."""

import io
import json
import logging
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from trunkline.config.errors import ConfigError
from trunkline.config.variables import Variables

log = logging.getLogger(__name__)

# No library for JSON with comments will do: python-rapidjson and pyjson5 refuse a lone surrogate, json5 takes
# minutes over a large file, and json-with-comments gives an error the wrong line.
# What is malformed is kept, for the parser to report. No part is searched twice, even if it is never closed.
_STRING = r'"(?:[^"\\]++|\\.)*+"?'
_COMMENT = rf"//[^\r\n]*|/\*.*?\*/|(?P<kept>{_STRING}|/\*.*)"
_TRAILING_COMMA = rf"(?P<kept>{_STRING}|[\[{{]\s*+,)|,(?=\s*+[\]}}])"
_NO_COMMA = "Expecting ',' delimiter"
_PLAIN_WORDS = {
    _NO_COMMA: "Missing comma or closing bracket",
    "Invalid \\escape": "Invalid backslash escape",
    "Invalid control character at": "Line break or other control character in a string",
    "Unterminated string starting at": "Unterminated string",
}


def read_document(path: Path) -> dict[str, Any]:
    if path.suffix.lower() in (".yaml", ".yml") and not _is_json(path):
        raise ConfigError(
            f"{path}: YAML is not read. `trunkline wrap` works there: in that file, put "
            "`trunkline wrap --name NAME --` before a server's command."
        )
    try:
        text = read_text(path)
        document = _parse_toml(text) if path.suffix.lower() == ".toml" else parse_json(text)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}. Check the path given to --config.") from None
    except json.JSONDecodeError as error:
        raise ConfigError(f"{path}, {_in_plain_words(error)}. Correct the syntax there.") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: {error}. Correct the syntax there.") from None
    if not isinstance(document, dict):
        raise ConfigError(f'{path}: the top level must be an object, such as {{"mcpServers": {{}}}}.')
    return document


def _is_json(path: Path) -> bool:
    try:
        parse_json(read_text(path))
    except (ValueError, RecursionError):
        return False
    except OSError:
        pass  # Reading it again reports that.
    return True


def env_file_path(written: str, variables: Variables) -> Path:
    return Path(variables.workspace, os.path.expanduser(variables.expand(written)))


def read_env_file(written: str, variables: Variables) -> dict[str, str]:
    from dotenv.parser import parse_stream

    path = env_file_path(written, variables)
    shown = written if "${" in written else str(path)  # The variable may be a secret, put here by mistake.
    try:
        statements = list(parse_stream(io.StringIO(read_text(path), newline=None)))
    except OSError as error:
        raise ConfigError(f"{shown}: {error.strerror}. Create the file, or correct envFile.") from None
    except ValueError:
        raise ConfigError(
            f"{shown!r} cannot be a path. Check its backslashes, and correct envFile."
        ) from None
    for statement in statements:
        if statement.error:
            log.warning("%s, line %d: this is not NAME=value, and is ignored.", path, statement.original.line)
    return {name: value for name, value, *_ in statements if name and value is not None}


def read_text(path: Path) -> str:
    return decode(path, path.read_bytes())[0]


def decode(path: Path, data: bytes) -> tuple[str, str]:
    """The text of a user's file, and the codec that it was in. Every such file is decoded here."""
    try:
        return data.decode(codec := json.detect_encoding(data)), codec
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(
            f"{path}, line {line}: not valid {error.encoding}. Save the file as UTF-8."
        ) from None


def parse_json(text: str) -> Any:
    """With comments and trailing commas. Those become spaces, so an error keeps its line and column."""
    if not text.strip():  # Editors create the file before it has a server.
        return {}
    with suppress(json.JSONDecodeError):  # The files of many megabytes are plain, and are spared the search.
        return json.loads(text, parse_constant=_refuse_constant)
    for pattern in (_COMMENT, _TRAILING_COMMA):
        text = re.sub(pattern, lambda it: it["kept"] or re.sub(r"[^\n]", " ", it[0]), text, flags=re.DOTALL)
    return json.loads(text, parse_constant=_refuse_constant)


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


def _in_plain_words(error: json.JSONDecodeError) -> str:
    if error.msg == _NO_COMMA:  # The parser points at what follows the gap, often a line further on.
        error = json.JSONDecodeError(error.msg, error.doc, len(error.doc[: error.pos].rstrip()))
    return f"line {error.lineno}, column {error.colno}: {_PLAIN_WORDS.get(error.msg, error.msg)}"


def _parse_toml(text: str) -> Any:
    import tomllib

    return tomllib.loads(text)

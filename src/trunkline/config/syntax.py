"""Parses JSON, TOML and env files."""

import io
import logging
from pathlib import Path
from typing import Any

import jsonyx
from jsonyx import allow

from trunkline.config.model import ConfigError

log = logging.getLogger(__name__)


def read_document(path: Path) -> dict[str, Any]:
    try:
        text = read_text(path)
        document = _parse_toml(text) if path.suffix.lower() == ".toml" else _parse_json(text)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}. Check the path given to --config.") from None
    except SyntaxError as error:
        place = f"line {error.lineno}, column {error.offset}"
        raise ConfigError(f"{path}, {place}: {error.msg}. Correct the syntax there.") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: {error}. Correct the syntax there.") from None
    if not isinstance(document, dict):
        raise ConfigError(f'{path}: the top level must be an object, such as {{"mcpServers": {{}}}}.')
    return document


def read_env_file(path: Path) -> dict[str, str]:
    from dotenv.parser import parse_stream

    try:
        statements = list(parse_stream(io.StringIO(read_text(path), newline=None)))
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}. Create the file, or correct envFile.") from None
    except ValueError:
        raise ConfigError(
            f"{str(path)!r} cannot be a path. Check its backslashes, and correct envFile."
        ) from None
    for statement in statements:
        if statement.error:
            log.warning("%s, line %d: this is not NAME=value, and is ignored.", path, statement.original.line)
    return {name: value for name, value, *_ in statements if name and value is not None}


def read_text(path: Path) -> str:
    data = path.read_bytes()
    try:
        return data.decode(jsonyx.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(
            f"{path}, line {line}: not valid {error.encoding}. Save the file as UTF-8."
        ) from None


def _parse_json(text: str) -> Any:
    if not text.strip():  # Editors create the file before it has a server.
        return {}
    # A host that keeps its history in the same file can cut an emoji in half.
    return jsonyx.loads(text, allow=allow.COMMENTS | allow.TRAILING_COMMA | allow.SURROGATES)


def _parse_toml(text: str) -> Any:
    import tomllib

    return tomllib.loads(text)

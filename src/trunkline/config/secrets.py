"""Finds the values in settings that must never be stored or logged."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from urllib.parse import unquote

_SECRET_WORDS = re.compile(
    r"token|secret|passw|passphrase|credential|cookie|authoriz|signature|"
    r"(api|access|private|license)_?key|(^|_)(keys?|pass|pwd|pat|auth|sig|bearer|jwt)($|_)"
)
# Such a name holds where a secret is, or something about it. PWD alone is the working directory.
_NOT_THE_SECRET = re.compile(
    r"^pwd$|_(file|path|dir|sock|ur[il]|endpoint|type|mode|method|name|limit|tokens|env_var)$"
)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/\s]+)@|://([^/:@\s]{20,})@")
_URL_PARAMETER = re.compile(r"[?&;]([\w.-]+)=([^&;#\s]+)")
# As libpq and ODBC write a connection, and as Go's MySQL driver does.
_CONNECTION_PASSWORD = re.compile(
    r"(?i)(?:[\s;]password|;pwd) *= *(?:'([^']+)'|([^\s;]+))|^\w+:(\S+)@(?:tcp|unix)\("
)


def looks_secret(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name).lower().strip("_")
    return bool(_SECRET_WORDS.search(words)) and not _NOT_THE_SECRET.search(words)


def secrets_in(settings: Mapping[str, str]) -> Iterator[str]:
    """From environment variables or headers."""
    for name, value in settings.items():
        yield from secrets_in_urls([value])
        if looks_secret(name) or value.startswith("sk-"):
            yield value.strip()
            if scheme := re.fullmatch(r"(?i)(?:bearer|basic|token)\s+(\S+)", value.strip()):
                yield scheme[1]


def secrets_in_arguments(words: Sequence[str]) -> Iterator[str]:
    """From `--api-key X`, `--token=X`, `KEY=X`, `Authorization: X` and URLs."""
    yield from secrets_in_urls(words)
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if pair := re.fullmatch(r"([\w-]+)[=:]\s*(.+)", word):
            yield from secrets_in({pair[1]: pair[2]})
        elif word.startswith("--") and not following.startswith("-"):
            yield from secrets_in({word: following})


def secrets_written_in(part: object) -> Iterator[str]:
    """From any part of a config file, whatever its shape."""
    if isinstance(part, dict):
        yield from secrets_in({key: it for key, it in part.items() if isinstance(it, str) and "${" not in it})
    elif isinstance(part, list):
        yield from secrets_in_arguments([it for it in part if isinstance(it, str) and "${" not in it])
    for inner in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
        yield from secrets_written_in(inner)


def secrets_in_urls(texts: Iterable[str]) -> Iterator[str]:
    """And from the other ways to write a database's address."""
    for text in texts:
        if "://" not in text:
            yield from map("".join, _CONNECTION_PASSWORD.findall(text))
            continue
        found = [password or token for password, token in _URL_PASSWORD.findall(text)]
        found += [value for name, value in _URL_PARAMETER.findall(text) if looks_secret(name)]
        yield from [*found, *map(unquote, found)]

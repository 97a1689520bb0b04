"""The API keys that `trunkline acp --login` saved for engines."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import dotenv

from trunkline.config.errors import ConfigError
from trunkline.config.folders import config_folder

_REPLACES = "_REPLACES"


def keys_file() -> Path:
    return config_folder() / "keys.env"


def saved_keys() -> dict[str, str]:
    with _explaining():
        saved = dotenv.dotenv_values(keys_file(), interpolate=False, encoding="utf-8-sig")
    return {name: value for name, value in saved.items() if value}


def keys_over(env: Mapping[str, str], variables: Iterable[str]) -> dict[str, str]:
    """The saved keys that `env` lacks, or has with the very value that a login replaced."""
    saved = saved_keys()
    return {
        name: saved[name]
        for name in variables
        if name in saved and (not env.get(name) or _digest(env[name]) == saved.get(name + _REPLACES))
    }


def save_key(variable: str, value: str, replaces: str | None = None) -> None:
    path = keys_file()
    with _explaining():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
        dotenv.set_key(path, variable, value)
        if replaces:
            dotenv.set_key(path, variable + _REPLACES, _digest(replaces))
        path.chmod(0o600)


def _digest(key: str) -> str:
    return hashlib.sha256(os.fsencode(key)).hexdigest()


@contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise ConfigError(f"{keys_file()} is not UTF-8 text. Save it as that, or remove it.") from None
    except OSError as error:
        raise ConfigError(f"{keys_file()}: {error.strerror}.") from None

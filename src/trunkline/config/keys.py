"""The API keys that `trunkline acp --login` saved for engines."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dotenv

from trunkline.config.folders import config_folder
from trunkline.config.model import ConfigError


def keys_file() -> Path:
    return config_folder() / "keys.env"


def saved_keys() -> dict[str, str]:
    with _explaining():
        saved = dotenv.dotenv_values(keys_file(), interpolate=False, encoding="utf-8-sig")
    return {name: value for name, value in saved.items() if value}


def save_key(variable: str, value: str) -> None:
    path = keys_file()
    with _explaining():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
        dotenv.set_key(path, variable, value)
        path.chmod(0o600)


@contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise ConfigError(f"{keys_file()} is not UTF-8 text. Save it as that, or remove it.") from None
    except OSError as error:
        raise ConfigError(f"{keys_file()}: {error.strerror}.") from None

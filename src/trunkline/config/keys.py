"""The API keys that `trunkline acp --login` saved for engines."""

from pathlib import Path

import dotenv

from trunkline.config.folders import config_folder


def keys_file() -> Path:
    return config_folder() / "keys.env"


def saved_keys() -> dict[str, str]:
    return {
        name: value for name, value in dotenv.dotenv_values(keys_file(), interpolate=False).items() if value
    }


def save_key(variable: str, value: str) -> None:
    path = keys_file()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o600)
    dotenv.set_key(path, variable, value)
    path.chmod(0o600)

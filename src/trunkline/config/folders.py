"""Where Trunkline keeps its own files. `TRUNKLINE_HOME` replaces the platform's folders."""

import os
from pathlib import Path

import platformdirs


def config_folder() -> Path:
    return _home() or platformdirs.user_config_path("trunkline")


def users_files() -> list[Path]:
    return [config_folder() / name for name in ("config.json", "config.toml")]


def state_folder() -> Path:
    return _home() or platformdirs.user_state_path("trunkline")


def _home() -> Path | None:
    return Path(home) if (home := os.environ.get("TRUNKLINE_HOME")) else None

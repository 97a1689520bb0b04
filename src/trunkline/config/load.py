"""Finds the config files. Without one, pydantic is not imported."""

from collections.abc import Sequence
from pathlib import Path

from trunkline.config.folders import config_folder
from trunkline.config.model import Config


def users_files() -> list[Path]:
    return [config_folder() / name for name in ("config.json", "config.toml")]


def load_config(paths: Sequence[Path]) -> Config:
    """The user's own file, then `paths`, later files winning."""
    config = Config()
    for path in [*filter(Path.exists, users_files()), *paths]:
        from trunkline.config.files import merge_file

        merge_file(config, path)
    return config

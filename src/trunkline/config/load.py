"""Finds the config files. Without one, pydantic is not imported."""

from collections.abc import Sequence
from pathlib import Path

from trunkline.config.folders import users_files
from trunkline.config.model import Config


def load_config(paths: Sequence[Path]) -> Config:
    """The user's own file, then `paths`, later files winning."""
    config = Config()
    for path in [*filter(Path.exists, users_files()), *paths]:
        from trunkline.config.files import merge_file

        merge_file(config, path)
    return config

"""Finds the config files. Without one, pydantic is not imported."""

import os
from collections.abc import Sequence
from pathlib import Path

from platformdirs import user_config_path

from trunkline.config.model import Config


def load_config(paths: Sequence[Path]) -> Config:
    """The user's own file, then `paths`, later files winning."""
    home = os.environ.get("TRUNKLINE_HOME")
    folder = Path(home) if home else user_config_path("trunkline")
    users = [path for name in ("config.json", "config.toml") if (path := folder / name).exists()]
    config = Config()
    for path in [*users, *paths]:
        from trunkline.config.files import merge_file

        merge_file(config, path)
    return config

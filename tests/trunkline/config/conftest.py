import json

import pytest

from tests.support.configs import load_config


@pytest.fixture
def load(world, monkeypatch):
    monkeypatch.setenv("TRUNKLINE_HOME", str(world.home))
    monkeypatch.chdir(world.project)

    def load_files(*contents, suffix="json"):
        paths = [world.root / f"{number}.{suffix}" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return load_config(paths)

    return load_files

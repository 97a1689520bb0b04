import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support")
pytest_plugins = ["tests.support.fixtures"]

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=150)
settings.load_profile("seeded")


def pytest_itemcollected(item):
    if item.path.is_relative_to(item.config.rootpath / "conformance"):
        item.add_marker("full")

import gc
import signal

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

gc.disable()  # What is imported and collected lasts for the whole run, so searching it for cycles is waste.
pytest.register_assert_rewrite("tests.support")
pytest_plugins = ["tests.support.fixtures"]

# A shell ignores Ctrl-C in a background job, and the gateways under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("seeded")
# It would also draw literals from whatever modules a worker has imported, and so differ from run to run.
providers._get_local_constants = lambda: providers._local_constants


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop():
    gc.freeze()
    gc.enable()


def pytest_itemcollected(item):
    if item.path.is_relative_to(item.config.rootpath / "conformance"):
        item.add_marker("full")

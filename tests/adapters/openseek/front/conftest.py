import pytest

from tests.support.openseek_ui import OpenseekUi


@pytest.fixture
async def open_ui(world):
    """Starts `trunkline openseek serve` with these flags."""
    uis = []

    async def start(*flags, **options):
        uis.append(await OpenseekUi.start(world, *flags, **options))
        return uis[-1]

    yield start
    for ui in uis:
        await ui.close()

"""Without a session, the engine's log is in the temp folder, where a stranger may take our path."""

import shutil
import tempfile
from pathlib import Path

from tests.support.openseek_ui import text_of


async def test_the_engines_log_leaves_a_path_that_another_has_taken(world, open_ui):
    with tempfile.TemporaryDirectory(dir="/tmp") as temp:  # Short enough for sockets.
        script = {"one": [{"text": "first"}], "two": [{"text": "second"}]}
        ui = await open_ui(*world.simulator(script), env={"TMPDIR": temp})
        assert text_of(await ui.turn("one")) == "first"
        [taken] = Path(temp).glob("trunkline-*")
        [log] = taken.rglob("openseek_session-*.jsonl")
        shutil.rmtree(taken)
        log.parent.mkdir(parents=True)
        taken.chmod(0o777)

        assert text_of(await ui.turn("two")) == "second"
        [moved] = Path(temp).rglob("openseek_session-*.jsonl")
        assert not moved.is_relative_to(taken)
        assert "second" in moved.read_text()
        assert not (world.project / ".openseek").exists()
        await ui.end_input()

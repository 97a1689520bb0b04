import asyncio

from tests.support.world import until
from trunkline.wire import tasks
from trunkline.wire.tasks import Tasks, failing_tasks


async def fail():
    raise OSError("no descriptors")


async def test_a_failure_of_work_that_is_done_once_is_logged(caplog):
    running = Tasks()
    running.start(fail())
    await until(lambda: not running)
    assert "fail failed" in caplog.text
    assert "no descriptors" in caplog.text


async def test_supervised_work_starts_again_and_is_named_until_it_has_lasted(caplog, monkeypatch):
    starts, go_on = [], asyncio.Event()

    async def work():
        starts.append(failing_tasks())
        if len(starts) == 2:
            monkeypatch.setattr(tasks, "_HEALTHY_AFTER_SEC", 0.01)
        await (fail() if len(starts) < 3 else go_on.wait())

    running = Tasks()
    running.supervise("the watcher", work)
    await until(lambda: len(starts) == 3 and not failing_tasks())
    assert starts == [{}, *[{"the watcher": "OSError('no descriptors')"}] * 2]
    assert caplog.text.count("will start again") == 1
    go_on.set()
    await until(lambda: not running)

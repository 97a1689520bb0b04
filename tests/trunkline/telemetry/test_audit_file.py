"""The audit file under rotation, a full disk and a flood of refusals."""

import errno
import json
import os
import stat
import time

import pytest

from tests.support.world import read_lines
from trunkline.redaction import REDACTOR
from trunkline.telemetry.auditing import file
from trunkline.telemetry.auditing.trail import MOST_REFUSALS, Trail
from trunkline.wire.tasks import failing_tasks


@pytest.fixture
def path(tmp_path):
    return tmp_path / "audit.jsonl"


@pytest.fixture
def trail(path):
    yield (opened := Trail(path))
    opened.close()


def events(path):
    return [it["event"] for it in read_lines(path)]


@pytest.mark.parametrize("how", ["rename", "rename and create", "copytruncate"])
def test_each_line_goes_to_the_private_file_that_has_the_name(trail, path, how):
    trail.hear("before", {})
    old = path.with_suffix(".1")
    if how == "copytruncate":
        old.write_bytes(path.read_bytes())
        os.truncate(path, 0)
    else:
        path.rename(old)
    if how == "rename and create":
        path.touch()
        path.chmod(0o644)
    trail.hear("after", {})
    later = ["file_truncated", "after"] if how == "copytruncate" else ["after"]
    assert (events(old), events(path), stat.S_IMODE(path.stat().st_mode)) == (["before"], later, 0o600)


def test_lines_outlast_a_full_disk_and_a_gap_is_marked_in_its_place(trail, path, monkeypatch, caplog):
    write, room = os.write, [10]

    def write_until_full(fd, data):
        if not room:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(fd, data[: room.pop()])

    monkeypatch.setattr(file, "MOST_WAITING_BYTES", 100)
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", write_until_full)
        for number in range(5):
            trail.hear(f"line {number}", {})
    assert "No space left" in failing_tasks()["writing the audit file"]
    assert [it.levelname for it in caplog.records] == ["ERROR", "ERROR"] and "being lost" in caplog.text

    trail.hear("later", {})
    torn, *whole = path.read_text().splitlines()
    lines = [(it["event"], it.get("count")) for it in map(json.loads, whole)]
    assert (len(torn), lines) == (
        10,
        [("line 0", None), ("line 1", None), ("lines_lost", 3), ("later", None)],
    )
    assert "writing the audit file" not in failing_tasks()


def test_lines_wait_for_a_folder_that_is_gone_and_are_counted_if_it_stays_so(tmp_path, caplog):
    (folder := tmp_path / "logs").mkdir()
    trail = Trail(path := folder / "audit.jsonl")
    folder.rename(tmp_path / "first")
    trail.hear("kept", {})
    folder.mkdir()
    trail.catch_up(time.monotonic())
    assert events(path) == ["kept"]
    folder.rename(tmp_path / "second")
    trail.hear("lost", {})
    trail.close()
    assert "1 lines never reached" in caplog.text


def test_a_flood_of_refusals_is_bounded_counted_and_hides_no_other_reason(trail, path):
    for number in range(1000):
        trail.hear("token_refused", {"reason": "unknown", "address": f"10.0.0.{number % 250}"})
    trail.hear("token_refused", {"reason": "expired"})
    trail.catch_up(time.monotonic() + 60)
    trail.hear("token_refused", {"reason": "unknown"})
    *first, other, summary, fresh = read_lines(path)
    assert (len(first), other["reason"], fresh["event"]) == (MOST_REFUSALS, "expired", "token_refused")
    assert (summary["event"], summary["reason"]) == ("refusals_omitted", "unknown")
    assert (summary["count"], len(summary["addresses"])) == (1000 - MOST_REFUSALS, 20)


def test_a_clients_text_stays_one_short_line_with_no_part_of_a_secret(trail, path):
    REDACTOR.add([secret := "hunter2-in-the-audit"])
    trail.hear("request", {"name": f'\n{{"event":"forged"}}\ud800{secret}', "uri": "x" * 990 + secret * 999})
    [line] = read_lines(path)
    assert line["name"].endswith("[redacted]") and line["uri"] == "x" * 990 + "…"

"""macOS is played by a stand-in for its `fcntl`."""

import errno
import fcntl
import os
import resource

import pytest

from trunkline.wire.posix import disk


@pytest.mark.parametrize(("is_supported", "expected"), [(True, [51]), (False, [51, "fsync"])])
def test_a_full_sync_is_used_where_the_file_system_has_one(monkeypatch, is_supported, expected):
    def control(fd, command):
        asked.append(command)
        if not is_supported:
            raise OSError(errno.ENOTSUP, "not supported")

    asked = []
    with monkeypatch.context() as macos:
        macos.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
        macos.setattr(fcntl, "fcntl", control)
        macos.setattr(os, "fsync", lambda fd: asked.append("fsync"))
        disk.sync(1)
    assert asked == expected


@pytest.mark.parametrize("is_synced", [False, True])
def test_a_file_that_fits_only_in_part_leaves_the_old_one(tmp_path, is_synced):
    disk.write_whole(path := tmp_path / "kept.json", b"old", is_synced=is_synced)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            disk.write_whole(path, b"new" * 10, is_synced=is_synced)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")
    assert path.stat().st_mode & 0o777 == 0o600

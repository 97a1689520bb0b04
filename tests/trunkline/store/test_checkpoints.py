"""Checkpoints of awkward projects, with the real git. A test changes files as a run would, then undoes it."""

import contextlib
import hashlib
import json
import os
import random
import shutil
import stat
import subprocess
from pathlib import Path

import pytest

from tests.support.projects import contents, git, make_repository, write
from trunkline.sessions.undo.plan import plan_for
from trunkline.store.checkpoints import repository as repository_module
from trunkline.store.checkpoints.git import RAW_BYTES, CheckpointError
from trunkline.store.checkpoints.pruning import fit, prune
from trunkline.store.checkpoints.records import RunRecord, SessionCheckpoints, SessionRecord, name_of
from trunkline.store.checkpoints.restoring import restore
from trunkline.store.checkpoints.survey import LARGEST_FILE_BYTES
from trunkline.wire.posix.locks import Locks

pytestmark = pytest.mark.full


class Project:
    def __init__(self, world, folder, session="one"):
        self.root, self.locks = world.state / "store/checkpoints", Locks(world.state / "store/locks")
        self.checkpoints = SessionCheckpoints(self.root, self.locks, session, folder)

    async def take(self):
        async with self.checkpoints.repository() as repository:
            return await repository.take()

    @contextlib.asynccontextmanager
    async def running(self):
        self.run = RunRecord("run", "work", 0, await self.take())
        yield
        self.run.after = await self.take()
        self.checkpoints.write(SessionRecord([self.run]))

    async def move(self, *, is_undo=True, meanwhile=lambda: None):
        """Returns the paths that were left alone."""
        async with self.checkpoints.repository() as repository:
            plan = await plan_for(repository, self.run, await repository.take(), is_undo=is_undo)
            meanwhile()
            facts = await repository.facts(self.run.before if is_undo else self.run.after)
            return set(plan.left | await restore(repository, plan.changes, facts))


@pytest.fixture
def here(world, monkeypatch):
    monkeypatch.setenv("HOME", str(world.home))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    return make_repository(world.project, {"a.txt": "one", ".gitignore": "*.log\nbuild/\n"})


async def test_bytes_names_links_and_permissions_come_back_exactly_and_nothing_of_the_users_runs(world, here):
    names = [
        "-rf",
        "a b\n*",
        ":(top)x",
        'q"\\',
        "git~1",
        "é/ü",
        os.fsdecode(b"\xff"),
        "gone/deep/x",
        "to_folder",
    ]
    write(
        here,
        dict.fromkeys(names, "old") | {"crlf.txt": "a\r\nb\n$Id: x $", "to_file/x": "x", "secret/key": "k"},
    )
    write(here, {".gitattributes": "* text eol=crlf ident filter=lfs diff=lfs\n", "tool": "", "to_link": "t"})
    (here / "link").symlink_to("a.txt")
    (here / "secret/key").chmod(0o600)
    (here / "secret").chmod(0o700)
    trap = world.root / "trap"
    write(world.root, {"trap": f"#!/bin/sh\ntouch {world.root}/ran\ncat\n"})
    trap.chmod(0o755)
    for hook in ("post-index-change", "reference-transaction", "post-checkout"):
        shutil.copy(trap, here / ".git/hooks" / hook)
    for key in ("filter.lfs.clean", "filter.lfs.smudge", "core.fsmonitor", "diff.lfs.textconv"):
        git(here, "config", key, str(trap))
    shutil.copy(here / ".git/config", world.home / ".gitconfig")
    project, before, users_git = Project(world, here), contents(here), contents(here / ".git")
    async with project.running():
        write(here, dict.fromkeys(names[:7], "new") | {"crlf.txt": "\n", "made/deep/x": "\0"})
        for folder in ("gone", "to_file", "secret"):
            shutil.rmtree(here / folder)
        for name in ("to_folder", "to_link", "link"):
            (here / name).unlink()
        write(here, {"to_folder/x": "x", "to_file": "x"})
        (here / "to_link").symlink_to(world.home)
        (here / "link").symlink_to("nowhere")
        (here / "tool").chmod(0o755)
        (here / "a.txt").chmod(0o640)
    after = contents(here)
    assert await project.move() == set()
    assert contents(here) == before
    assert await project.move(is_undo=False) == set()
    assert contents(here) == after
    assert contents(here / ".git") == users_git
    assert not (world.root / "ran").exists()
    assert stat.S_IMODE(project.root.stat().st_mode) == 0o700


async def test_a_file_that_was_ignored_at_either_end_is_never_touched(world, here):
    write(world.home, {".config/git/ignore": "*.mine\n"})
    write(
        here,
        {"old.log": "1", "build/x/y": "1", "new/sub/z.log": "1", "k.mine": "1", "soon": "1", "t.log": "1"},
    )
    write(here, {"logs/only.log": "1"})
    git(here, "add", "-f", "t.log")
    project = Project(world, here)
    async with project.running():
        write(here, {".gitignore": "soon\nfresh\n", "soon": "2", "fresh": "2", "k.mine": "2", "t.log": "2"})
        write(here, {"old.log": "2", "logs/code.py": "2"})
    expected = contents(here)
    assert await project.move() == {"old.log", "build/x/y", "new/sub/z.log", "logs/only.log", "soon"}
    differing = {name for name, _ in expected.items() ^ contents(here).items()}
    assert differing == {".gitignore", "t.log", "logs/code.py"}
    assert await project.move(is_undo=False) >= {"soon"}
    assert contents(here) == expected


async def test_what_has_changed_since_is_left_alone_even_at_the_last_moment(world, here):
    write(here, dict.fromkeys(["saved", "late", "deleted", "moved/x", "folder"], "1"))
    write(world.root, {"outside/x": "2"})
    project = Project(world, here)
    async with project.running():
        write(here, dict.fromkeys(["a.txt", "saved", "late", "made", "moved/x"], "2"))
        (here / "deleted").unlink()
        (here / "folder").unlink()
        write(here, {"folder/made": "2", "folder/kept.log": "2"})
    write(here, {"saved": "3", "made": "3"})

    def meanwhile():
        write(here, {"late": "3", "deleted": "3"})
        shutil.rmtree(here / "moved")
        (here / "moved").symlink_to(world.root / "outside")

    assert await project.move(meanwhile=meanwhile) == {
        "saved",
        "made",
        "late",
        "deleted",
        "moved/x",
        "folder",
    }
    texts = [(here / it).read_text() for it in ("a.txt", "saved", "made", "late", "deleted", "moved/x")]
    assert texts == ["one", "3", "3", "3", "3", "2"]
    assert os.listdir(here / "folder") == ["kept.log"]


async def test_a_move_is_undone_unless_no_checkpoint_has_the_original(world, here):
    write(here, {"build/precious": "only copy"})
    for name in ("a.txt", "build/precious"):
        os.utime(here / name, (1, 1))
    project = Project(world, here)
    async with project.running():
        (here / "a.txt").rename(here / "renamed")
        (here / "build/precious").rename(here / "precious")
    project.run.began = 10
    assert await project.move() == {"precious"}
    assert sorted(os.listdir(here)) == [".git", ".gitignore", "a.txt", "build", "precious"]


async def test_a_change_that_keeps_the_size_and_the_time_is_seen(world, here):
    os.utime(here / "a.txt", (1, 1))
    project = Project(world, here)
    async with project.running():
        write(here, {"a.txt": "two"})
        os.utime(here / "a.txt", (1, 1))
    await project.move()
    assert (here / "a.txt").read_text() == "one"


async def test_nested_repositories_and_submodules_are_covered_by_their_own_rules(world, here):
    make_repository(world.root / "library", {"code": "1", ".gitignore": "own\n"})
    git(here, "-c", "protocol.file.allow=always", "submodule", "add", str(world.root / "library"), "module")
    make_repository(here / "nested", {"code": "1"})
    git(here, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},absent")
    write(here, {"module/own": "1", "absent/stray": "1"})
    project = Project(world, here)
    async with project.running():
        write(here, {"module/code": "2", "module/own": "2", "nested/code": "2", "nested/made": "2"})
        git(here / "absent", "init")
    inner_git = contents(here / "nested/.git")
    assert await project.move() == {"absent/stray"}
    assert [(here / it).read_text() for it in ("module/code", "module/own", "nested/code")] == ["1", "2", "1"]
    assert not (here / "nested/made").exists()
    assert contents(here / "nested/.git") == inner_git


async def test_a_subfolder_of_a_linked_work_tree_survives_gc_and_the_loss_of_git(world, here):
    git(here, "worktree", "add", str(linked := world.root / "linked"))
    write(linked, {"part/x": "1", "part/y.log": "1"})
    git(linked, "add", "part/x")
    project = Project(world, linked / "part")
    async with project.running():
        write(linked, {"part/x": "2", "part/y.log": "2", "a.txt": "2"})
    git(linked, "reset")
    git(linked, "gc", "--prune=now")
    (linked / ".git").unlink()
    await project.move()
    assert [(linked / it).read_text() for it in ("part/x", "part/y.log", "a.txt")] == ["1", "2", "2"]


async def test_large_files_are_named_and_left_and_too_much_is_refused(world, here, monkeypatch):
    write(here, dict.fromkeys(["grows", "shrinks", "stays", "made"], ""))
    (here / "made").unlink()
    for name in ("shrinks", "stays"):
        os.truncate(here / name, LARGEST_FILE_BYTES + 1)
    project = Project(world, here)
    async with project.running():
        write(here, {"shrinks": "small", "made": ""})
        for name in ("grows", "made"):
            os.truncate(here / name, LARGEST_FILE_BYTES + 1)
    after = {it.name: it.stat().st_size for it in here.iterdir()}
    assert await project.move() == {"grows", "shrinks", "made"}
    assert {it.name: it.stat().st_size for it in here.iterdir()} == after
    monkeypatch.setattr(repository_module, "MOST_NEW_BYTES", 1000)
    write(here, {"more": "x" * 1001})
    with pytest.raises(CheckpointError, match="1 GiB"):
        await project.take()


async def test_our_state_and_engines_records_are_left_out_and_an_ignored_folder_has_no_checkpoints(
    world, here
):
    world.state = here / "state"
    records = ["state/store/trunkline.db", ".openseek/sessions/1/x", ".symphony/memories/MEMORY.md"]
    records += ["root/sessions/1/openseek_session-1.jsonl", "root/sessions/1/other"]
    project = Project(world, here)
    async with project.running():
        write(here, dict.fromkeys(records, "2") | {"build/x/y": "", "sessions/code/x.py": ""})
    assert await project.move() == set()
    assert all((here / it).exists() for it in records)
    assert not (here / "sessions").exists()
    for folder in ("build", "build/x"):
        with pytest.raises(CheckpointError, match="git ignores this folder"):
            await Project(world, here / folder).take()


async def test_a_damaged_index_heals_and_a_damaged_object_changes_nothing(world, here):
    project = Project(world, here)
    async with project.running():
        [ours] = project.root.glob("*/git")
        write(ours, {"index": "damaged", "index.lock": ""})
        write(here, {"a.txt": "two", "made": "x"})
    blob = repository_module.blob_id(b"one")
    (ours / "objects" / blob[:2] / blob[2:]).unlink()
    after = contents(here)
    with pytest.raises(CheckpointError, match="damaged"):
        await project.move()
    assert contents(here) == after


async def test_pruning_drops_what_only_an_ended_session_needed(world, here):
    write(here, {f"many/{it}": str(it) for it in range(150)})
    ended, kept = Project(world, here, "ended"), Project(world, here, "kept")
    async with ended.running():
        write(here, {"a.txt": "private"})
    write(here, {"a.txt": "two"})
    async with kept.running():
        shutil.rmtree(here / "many")
    await prune(kept.root, kept.locks, lambda: ["kept"])
    [ours] = kept.root.glob("*/git")
    stored = git(ours, "--git-dir=.", "cat-file", "--batch-all-objects", "--batch-check")
    assert repository_module.blob_id(b"two") in stored
    assert repository_module.blob_id(b"private") not in stored
    assert not ended.checkpoints.exists()
    await kept.move()
    assert (here / "many/149").read_text() == "149"
    await prune(kept.root, kept.locks, list)
    assert not list(kept.root.iterdir())


async def test_past_the_size_limit_the_oldest_go_but_never_open_or_recent_ones(world, here):
    projects = {it: Project(world, here, it) for it in ("open", "oldest", "old", "recent")}
    for place, (name, project) in enumerate(projects.items()):
        async with project.running():
            (here / "data").write_bytes(random.Random(place).randbytes(100_000))
        (here / "data").unlink()
        if name != "recent":
            os.utime(next(project.root.glob(f"*/sessions/{name_of(name)}")), (place, place))

    async def kept_within(max_bytes):
        await fit(project.root, project.locks, max_bytes, lambda: ["open"])
        return [name for name, it in projects.items() if it.checkpoints.exists()]

    assert await kept_within(500_000) == list(projects)
    assert await kept_within(350_000) == ["open", "old", "recent"]
    assert await kept_within(0) == ["open", "recent"]
    await projects["open"].move(is_undo=False)
    assert (here / "data").read_bytes() == random.Random(0).randbytes(100_000)


@pytest.mark.parametrize("unknown", [{}, {"from_a_newer_release": 1}])
async def test_a_run_that_an_earlier_release_stored_is_undone(world, here, unknown):
    """The sample is as that release wrote it, so it is never to be changed."""
    sample = json.loads((Path(__file__).parent / "samples/checkpoints-1.json").read_text())
    latest, record = sample["files"].values()
    latest["facts"] |= unknown
    record["done"][0] |= unknown
    project = Project(world, here)
    folder = project.root / hashlib.sha256(os.fsencode(here.resolve())).hexdigest()[:32]
    write(folder, {name: json.dumps(it) for name, it in sample["files"].items()})
    write(folder, {"git/info/attributes": RAW_BYTES})
    git(folder / "git", "init", "--bare")
    for command, kind in ((("hash-object", "-w", "--stdin"), "blobs"), (("mktree", "--missing"), "trees")):
        for text in sample[kind]:
            subprocess.run(["git", *command], cwd=folder / "git", input=text.encode(), check=True)
    write(here, {"a.txt": "two"})

    [project.run] = project.checkpoints.read().done
    assert await project.move() == set()
    assert [(here / it).read_text() for it in ("a.txt", "secret")] == ["one", "key"]
    assert stat.S_IMODE((here / "secret").stat().st_mode) == 0o600

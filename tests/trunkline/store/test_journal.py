"""A session that is open when its store is moved or removed goes on being saved."""

import contextlib
import shutil
import sqlite3

import pytest

from trunkline.config.model import Retention
from trunkline.events import union as ev
from trunkline.store.journal import Heading
from trunkline.store.store import Store


def said(*texts):
    return [ev.TextEnd(content=text) for text in texts]


@pytest.fixture
def journal(store):
    opened = store.sessions.create(Heading("s", "e", "/", "title"), said("one"))
    opened.troubles = []
    opened.on_trouble = opened.troubles.append
    yield opened
    opened.close()


@pytest.fixture
def other(world):
    """The store as another gateway has it."""
    with contextlib.closing(Store(world.state, Retention())) as opened:
        yield opened


@pytest.mark.parametrize("is_noticed_elsewhere", [False, True])
@pytest.mark.parametrize(
    "remove",
    [shutil.rmtree, lambda it: it.rename(it.with_name("aside")), lambda it: (it / "trunkline.db").unlink()],
    ids=["folder", "moved", "file"],
)
def test_it_is_saved_whole_and_stays_owned(world, store, journal, other, remove, is_noticed_elsewhere):
    journal.store_now(said("two"))
    remove(world.state / "store")
    if is_noticed_elsewhere:
        assert (other.ledger.is_ready(), store.ledger.is_ready()) == (True, True)
    journal.store_now(said("three"))
    journal.store_now(said("four"))
    assert list(other.sessions.events("s")) == said("one", "two", "three", "four")
    assert (other.sessions.find("s").title, other.sessions.is_open("s")) == ("title", True)
    journal.close()
    assert (journal.troubles, other.sessions.is_open("s")) == ([], False)


def test_a_second_removal_before_the_next_write_loses_nothing(world, store, journal, other):
    for _ in range(2):
        shutil.rmtree(world.state / "store")
        assert store.ledger.is_ready()
    journal.close()
    assert list(other.sessions.events("s")) == said("one")


def test_a_backup_that_is_put_back_gets_only_what_it_lacks(world, journal, other):
    with contextlib.closing(sqlite3.connect(world.state / "store/trunkline.db")) as connection:
        connection.execute("VACUUM INTO ?", (str(world.root / "backup"),))
    journal.store_now(said("two"))
    shutil.rmtree(world.state / "store")
    (world.state / "store").mkdir()
    (world.root / "backup").rename(world.state / "store/trunkline.db")
    journal.store_now(said("three"))
    assert list(other.sessions.events("s")) == said("one", "two", "three")


@pytest.mark.parametrize("theirs", [[], said("theirs")], ids=["open", "written"])
def test_another_session_of_its_id_is_left_alone(world, journal, other, theirs):
    shutil.rmtree(world.state / "store")
    rival = other.sessions.create(Heading("s", "e", "/", "theirs"), theirs)
    if theirs:
        rival.close()
    journal.store_now(said("two"))
    journal.close()
    assert ["moved or removed" in it for it in journal.troubles] == [True]
    assert (list(other.sessions.events("s")), other.sessions.is_open("s")) == (theirs, not theirs)
    rival.close()

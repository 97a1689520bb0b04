"""Copies a stored session, so that the copy can go its own way."""

import uuid
from pathlib import Path

from trunkline.events.commands import CommandRefused
from trunkline.hub.calls.ledger_scope import LedgerScope
from trunkline.interfaces.errors import NoSuchSession
from trunkline.sessions.engines.choice import EngineChoice
from trunkline.sessions.recovery import recover
from trunkline.store.journal import Heading, Journal
from trunkline.store.store import Store


def copy_for_fork(store: Store, session_id: str, cwd: Path, engine: EngineChoice) -> Journal:
    """The copy has the history and the options, and nothing that leads to the original's conversation."""
    source, state = store.sessions.find(session_id), store.sessions.state_of(session_id)
    if source is None or state is None:
        raise NoSuchSession(session_id)
    state.move_to(engine.entry, lambda: store.sessions.count_runs(session_id))
    if (memory := engine.adapter.memory_of_fork(session_id, state.engine_memory)) is None:
        raise CommandRefused(f"The {engine.kind} engine cannot fork a session.")
    history = list(store.sessions.events(session_id))
    past = recover(history, LedgerScope(store.ledger, session_id))
    if past.ending and store.sessions.is_open(session_id):
        raise CommandRefused("That session is in the middle of a run. Fork it once the run has ended.")
    state.engine_memory, state.other_engines, state.name_key, state.is_named = memory, [], None, None
    state.forked_from = state.forked_from or session_id
    state.missed += past.missed
    heading = Heading(str(uuid.uuid4()), engine.kind, str(cwd), source.title, entry=engine.entry)
    return store.sessions.create(heading, [*history, *past.ending], state=state)

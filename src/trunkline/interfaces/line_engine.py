"""The common part of engines that are child processes and speak JSON lines."""

import asyncio
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from trunkline.events import union as ev
from trunkline.events.record import Json
from trunkline.events.text_batch import TextBatch
from trunkline.interfaces.engine import Engine, EngineContext, EngineError
from trunkline.text import whole_words
from trunkline.wire import codec
from trunkline.wire.lines import EDGE_BYTES, Oversized, outer_members
from trunkline.wire.posix.process import Child, SpawnError, within

_EXIT_WAIT_SEC = 0.5
_SHOWN_CHARACTERS = 2000


class LineEngine(Engine):
    def __init__(self, context: EngineContext) -> None:
        super().__init__(context)
        self.child: Child | None = None
        self._fragments: list[str] = []

    @abstractmethod
    def receive(self, message: Any) -> None:
        """Take one parsed line of the engine's stdout."""

    def fragment_in(self, message: Any) -> str | None:
        """The text of a line that is only a delta of the open run's own model. It then bypasses `receive`.

        It is emitted a moment later, so text between runs must not go this way: the next may have begun.
        """
        return None

    def stand_in_for(self, outline: Json, reason: str) -> Json | None:
        """A short line to take in place of one past a limit, if the run would hang without it.

        `outline` holds the short members at that line's edges.
        """
        return None

    @property
    def is_behind(self) -> bool:
        return self.child is not None and self.child.stdin.is_full

    async def start(self) -> None:
        self.spawn(self.context.argv, self.context.env)

    def spawn(self, argv: Sequence[str], env: Mapping[str, str]) -> None:
        limit = self.context.limits.max_message_bytes
        try:
            self.child = Child(argv, self.context.cwd, env, limit, self._read, self.context.inherited_fds)
        except SpawnError as error:
            raise EngineError(error.with_cure(self.how_to_install)) from None

    def text_fields(self) -> Json:
        """What else the deltas have that `fragment_in` has just found."""
        return {}

    def write(self, message: Json) -> None:
        if self.child:
            self.child.stdin.write(codec.encode_for_engine(message))

    async def lives_until(self, signal: asyncio.Event) -> bool:
        """Wait for `signal`. False means that the process ended first."""
        assert self.child
        return await self.child.lives_until(signal)

    async def lost(self) -> str:
        assert self.child
        await self.child.ended.wait()
        await within(_EXIT_WAIT_SEC, self.child.exited)
        self.flush()
        return self.child.describe_end()

    async def stop(self) -> None:
        child, self.child = self.child, None
        if child:
            await child.stop()

    def flush(self) -> None:
        if self.child:
            self.child.stdout.drain()
        self._emit_text_batch()

    def set_paused(self, paused: bool) -> None:
        if self.child and paused:
            self.child.stdout.pause()
        elif self.child:
            self.child.stdout.resume()

    def _read(self, line: bytes | Oversized) -> None:
        if self.child is None:
            return  # The last output of a process that is being stopped.
        if isinstance(line, Oversized):
            self._skip_past_limit(line.head, line.tail, line.explain())
            return
        try:
            message = codec.decode(line, self.context.limits.max_nesting)
        except codec.TooDeep as error:
            self._skip_past_limit(line[:EDGE_BYTES], line[-EDGE_BYTES:], str(error))
        except codec.Malformed:
            if text := whole_words(line.decode(errors="replace").strip(), _SHOWN_CHARACTERS):
                self._emit_text_batch()
                self.context.emit(ev.EngineEvent(engine=self.program, name="not_json", data=text))
        else:
            if fragment := self.fragment_in(message):
                if not self._fragments:  # Once the rest of this read has been taken.
                    asyncio.get_running_loop().call_soon(self._emit_text_batch)
                self._fragments.append(fragment)
            else:
                self._emit_text_batch()
                self.receive(message)

    def _emit_text_batch(self) -> None:
        if fragments := self._fragments:
            self._fragments = []
            self.context.emit(TextBatch(delta="".join(fragments), fragments=fragments, **self.text_fields()))

    def _skip_past_limit(self, head: bytes, tail: bytes, reason: str) -> None:
        self._emit_text_batch()
        text = f"A line from {self.program} was skipped: {reason}"
        self.context.emit(ev.Notice(level="warning", code="too_large", text=text))
        if stand_in := self.stand_in_for(outer_members(head, tail), text):
            self.receive(stand_in)


def refuse_our_flags(argv: Sequence[str], flags: Sequence[str], program: str) -> None:
    if clashes := [flag for flag in flags if flag_value(argv, flag) is not None]:
        raise EngineError(f"Trunkline sets {program}'s {clashes[0]} itself. Remove it from the arguments.")


def flag_value(argv: Sequence[str], flag: str) -> str | None:
    """The value that the user gave last for `flag`, in either spelling."""
    value = None
    for word, following in zip(argv, [*argv[1:], ""], strict=False):
        if word == flag:
            value = following
        elif word.startswith(f"{flag}="):
            value = word.partition("=")[2]
    return value

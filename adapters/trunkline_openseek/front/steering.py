"""Sees that each steer is reported once: as applied, or as dropped after its turn's ending. No I/O."""

from collections.abc import Callable
from contextlib import suppress

from trunkline.events import commands as cmd
from trunkline.sessions import slash
from trunkline_openseek import wire
from trunkline_openseek.commands import Command
from trunkline_openseek.front.translate import Transcriber
from trunkline_openseek.history import images_in


class Steering:
    def __init__(self, send: Callable[[cmd.Command], None], transcriber: Transcriber, limit: int) -> None:
        self._send = send
        self._transcriber = transcriber
        self._limit = limit
        self._held: list[Command] = []
        """For a turn that has not begun."""
        self._sent: list[Command] = []
        self._context: list[str] = []
        """What steers of kind `command` said outside a turn."""

    def hold(self, steer: Command) -> None:
        if len(self._held) + len(self._sent) >= self._limit:
            self.drop(steer)
        elif not steer.is_blank:
            self._held.append(steer)

    def release(self) -> None:
        held, self._held = self._held, []
        self._sent += held
        for steer in held:
            with suppress(cmd.CommandRefused):  # It is then still unused when the turn ends.
                self._send(cmd.Steer(text=steer.text, attachments=images_in(steer.content)))

    def applied(self, text: str | None) -> None:
        """An engine may leave the text out, or change it."""
        if self._sent:
            place = next((place for place, steer in enumerate(self._sent) if steer.text == text), 0)
            self._transcriber.steer_applied(self._sent.pop(place))

    def turn_ended(self) -> None:
        unused, self._sent = self._sent, []
        for steer in unused:
            self.drop(steer)

    def drop(self, steer: Command) -> None:
        """Context is never dropped: it goes with the next prompt."""
        if steer.steer_kind == "prompt":
            self._transcriber.put([wire.SteerDropped(content=steer.text, **steer.ids)])
        elif len(self._context) >= self._limit:
            error = f"{self._limit} commands are waiting for a prompt already (limits.max_queued_prompts)."
            self._transcriber.put([wire.SessionError(error=error)])
        else:
            self._context.append(steer.text)
            self._transcriber.steer_applied(steer)

    def with_context(self, prompt: Command) -> cmd.Prompt:
        """A slash command has to stay first, so the context waits for another prompt."""
        plain = cmd.Prompt(text=prompt.text, attachments=images_in(prompt.content))
        if not self._context or prompt.is_blank or slash.split(prompt.text)[0]:
            return plain
        context, self._context = self._context, []
        shown = [{"type": "text", "text": prompt.text}]
        return plain.model_copy(update={"text": "\n\n".join([*context, prompt.text]), "shown": shown})

"""The state that outlives a turn, and the changes to it that both turns and idle commands make."""

from trunkline_openseek.commands import Command
from trunkline_openseek.log_file import StorageError

from .events import Events
from .goal import Goal
from .jsonl import Json
from .model import Model
from .options import Options
from .script import Script
from .session import Session
from .shell import Shell
from .stdin import Stdin
from .tools import Tools


class Engine:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.script = Script(options.script)
        self.session = Session(options)
        self.events = Events(options.generation)
        self.model = Model(options, self.events)
        self.goal = Goal(self.session, self.events)
        self.stdin = Stdin()
        shell = Shell(options.workspace, self.stdin, self._job_ended)
        self.tools = Tools(options, self.events, self.goal, shell)
        self.in_turn = False
        # Steers and goal commands that wait for the next step boundary.
        self.inbox: list[Command] = []
        self._job_notices: list[str] = []

    def announce_jobs(self) -> None:
        while self._job_notices:
            notice = self._job_notices.pop(0)
            try:
                self.session.append("runtime_notice", {"content": notice})
            except StorageError as error:
                self.events.emit("session_error", error=str(error))
            if self.in_turn:
                self.events.emit("steer_applied", kind="notice", content=notice)
            else:
                self.events.emit("background_notice", content=notice)

    def apply_steer(self, steer: Command) -> None:
        self.session.append("user", {"content": steer.content, **steer.ids})
        self.events.emit("steer_applied", kind=steer.steer_kind, content=steer.content, **steer.ids)

    def start_compaction(self, event: str) -> Json:
        span = {"from_sequence": 1, "to_sequence": self.session.last_sequence}
        self.events.emit(event, **span)
        return span

    def finish_compaction(self, event: str, span: Json) -> None:
        summary = "".join(self.script.compaction.text) or f"Summary of items 1 to {span['to_sequence']}."
        self.session.append("summary", {"content": summary, **span})
        self.events.emit(event, **span, summary=summary)

    def _job_ended(self, notice: str) -> None:
        self._job_notices.append(notice)
        if not self.in_turn:
            self.announce_jobs()

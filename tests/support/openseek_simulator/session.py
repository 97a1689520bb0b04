"""The conversation: its log on disk, and the messages that the model would see."""

from pathlib import Path

from trunkline_openseek.log_file import LogFile, StorageError

from .faults import abort_on_lone_surrogate
from .jsonl import Json, dumps
from .options import FatalError, Options

CHARACTERS_PER_TOKEN = 4


class Session:
    def __init__(self, options: Options) -> None:
        self.last_sequence = 0
        self.notices: list[str] = []
        self.tokens = 0
        self._messages: list[tuple[int, Json]] = []
        self._log = LogFile(options.log_path, options.session_id) if options.log_path else None
        try:
            for record in self._log.load() if self._log else ():
                self._remember(record["item"]["kind"], record["item"]["payload"])
            if not self.last_sequence:
                self._choose_system_prompt(options.system_prompt_files)
        except StorageError as error:
            raise FatalError(str(error)) from error
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise FatalError(f"cannot open session {options.session_id}: {error}") from error

    def messages(self) -> list[Json]:
        return [message for _, message in self._messages]

    def append(self, kind: str, payload: Json) -> None:
        # A script may put anything into the model's own words, to try a reader.
        if kind not in ("assistant", "terminal"):
            abort_on_lone_surrogate(payload)
        if self._log:
            self._log.append(kind, payload)
        self._remember(kind, payload)

    def _choose_system_prompt(self, paths: list[str]) -> None:
        prompts = [Path(path).read_text("utf-8") for path in paths]
        if self._log:
            self._log.header["system_prompt"] = "\n\n".join(prompts) or "You are a simulated coding agent."

    def _remember(self, kind: str, payload: Json) -> None:
        self.last_sequence += 1
        match kind:
            case "user":
                self._add({"role": "user", "content": payload["content"]})
            case "runtime_notice":
                self.notices.append(payload["content"])
                self._add({"role": "user", "content": payload["content"]})
            case "assistant":
                calls = {"tool_calls": payload["tool_calls"]} if payload["tool_calls"] else {}
                self._add({"role": "assistant", "content": payload["content"], **calls})
            case "tool_result":
                self._add({"role": "tool", **{key: payload[key] for key in ("content", "tool_call_id")}})
            case "summary":
                kept = [entry for entry in self._messages if entry[0] > payload["to_sequence"]]
                self._messages = [
                    (self.last_sequence, {"role": "user", "content": payload["content"]}),
                    *kept,
                ]
                self.tokens = len(dumps(self.messages())) // CHARACTERS_PER_TOKEN
            case "terminal":
                # Generation A stores a plain answer only here; later ones have stored it just before.
                answer = {"role": "assistant", "content": payload.get("message")}
                if payload["kind"] == "finished" and not (self._messages and self._messages[-1][1] == answer):
                    self._add(answer)
            case _:
                raise ValueError(f"unknown item kind: {kind}")

    def _add(self, message: Json) -> None:
        self._messages.append((self.last_sequence, message))
        self.tokens += len(dumps(message)) // CHARACTERS_PER_TOKEN

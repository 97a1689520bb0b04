"""The conversation: its log on disk, and the messages that the model would see."""

import time
from pathlib import Path

from .jsonl import Json, dumps, json_line, loads
from .options import FatalError, Options

CHARACTERS_PER_TOKEN = 4


class StorageError(Exception):
    """An item could not be appended to the log."""


class Session:
    def __init__(self, options: Options) -> None:
        self.last_sequence = 0
        self.notices: list[str] = []
        self.tokens = 0
        self._messages: list[tuple[int, Json]] = []
        self._path = options.log_path
        self._size = 0
        self._header: Json = {"version": 1, "id": options.session_id}
        try:
            if self._path and self._path.exists():
                self._resume(self._path)
            else:
                prompts = [Path(path).read_text("utf-8") for path in options.system_prompt_files]
                self._header["system_prompt"] = "\n\n".join(prompts) or "You are a simulated coding agent."
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise FatalError(f"cannot open session {options.session_id}: {error}") from error

    def messages(self) -> list[Json]:
        return [message for _, message in self._messages]

    def append(self, kind: str, payload: Json) -> None:
        item = {"kind": kind, "payload": payload}
        if self._path:
            record = {"sequence": self.last_sequence + 1, "ts": int(time.time() * 1000), "item": item}
            try:
                self._write(self._path, json_line(record))
            except OSError as error:
                raise StorageError(str(error)) from error
        self._remember(kind, payload)

    def _write(self, path: Path, line: bytes) -> None:
        if (path.stat().st_size if path.exists() else 0) != self._size:
            raise StorageError("stale session snapshot")
        if self._size:
            with path.open("ab") as log:
                self._size += log.write(line)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.with_name("session.lock").touch()
            self._replace(path, json_line(self._header) + line)

    def _replace(self, path: Path, data: bytes) -> None:
        # By rename, as openseek creates and repairs it: whoever follows the log has to cope with that.
        draft = path.with_suffix(".tmp")
        self._size = draft.write_bytes(data)
        draft.replace(path)

    def _resume(self, path: Path) -> None:
        data = path.read_bytes()
        *lines, unfinished = data.split(b"\n")
        header, *records = map(loads, lines)
        if (header["version"], header["id"]) != (1, self._header["id"]):
            raise ValueError("the header does not match")
        for record in records:
            if record["sequence"] != self.last_sequence + 1:
                raise ValueError(f"sequence gap after {self.last_sequence}")
            self._remember(record["item"]["kind"], record["item"]["payload"])
        self._size = len(data)
        if unfinished:
            self._replace(path, data.removesuffix(unfinished))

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

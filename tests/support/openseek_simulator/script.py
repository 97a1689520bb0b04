"""The script that stands in for the model, and one turn's place in it."""

import re
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .jsonl import Json, dumps, loads
from .options import FatalError

_COMPACTION_PHRASE = "<compact>"
_CALL_ID = re.compile(r'"callId": ?"([^"]+)"')
_FRAGMENT_KEYS = ("reasoning", "text", "retry", "raw", "raw_after")
_KEY_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(_FRAGMENT_KEYS, (str, list)),
    **dict.fromkeys(("while", "wait_for_file", "fail", "stderr", "exit_when_file", "on_cancel"), (str,)),
    **dict.fromkeys(("repeat", "exit", "http_status"), (int,)),
    **dict.fromkeys(("hang", "context_yield", "takes_stdin"), (bool,)),
    "delay": (int, float),
    "tool_calls": (list,),
}


@dataclass(frozen=True)
class Step:
    reasoning: list[str] = field(default_factory=list)
    text: list[str] = field(default_factory=list)
    repeat: int = 1
    tool_calls: list[Json] = field(default_factory=list)
    while_result: re.Pattern[str] | None = None
    delay: float = 0
    wait_for_file: str = ""
    fail: str | None = None
    http_status: int | None = None
    takes_stdin: bool = False
    context_yield: bool = False
    retry: list[str] = field(default_factory=list)
    raw: list[str] = field(default_factory=list)
    raw_after: list[str] = field(default_factory=list)
    stderr: str = ""
    exit: int | None = None
    exit_when_file: str = ""
    hang: bool = False
    on_cancel: str = ""


class Playback:
    """Hands out a turn's steps, filled in from the tool results seen so far."""

    def __init__(self, steps: list[Step]) -> None:
        self._steps = deque(steps)
        self._last_result: str | None = None
        self._call_id = "{callId}"

    def next_step(self) -> Step:
        while self._steps:
            step = self._steps[0]
            if step.while_result is None:
                return self._steps.popleft()
            if self._last_result is not None and step.while_result.search(self._last_result):
                return step
            self._steps.popleft()
        return Step()

    def see_result(self, content: str) -> None:
        self._last_result = content
        if call_ids := _CALL_ID.findall(content):
            self._call_id = call_ids[-1]

    def text(self, step: Step) -> list[str]:
        if self._last_result is None:
            return step.text
        return [fragment.replace("{result}", self._last_result) for fragment in step.text]

    def arguments(self, call: Json) -> str:
        arguments = call.get("arguments", {})
        encoded = arguments if isinstance(arguments, str) else dumps(arguments)
        return encoded.replace("{callId}", self._call_id)


class Script:
    def __init__(self, path: str) -> None:
        try:
            self._phrases = _parse_script(loads(Path(path).read_bytes())) if path else {}
        except (OSError, ValueError, re.error) as error:
            raise FatalError(f"bad script {path}: {error}") from error
        self.compaction = next(iter(self._phrases.pop(_COMPACTION_PHRASE, [])), Step())

    def play(self, prompt: str) -> Playback:
        for phrase, steps in self._phrases.items():
            if phrase in prompt:
                return Playback(steps)
        # The second copy answers the extra round that a standing goal earns.
        return Playback([Step(text=[f"You said: {prompt}"])] * 2)


def _parse_script(raw: object) -> dict[str, list[Step]]:
    if not isinstance(raw, dict) or not all(isinstance(steps, list) for steps in raw.values()):
        raise ValueError("expected an object of step lists")
    return {phrase: [_parse_step(step) for step in steps] for phrase, steps in raw.items()}


def _parse_step(raw: object) -> Step:
    if not isinstance(raw, dict):
        raise ValueError("a step must be an object")
    fields: dict[str, Any] = {}
    for key, value in raw.items():
        if type(value) not in _KEY_TYPES.get(key, ()):
            raise ValueError(f"unknown or mistyped step key: {key}")
        fields[key] = [value] if key in _FRAGMENT_KEYS and isinstance(value, str) else value
        if key in _FRAGMENT_KEYS and not all(isinstance(fragment, str) for fragment in fields[key]):
            raise ValueError(f"{key} must hold only strings")
    for call in fields.get("tool_calls", []):
        if not isinstance(call, dict) or not isinstance(call.get("name", call.get("mcp")), str):
            raise ValueError('a tool call needs a "name" or an "mcp"')
        if "wait_for_file" in call and (call.get("name"), type(call["wait_for_file"])) != ("explore", str):
            raise ValueError('only an explore call takes "wait_for_file", as a string')
    if fields.get("on_cancel", "finish") not in ("finish", "fail"):
        raise ValueError('on_cancel must be "finish" or "fail"')
    if "while" in fields:
        fields["while_result"] = re.compile(fields.pop("while"))
    return Step(**fields)

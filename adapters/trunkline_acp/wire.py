"""The parameters that an editor sends (ACP v1), as far as they are used here."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, ValidationError

from trunkline.config.entries import BrokenServer, ServerConfig, ServerEntry, outer_hub
from trunkline.events.keys import HUB_KEY
from trunkline.events.parts import RunStatus
from trunkline.events.record import Record, describe
from trunkline.wire.rpc import INTERNAL_ERROR, INVALID_PARAMS, Request, RpcError

LOGIN_NEEDED = -32000
NOT_FOUND = -32002
STOP_REASONS: dict[RunStatus, str] = {
    "completed": "end_turn",
    "cancelled": "cancelled",
    "max_steps": "max_turn_requests",
    "max_tokens": "max_tokens",
    "refused": "refusal",
}

_Params = TypeVar("_Params", bound=Record)


class Variable(Record):
    name: str
    value: str


class StdioServer(Record):
    name: str
    command: str
    args: list[str] = Field(default_factory=list)
    env: list[Variable] = Field(default_factory=list)


class RemoteServer(Record):
    type: Literal["http", "sse"] = "http"
    url: str
    headers: list[Variable] = Field(default_factory=list)


class Text(Record):
    type: Literal["text"]
    text: str


class SystemPrompt(Record):
    mode: Literal["append"]
    content: list[Text]


class NewSession(Record):
    cwd: str
    mcp_servers: list[Any] = Field(default_factory=list)
    system_prompt: SystemPrompt | None = None

    def instructions(self) -> str | None:
        match self.system_prompt, self.model_extra:
            case SystemPrompt(content=blocks), _:
                return "\n\n".join(block.text for block in blocks)
            case _, {"_meta": {"systemPrompt": {"append": str(text)}}}:  # The form that acpx sends.
                return text
        return None

    def folder(self) -> Path:
        if not (os.path.isabs(self.cwd) and os.path.isdir(self.cwd)):
            text = f"cwd must be the absolute path of a folder that exists, and {self.cwd[:500]!r} is not."
            raise RpcError(INVALID_PARAMS, text)
        return Path(self.cwd)

    def servers(self) -> dict[str, ServerEntry]:
        """One entry that cannot be used does not cost the others."""
        entries: dict[str, ServerEntry] = {}
        for number, entry in enumerate(self.mcp_servers, 1):
            name = entry.get("name") if isinstance(entry, dict) else None
            name = name if isinstance(name, str) and name else f"server{number}"
            entries[f"{name}{number}" if name in entries else name] = _server(entry)
        return entries


class InSession(Record):
    session_id: str


class OldSession(NewSession, InSession):
    pass


class ListSessions(Record):
    cwd: str | None = None
    cursor: str | None = None

    def folder(self) -> Path | None:
        if self.cwd is not None and (not os.path.isabs(self.cwd) or "\0" in self.cwd):
            raise RpcError(INVALID_PARAMS, f"cwd must be an absolute path, and {self.cwd[:500]!r} is not.")
        return None if self.cwd is None else Path(self.cwd)


class SetMode(InSession):
    mode_id: str


class SetOption(InSession):
    config_id: str
    value: str | bool


class Image(Record):
    type: Literal["image"]
    data: str
    mime_type: str


class Link(Record):
    type: Literal["resource_link"]
    uri: str
    name: str | None = None


class Contents(Record):
    uri: str
    mime_type: str | None = None
    text: str | None = None
    blob: str | None = None


class Embedded(Record):
    type: Literal["resource"]
    resource: Contents


Block = Text | Image | Link | Embedded


class Prompt(InSession):
    prompt: list[Annotated[Block, Field(discriminator="type")]]


def read_params(model: type[_Params], request: Request) -> _Params:
    try:
        return model.from_wire(request.params)
    except ValidationError as error:
        advice = "Correct that, as ACP v1 describes."
        raise RpcError(
            INVALID_PARAMS, f"Bad params for {request.method}: {describe(error)}. {advice}"
        ) from None


def engine_error(message: str) -> RpcError:
    return RpcError(INTERNAL_ERROR, message, {"details": message})  # Zed shows `details` as it is.


def _server(entry: object) -> ServerEntry:
    try:
        if isinstance(entry, dict) and "url" in entry:
            remote = RemoteServer.from_wire(entry)
            return ServerConfig(url=remote.url, type=remote.type, headers=_by_name(remote.headers))
        local = StdioServer.from_wire(entry)
    except ValidationError as error:
        return BrokenServer(f"the editor's entry for it is malformed: {describe(error)}")
    match entry:
        case {"_meta": dict(meta)} if meta.get(HUB_KEY) is True:
            return outer_hub(local.command, local.args)
    return ServerConfig(command=local.command, args=local.args, env=_by_name(local.env))


def _by_name(variables: list[Variable]) -> dict[str, str]:
    return {variable.name: variable.value for variable in variables}

"""The parameters that an editor sends (ACP v1), as far as they are used here."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from trunkline.events.record import HUB_KEY
from trunkline.events.validated import Record, describe
from trunkline.interfaces.engine import Opening
from trunkline.interfaces.front import ClientServer, LocalServer, OuterHub, RemoteServer, UnusableServer
from trunkline.wire.rpc import INTERNAL_ERROR, INVALID_PARAMS, RpcError
from trunkline_acp.capabilities import others_meta
from trunkline_acp.front.v1.prompts import Block, Text


class Variable(Record):
    name: str
    value: str


class StdioEntry(Record):
    name: str
    command: str
    args: list[str] = Field(default_factory=list)
    env: list[Variable] = Field(default_factory=list)


class RemoteEntry(Record):
    type: Literal["http", "sse"] = "http"
    url: str
    headers: list[Variable] = Field(default_factory=list)


class SystemPrompt(Record):
    mode: Literal["append", "override"]
    content: list[Text]

    @property
    def text(self) -> str:
        return "\n\n".join(block.text for block in self.content)


class NewSession(Record):
    cwd: str
    mcp_servers: list[Any] = Field(default_factory=list)
    system_prompt: SystemPrompt | None = None
    additional_directories: list[str] | None = None

    def instructions(self) -> str | None:
        match self.system_prompt, self.model_extra:
            case SystemPrompt(mode="append") as given, _:
                return given.text
            case _, {"_meta": {"systemPrompt": {"append": str(text)}}}:  # The form that acpx sends.
                return text
        return None

    def opening(self, *, opens_urls: bool) -> Opening:
        folders = [_folder("Each of additionalDirectories", it) for it in self.additional_directories or ()]
        given, meta = self.system_prompt, others_meta(self.model_extra)
        if self.instructions() is not None:  # The agent would get them twice.
            meta.pop("systemPrompt", None)
        override = given.text if given and given.mode == "override" else None
        return Opening(tuple(dict.fromkeys(folders)), override, opens_urls, meta or None)

    def folder(self) -> Path:
        return _folder("cwd", self.cwd)

    def servers(self) -> dict[str, ClientServer]:
        """One entry that cannot be used does not cost the others."""
        entries: dict[str, ClientServer] = {}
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


class SetModel(InSession):
    model_id: str


class SetTitle(InSession):
    title: str


class SetOption(InSession):
    config_id: str
    value: str | bool


class Prompt(InSession):
    prompt: list[Annotated[Block, Field(discriminator="type")]]


def engine_error(message: str) -> RpcError:
    return RpcError(INTERNAL_ERROR, message, {"details": message})  # Zed shows `details` as it is.


def _folder(what: str, path: str) -> Path:
    if not (os.path.isabs(path) and os.path.isdir(path)):
        text = f"{what} must be the absolute path of a folder that exists, and {path[:500]!r} is not."
        raise RpcError(INVALID_PARAMS, text)
    return Path(path)


def _server(entry: object) -> ClientServer:
    try:
        if isinstance(entry, dict) and "url" in entry:
            remote = RemoteEntry.from_wire(entry)
            return RemoteServer(url=remote.url, type=remote.type, headers=_by_name(remote.headers))
        local = StdioEntry.from_wire(entry)
    except ValidationError as error:
        return UnusableServer(f"the editor's entry for it is malformed: {describe(error)}")
    match entry:
        case {"_meta": dict(meta)} if meta.get(HUB_KEY) is True:
            return OuterHub(local.command, local.args)
    return LocalServer(command=local.command, args=local.args, env=_by_name(local.env))


def _by_name(variables: list[Variable]) -> dict[str, str]:
    return {variable.name: variable.value for variable in variables}

"""What a config file may hold. docs/configuration.md describes each setting."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from trunkline.config.secrets import secrets_in, secrets_in_arguments

Seconds = Annotated[float, Field(gt=0, le=10**8)]
Action = Literal["allow", "ask", "deny"]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, coerce_numbers_to_str=True)


class ResultsEntry(Settings):
    max_chars: PositiveInt | None = None
    max_items: PositiveInt | None = None


class BudgetEntry(Settings):
    window_tokens: PositiveInt | None = None
    schema_chars: PositiveInt | None = None
    instruction_chars: PositiveInt | None = None


class Override(Settings):
    name: str | None = None
    description: str | None = None
    results: ResultsEntry | bool | None = None


class OAuthConfig(Settings):
    client_id: str | None = None
    client_secret: str | None = None
    client_metadata_url: str | None = None
    scopes: tuple[str, ...] = ()


class ServerConfig(Settings):
    command: str | None = None
    args: list[str] = []
    cwd: str | None = None
    env: dict[str, str] = {}
    env_vars: list[str] = []
    url: str | None = None
    type: Literal["stdio", "http", "sse"] | None = None
    headers: dict[str, str] = {}
    oauth: OAuthConfig | None = None
    tool_timeout_sec: Seconds = 300
    max_call_sec: Seconds = 3600
    startup_timeout_sec: Seconds = 120
    max_concurrency: PositiveInt = 1024
    max_tools: PositiveInt = 10_000
    prefix: str | None = None
    enabled_tools: list[str] | None = None
    disabled_tools: list[str] = []
    pinned_tools: list[str] = []
    results: ResultsEntry | bool | None = None
    overrides: dict[str, Override] = {}
    shared: bool = True
    roots: bool = False
    trust_annotations: bool = False
    check_schemas: bool = True
    outer_hub: bool = False
    """It is the session's hub of a gateway in front of this one."""

    @property
    def sets_results(self) -> bool:
        return bool(self.results) or any(it.results for it in self.overrides.values())

    def secrets(self) -> Iterator[str]:
        yield from secrets_in(self.env)
        yield from secrets_in(self.headers)
        yield from secrets_in_arguments([*self.args, self.url or ""])
        if self.oauth and self.oauth.client_secret:
            yield self.oauth.client_secret


@dataclass(frozen=True)
class BrokenServer:
    """An entry that cannot be used. It is reported by name while the others work."""

    reason: str


class ExtensionServer(BrokenServer):
    """An entry that only its editor knows how to start."""


ServerEntry = ServerConfig | BrokenServer


class EngineConfig(Settings):
    kind: str | None = None
    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    call_limit_sec: Seconds | None = None
    max_tools: Annotated[int, Field(ge=5)] | None = None
    startup_timeout_sec: Seconds = 120


class Rule(Settings):
    # A misspelt key must not make a rule weaker than its author meant.
    model_config = ConfigDict(extra="forbid")

    tool: str
    action: Action


class LimitsEntry(Settings):
    max_message_bytes: Annotated[int, Field(ge=1024)] | None = None
    max_nesting: Annotated[int, Field(ge=10, le=240)] | None = None
    max_queued_prompts: PositiveInt | None = None
    max_sessions: PositiveInt | None = None
    server_wait_sec: Annotated[float, Field(ge=0, le=10**6)] | None = None
    drain_sec: Annotated[float, Field(ge=0, le=10**6)] | None = None
    session_idle_sec: Seconds | None = None


class RetentionEntry(Settings):
    max_age_days: Annotated[float, Field(gt=0, le=10**6)] | None = None
    max_bytes: Annotated[int, Field(ge=1024**2)] | None = None
    key_hours: Annotated[float, Field(gt=0, le=10**6)] | None = None
    result_hours: Annotated[float, Field(gt=0, le=10**6)] | None = None


def outer_hub(command: str, args: list[str]) -> ServerConfig:
    """That gateway has the deadlines, and its user may take any time to answer."""
    return ServerConfig(
        command=command,
        args=args,
        prefix="",
        outer_hub=True,
        disabled_tools=["wait_call"],
        tool_timeout_sec=10**8,
        check_schemas=False,
    )


def with_editors(
    configured: dict[str, ServerEntry], editors: dict[str, ServerEntry]
) -> dict[str, ServerEntry]:
    """An editor's server replaces how a configured one is launched, and keeps its other settings."""
    merged = dict(configured)
    for name, theirs in editors.items():
        ours = merged.get(name)
        if isinstance(theirs, ServerConfig) and theirs.outer_hub:
            merged[f"outer {name}"] = theirs  # It must not displace a server of ours.
        elif isinstance(ours, ServerConfig) and isinstance(theirs, ServerConfig):
            merged[name] = ours.model_copy(
                update=theirs.model_dump(include={"command", "args", "env", "url", "type", "headers"})
            )
        elif type(ours) is not BrokenServer:  # A broken entry may have been meant to hide tools.
            merged[name] = theirs
    return merged

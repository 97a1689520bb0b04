"""Starts an engine as a session would, but with no tools, no prompt and nothing stored."""

import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import anyio

from trunkline import plugins
from trunkline.app import Gateway, Options, open_gateway
from trunkline.cli.doctor import programs
from trunkline.cli.doctor.finding import Finding, from_message
from trunkline.config.model import ConfigError
from trunkline.events import union as ev
from trunkline.events.record import Json
from trunkline.events.roster import RosterDelta
from trunkline.hub.outcome import Outcome
from trunkline.sessions.endpoint import ServeEndpoint
from trunkline.sessions.engine import Engine, EngineContext, EngineError, KeyMissing
from trunkline.sessions.line_engine import LineEngine
from trunkline.store.errors import StoreError

_WATCH_SEC = 1  # An engine with no handshake can only show that it stays up.
_WITHOUT_HISTORY = {"openseek": ["--no-session"]}


@dataclass
class _EmptySession:
    """No tools and no instructions."""

    roster_watchers: list[Callable[[RosterDelta | None], None]] = field(default_factory=list)

    def client_is_gateway(self) -> None: ...

    def list_tools(self) -> tuple[list[Json], str]:
        return [], ""

    def call_tool(self, name: str, arguments: Json, reply: Callable[[Outcome], None]) -> None: ...

    def text(self) -> str:
        return ""

    def are_in_system_prompt(self) -> None: ...


async def check_engine(options: Options, timeout: float) -> Finding:
    try:
        async with open_gateway(options) as gateway:
            choice = gateway.engine
            missing = programs.unstartable(
                choice.argv[0], Path.cwd(), choice.env, choice.adapter.how_to_install
            )
            return missing or await _try_out(gateway, min(timeout, choice.startup_timeout_sec))
    except ConfigError as mistake:
        return from_message(mistake)


async def _try_out(gateway: Gateway, timeout: float) -> Finding:
    def hide(session_id: str) -> None:
        with suppress(StoreError):  # The store has a check of its own.
            gateway.store.shelf.hide(session_id)

    choice, session = gateway.engine, _EmptySession()
    serve_endpoint: ServeEndpoint = plugins.load("tools", "endpoint")
    said: list[ev.Event] = []
    async with serve_endpoint(session, gateway.scratch, gateway.limits) as endpoint:
        context = EngineContext(
            # Always the same, since Symphony makes a folder even for a session that never begins.
            session_id=str(uuid.uuid5(uuid.NAMESPACE_URL, f"trunkline doctor {gateway.options.engine}")),
            cwd=Path.cwd(),
            argv=[*choice.argv, *_WITHOUT_HISTORY.get(choice.kind, ())],
            env={**choice.env, **choice.keys_to_add()},
            folder=gateway.scratch,
            endpoint=endpoint,
            limits=gateway.limits,
            emit=lambda event: said.append(event) if len(said) < 100 else None,
            claim_hub_call=lambda tool: False,
            instructions=session,
            hide_archived=hide,
        )
        engine = choice.adapter(context)
        try:
            return await _watch_start(engine, choice.kind, said, timeout)
        finally:
            with anyio.CancelScope(shield=True):
                await engine.stop()


async def _watch_start(engine: Engine, kind: str, said: list[ev.Event], timeout: float) -> Finding:
    began, protocol = anyio.current_time(), f"the {engine.program} protocol"
    try:
        with anyio.fail_after(timeout):
            await engine.start()
        seconds = anyio.current_time() - began
        with anyio.move_on_after(0 if any(isinstance(it, ev.SessionInfo) for it in said) else _WATCH_SEC):
            raise EngineError(f"it {await engine.lost()}")
    except TimeoutError:
        finding = Finding("failed", f"no answer within {timeout:g} s", programs.cure_for_silence(protocol))
    except EngineError as error:
        finding = _explain(error, kind, _stderr_of(engine))
    else:
        return replace(_judge_started(said, protocol), seconds=seconds)
    if stray := _stray_text(said):
        cure = finding.cure if finding.kind else programs.cure_for_stray_text(protocol)
        finding = replace(finding, detail=f"{finding.detail}; {stray}", cure=cure)
    return replace(finding, stderr=_stderr_of(engine).splitlines(), seconds=anyio.current_time() - began)


def _judge_started(said: list[ev.Event], protocol: str) -> Finding:
    if stray := _stray_text(said):
        return Finding("warning", f"it starts, but {stray}", programs.cure_for_stray_text(protocol))
    if notices := [it.text for it in said if isinstance(it, ev.Notice) and it.level != "info"]:
        return from_message(notices[0], "Update the engine, or check its command.", "warning")
    return Finding("ok", "ready")


def _explain(error: EngineError, kind: str, stderr: str) -> Finding:
    """An adapter puts its advice on lines of their own."""
    cause, _, advice = (str(error).replace(f": {stderr}", "") if stderr else str(error)).partition("\n")
    if isinstance(error, KeyMissing):
        where = advice.rpartition("\n")[2]
        cure = f"Save one with `trunkline acp --engine {kind} --login`. Or: {where}"
        return Finding("failed", f"it has no API key: {cause}", cure, kind="key_missing")
    return Finding("failed", cause, advice or programs.RUN_BY_HAND)


def _stderr_of(engine: Engine) -> str:
    return engine.child.last_stderr() if isinstance(engine, LineEngine) and engine.child else ""


def _stray_text(said: list[ev.Event]) -> str | None:
    lines = (it.data for it in said if isinstance(it, ev.EngineEvent) and it.name == "not_json")
    return next((f"it printed {line!r}, which is not JSON" for line in lines), None)

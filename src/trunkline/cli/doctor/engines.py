"""Starts an engine as a session would, but with no tools, no prompt and nothing stored."""

import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import anyio
from msgspec.structs import replace

from trunkline import plugins
from trunkline.app import Gateway, Options, open_gateway
from trunkline.cli.doctor.diagnosis import (
    RUN_BY_HAND,
    Diagnosis,
    cure_for_silence,
    cure_for_stray_text,
    from_message,
    split_diagnostics,
    unstartable,
)
from trunkline.config.api_keys import saved_keys
from trunkline.config.errors import ConfigError
from trunkline.events import union as ev
from trunkline.events.record import Json
from trunkline.interfaces.engine import (
    KEY_MISSING,
    Engine,
    EngineContext,
    EngineError,
    KeyMissing,
    LoginNeeded,
)
from trunkline.interfaces.errors import StoreError
from trunkline.interfaces.line_engine import LineEngine
from trunkline.interfaces.tools import HubRequest, RequestListener, ServeEndpoint, ToolWatcher

_WATCH_SEC = 1  # An engine with no handshake can only show that it stays up.
_WITHOUT_HISTORY = {"openseek": ["--no-session"]}


class _EmptySession:
    """No tools and no instructions."""

    def client_is_gateway(self) -> None: ...

    def list_tools(self) -> tuple[list[Json], str]:
        return [], ""

    def call_tool(self, request: HubRequest, listener: RequestListener) -> None: ...

    def watch(self, watcher: ToolWatcher) -> Callable[[], object]:
        return lambda: None

    def text(self) -> str:
        return ""

    def are_in_system_prompt(self) -> None: ...


async def check_engine(options: Options, timeout: float) -> Diagnosis:
    try:
        async with open_gateway(options) as gateway:
            choice = gateway.session_manager.engine
            missing = unstartable(choice.argv[0], Path.cwd(), choice.env, choice.how_to_install)
            return missing or await _try_out(gateway, min(timeout, choice.startup_timeout_sec))
    except ConfigError as mistake:
        return from_message(mistake)


async def _try_out(gateway: Gateway, timeout: float) -> Diagnosis:
    def hide(session_id: str) -> None:
        with suppress(StoreError):  # The store has a check of its own.
            gateway.store.sessions.hide(session_id)

    choice, session = gateway.session_manager.engine, _EmptySession()
    serve_endpoint: ServeEndpoint = plugins.load("tools", "endpoint")
    emitted: list[ev.Event] = []
    async with serve_endpoint(session, gateway.scratch.path, gateway.limits) as endpoint:
        context = EngineContext(
            # Always the same, since Symphony makes a folder even for a session that never begins.
            session_id=str(uuid.uuid5(uuid.NAMESPACE_URL, f"trunkline doctor {gateway.options.engine}")),
            cwd=Path.cwd(),
            argv=[*choice.argv, *_WITHOUT_HISTORY.get(choice.kind, ())],
            env={**choice.env, **choice.keys_to_add()},
            folder=gateway.scratch.path(),
            endpoint=endpoint(),
            limits=gateway.limits,
            emit=lambda event: emitted.append(event) if len(emitted) < 100 else None,
            claim_hub_call=lambda tool: False,
            instructions=session,
            hide_archived=hide,
            saved_keys=saved_keys,
        )
        engine = choice.adapter(context)
        try:
            return await _watch_start(engine, choice.kind, emitted, timeout)
        finally:
            with anyio.CancelScope(shield=True):
                await engine.stop()


async def _watch_start(engine: Engine, kind: str, emitted: list[ev.Event], timeout: float) -> Diagnosis:
    began, protocol = anyio.current_time(), f"the {engine.program} protocol"
    try:
        with anyio.fail_after(timeout):
            await engine.start()
        seconds = anyio.current_time() - began
        with anyio.move_on_after(0 if any(isinstance(it, ev.SessionInfo) for it in emitted) else _WATCH_SEC):
            raise EngineError(f"it {await engine.lost()}")
    except TimeoutError:
        stderr, stray = split_diagnostics(_diagnostics(engine))
        cure = cure_for_stray_text(protocol) if stray else cure_for_silence(protocol)
        diagnosis = Diagnosis("failed", f"no answer within {timeout:g} s", cure)
    except EngineError as error:
        stderr, stray = split_diagnostics(diagnostics := _diagnostics(engine))
        diagnosis = _explain(error, kind, diagnostics)
    else:
        return replace(_judge_started(emitted, protocol), seconds=seconds)
    detail = f"{diagnosis.detail}; {stray}" if stray else diagnosis.detail
    return replace(diagnosis, detail=detail, stderr=stderr, seconds=anyio.current_time() - began)


def _judge_started(emitted: list[ev.Event], protocol: str) -> Diagnosis:
    if stray := _stray_text(emitted):
        return Diagnosis("warning", f"it starts, but {stray}", cure_for_stray_text(protocol))
    if notices := [it.text for it in emitted if isinstance(it, ev.Notice) and it.level != "info"]:
        return from_message(notices[0], "Update the engine, or check its command.", "warning")
    return Diagnosis("ok", "ready")


def _explain(error: EngineError, kind: str, diagnostics: str) -> Diagnosis:
    """An adapter puts its advice on lines of their own."""
    message = str(error).replace(f": {diagnostics}", "") if diagnostics else str(error)
    cause, _, advice = message.partition("\n")
    if isinstance(error, KeyMissing):
        where = advice.rpartition("\n")[2]
        cure = f"{where} Or save a key with `trunkline acp --engine {kind} --login`."
        return Diagnosis("failed", f"it has no API key: {cause}", cure, kind=KEY_MISSING)
    if isinstance(error, LoginNeeded):
        cure = "Log in from your editor, or run `trunkline acp` with the engine's flags and --login."
        return Diagnosis("failed", f"it is not logged in: {cause}", cure)
    return Diagnosis("failed", cause, advice or RUN_BY_HAND)


def _diagnostics(engine: Engine) -> str:
    return engine.child.diagnostics() if isinstance(engine, LineEngine) and engine.child else ""


def _stray_text(emitted: list[ev.Event]) -> str | None:
    lines = (it.data for it in emitted if isinstance(it, ev.EngineEvent) and it.name == "not_json")
    return next((f"it printed {line!r}, which is not JSON" for line in lines), None)

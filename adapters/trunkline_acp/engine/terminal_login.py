"""`trunkline acp --login` for an agent: runs one of its own ways to log in, in this terminal."""

import asyncio
import contextlib
import os
import shlex
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

import anyio
import click

from trunkline.events.record import Json
from trunkline.interfaces.engine import EngineError, EngineLaunch
from trunkline.text import inert
from trunkline.wire import rpc
from trunkline.wire.limits import Limits
from trunkline_acp.capabilities import ZEDS_LOGIN, greeting
from trunkline_acp.engine.handshake import read_agent
from trunkline_acp.link import Link

_TERMINAL = {"auth": {"terminal": True}, "_meta": {ZEDS_LOGIN: True}}


def log_in(launch: EngineLaunch, method_id: str | None) -> None:
    """Raises EngineError. A method that is a command takes over this process and its exit status."""
    if method_id is None and launch.interactive_argv:
        _become(launch.interactive_argv, launch.env)
    method = _choose(asyncio.run(_methods(launch)), method_id)
    if command := _command_of(method, launch):
        _become(*command)
    params: Json = {"methodId": method["id"]}
    match method:
        case {"id": "api-key", "_meta": {"api-key": _}}:  # Codex's, which stores the key.
            key = click.prompt("API key (not shown)", hide_input=True).strip()
            params["_meta"] = {"api-key": {"apiKey": key}}
    click.echo("Waiting for the agent, which may open your browser.")
    asyncio.run(_authenticate(launch, params))
    click.echo("The agent has accepted the login. If a prompt failed, send it again.")


def _choose(methods: list[Json], method_id: str | None) -> Json:
    if not methods:
        raise EngineError("The agent names no way to log in. If it needs a key, put that in its environment.")
    if method_id is not None:
        if found := next((it for it in methods if it["id"] == method_id), None):
            return found
        known = ", ".join(it["id"] for it in methods)
        raise EngineError(f"The agent has no login method {method_id!r}. It has: {known}.")
    if len(methods) == 1:
        return methods[0]
    for number, method in enumerate(methods, 1):
        click.echo(inert(f"  {number}) {method.get('name')}"))
    chosen: int = click.prompt("Number", default=1, type=click.IntRange(1, len(methods)))
    return methods[chosen - 1]


def _command_of(method: Json, launch: EngineLaunch) -> tuple[list[str], dict[str, str]] | None:
    match method:
        case {"type": "terminal"}:
            program, given = launch.argv, method
        case {"_meta": {"terminal-auth": {"command": str(command)} as given}}:
            # opencode gives only its own name, which need not be on PATH.
            is_itself = command == os.path.basename(launch.argv[0])
            program = [launch.argv[0] if is_itself else command]
        case {"_meta": {"type": "terminal"} as given}:
            program = launch.interactive_argv or launch.argv
        case _:
            return None
    args, env = given.get("args"), given.get("env")
    argv = [*program, *map(str, args if isinstance(args, list) else ())]
    return argv, {**launch.env, **{k: str(it) for k, it in (env if isinstance(env, dict) else {}).items()}}


def _become(argv: Sequence[str], env: Mapping[str, str]) -> NoReturn:
    try:
        os.execvpe(argv[0], list(argv), env)
    except (OSError, ValueError) as error:
        raise EngineError(f"{shlex.join(argv[:1])} could not be started: {error}") from None


async def _methods(launch: EngineLaunch) -> list[Json]:
    async with _greeted(launch) as (_, answer):
        methods = answer.get("authMethods")
    listed = methods if isinstance(methods, list) else []
    return [it for it in listed if isinstance(it, dict) and isinstance(it.get("id"), str)]


async def _authenticate(launch: EngineLaunch, params: Json) -> None:
    async with _greeted(launch) as (link, answer):
        try:
            await link.ask("authenticate", params)
        except rpc.RpcError as error:
            raise EngineError(f"The login failed: {read_agent(answer).explain(error)}") from None


@contextlib.asynccontextmanager
async def _greeted(launch: EngineLaunch) -> AsyncIterator[tuple[Link, Json]]:
    link = Link(launch.argv, Path.cwd(), launch.env, Limits(), lambda method, params: None)
    try:
        with anyio.fail_after(launch.startup_timeout_sec):
            answer = await link.ask("initialize", greeting(_TERMINAL))
        yield link, answer
    except TimeoutError:
        raise EngineError(f"The agent was not ready within {launch.startup_timeout_sec:g} s.") from None
    except rpc.RpcError as error:
        raise EngineError(f"The agent could not start: {error.message}") from None
    finally:
        with anyio.CancelScope(shield=True):
            await link.child.stop()

"""A Symphony add-on that makes each of its own tools wait for the gateway, in a subagent too.

A request is a frame on stdout, and its reply comes as Symphony's own `answer` command. Nothing runs without
an explicit yes.
"""

import copy
import importlib
import json
import sys
import uuid
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

Json = dict[str, Any]

_GATED = ("bash", "write_file", "patch", "generate_image")
"""The tools about which Symphony would ask a second time."""


def _say(frame: Json) -> None:
    print(json.dumps(frame), file=sys.__stdout__, flush=True)


async def _request(runner: Any, kind: str, **fields: object) -> Json:
    request_id, port = f"trunkline-{uuid.uuid4().hex}", runner.sink.interaction
    answer = port.expect(request_id)
    try:
        _say({"type": kind, "request_id": request_id, **fields})
        return dict(json.loads(await answer))
    finally:
        port.pending.pop(request_id, None)


def _path_in(arguments: Json) -> str:
    """As Symphony's tools read it. `..` is kept, since it may follow a link."""
    path = arguments.get("path")
    try:
        return str(Path(path.strip()).expanduser()) if isinstance(path, str) else ""
    except (RuntimeError, ValueError):
        return ""


def _shared_memory(runner: Any, call: Any) -> str:
    """The file that `memory` would change for every later session, or "" for this session's own notes."""
    if str(call.arguments.get("target")).strip() != "user":
        return ""
    tool, stores = runner.tools[call.name], importlib.import_module("coding_agent.addons.learning.store")
    return str((tool.learning_store or stores.LearningStore(tool.workspace)).user_path)


def _refusal(reply: Json) -> Any:
    result = importlib.import_module("core_harness.models").ToolResult
    return result(status="error", content=str(reply.get("error")), error_type="PermissionError")


def _with_own_tool(runner: Any, name: str) -> tuple[Any, Any]:
    """Copies that one call can change, while others run beside it."""
    runner, tool = copy.copy(runner), copy.copy(runner.tools[name])
    runner.tools = {name: tool}
    return runner, tool


async def _use_copy(invoke: Any, runner: Any, call: Any, place: str) -> Any:
    """The tool works on a copy of the editor's buffer, which the gateway then hands back."""
    runner, tool = _with_own_tool(runner, call.name)
    tool.resolve_path = lambda path: Path(place)
    result = await invoke(runner, call)
    reply = await _request(runner, "trunkline_used", place=place)
    return result if reply.get("ok") is True else _refusal(reply)


async def _search(invoke: Any, runner: Any, call: Any) -> Any:
    """A search of a folder gives what it would give without the files that may not be read.

    Any other wording or count would let a model work out their text, one guess at a time.
    """
    runner, tool = _with_own_tool(runner, call.name)
    recorded, tool.hits = tool.hits, {}
    result = await invoke(runner, call)
    hits, root = tool.hits.get(call.id, []), Path(_path_in(call.arguments))
    if hits and not (tool.workspace / root).is_file():
        asked, wider = tool.validate_args(**tool.prepare_args(call.arguments)), copy.copy(call)
        kept, limit = await _readable(runner, root, hits), asked.max_results
        if len(kept) < len(hits):
            while len(hits) == limit and len(kept) < asked.max_results:  # Hidden hits have used up the limit.
                limit *= 4
                wider.arguments = call.arguments | {"max_results": limit}
                await invoke(runner, wider)
                hits = tool.hits.pop(call.id, [])
                kept = await _readable(runner, root, hits)
            hits = kept[: asked.max_results]
            result.content = _as_symphony_lists(hits, asked)
    recorded[call.id] = hits
    return result


async def _readable(runner: Any, root: Path, hits: list[Json]) -> list[Json]:
    paths = {hit["path"]: str(root / hit["path"]) for hit in hits}
    reply = await _request(runner, "trunkline_found", paths=list(paths.values()))
    readable = set(reply.get("readable", ()))
    return [hit for hit in hits if paths[hit["path"]] in readable]


def _as_symphony_lists(hits: list[Json], asked: Any) -> str:
    mode, line_of = asked.mode.lower(), importlib.import_module("coding_agent.tools.search").hit_text
    if not hits:
        return f"no {mode} matches for {asked.query!r}"
    capped = " (capped)" if len(hits) == asked.max_results else ""
    return "\n".join([f"{len(hits)} {mode} matches{capped}", *map(line_of, hits)])


def _gated(invoke: Any, hub_prefix: str) -> Any:
    async def invoke_tool(runner: Any, call: Any) -> Any:
        if call.name.startswith(hub_prefix):  # The hub has its own gate.
            return await invoke(runner, call)
        arguments, command, agent = call.arguments, call.arguments.get("command"), runner.emit.__self__
        reply = await _request(
            runner,
            "trunkline_call",
            tool_call_id=call.id,
            tool_name=call.name,
            agent_id=agent.agent_id,
            parent_id=agent.parent_id,
            path=_shared_memory(runner, call) if call.name == "memory" else _path_in(arguments),
            action=str(arguments.get("action", "run")).strip(),
            command=command.strip() if isinstance(command, str) else "",
        )
        if reply.get("ok") is not True:
            return _refusal(reply)
        if place := reply.get("copy"):
            return await _use_copy(invoke, runner, call, place)
        return await (_search(invoke, runner, call) if call.name == "search" else invoke(runner, call))

    return invoke_tool


def _asking_once(prompt_for: Any) -> Any:
    return lambda self, config, tool, arguments: (
        "" if tool in _GATED else prompt_for(self, config, tool, arguments)
    )


def _replace(owner: Any, name: str, make: Callable[[Any], Any]) -> None:
    usual = getattr(owner, name)
    usual = getattr(usual, "__wrapped__", usual)  # `/reload` runs this again.
    setattr(owner, name, wraps(usual)(make(usual)))


def setup(api: Any) -> None:
    settings = sys.modules["coding_agent.addons.manager.discovery"].trunkline_settings
    loop = importlib.import_module("core_harness.loop.tools")
    if "invoke_tool" not in loop.execute_tool.__code__.co_names:
        return  # This release runs its tools in another way, so the gateway must not rely on us.
    _replace(loop, "invoke_tool", lambda usual: _gated(usual, settings["prefix"]))
    approvals = importlib.import_module("coding_agent.addons.approvals")
    _replace(approvals.ApprovalPolicy, "prompt_for", _asking_once)
    # A subagent would skip Symphony's own deny rules, and its question before a web search.
    _replace(approvals.ApprovalAddon, "fork_for_child", lambda usual: lambda self, parent: copy.copy(self))
    _say({"type": "trunkline_gate"})

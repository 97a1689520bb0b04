"""A Symphony add-on that adds the hub's tools and the instructions. It runs in Symphony's interpreter."""

import asyncio
import base64
import contextlib
import importlib
import json
import subprocess
import sys
import threading
from concurrent.futures import Future, InvalidStateError
from functools import wraps
from itertools import count
from pathlib import Path
from typing import Any

Json = dict[str, Any]

_HANDSHAKE_TIMEOUT_SEC = 30
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class ToolFailed(Exception):
    """Symphony marks a call as failed only if it raises."""


class _Hub:
    def __init__(self, link: "subprocess.Popen[bytes]") -> None:
        self._process = link
        self._ids = count(1)
        self._awaited: dict[int, Future[Json]] = {}
        threading.Thread(target=self._read, daemon=True).start()

    def list_tools(self) -> list[Json]:
        identity = {"name": "trunkline-symphony", "version": "1"}
        params = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": identity}
        self._request("initialize", params)[1].result(_HANDSHAKE_TIMEOUT_SEC)
        self._send({"method": "notifications/initialized"})
        return list(self._request("tools/list", {})[1].result(_HANDSHAKE_TIMEOUT_SEC)["tools"])

    async def call(self, tool: str, arguments: Json) -> str | list[Json]:
        request_id, answer = self._request("tools/call", {"name": tool, "arguments": arguments})
        try:
            result = await asyncio.wrap_future(answer)
        except asyncio.CancelledError:
            with contextlib.suppress(OSError):
                self._send({"method": "notifications/cancelled", "params": {"requestId": request_id}})
            raise
        if result.get("isError"):
            raise ToolFailed(_as_text(result))
        content = result.get("content")
        blocks = content if isinstance(content, list) else []
        if not (images := [image for block in blocks if (image := _as_image(block))]):
            return _as_text(result)
        text = _as_text(result | {"content": [it for it in blocks if not _as_image(it)]})
        return [{"type": "text", "text": text or "The result is an image."}, *images]

    def close(self) -> None:
        self._process.terminate()

    def _request(self, method: str, params: Json) -> tuple[int, Future[Json]]:
        request_id = next(self._ids)
        answer = self._awaited[request_id] = Future()
        self._send({"id": request_id, "method": method, "params": params})
        return request_id, answer

    def _send(self, message: Json) -> None:
        assert self._process.stdin
        self._process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}, allow_nan=False).encode() + b"\n")
        self._process.stdin.flush()

    def _read(self) -> None:
        for line in self._process.stdout or ():
            if line.endswith(b"\n"):
                self._settle(json.loads(line))
        for request_id in list(self._awaited):
            lost = "The link to the tools was lost. The tool may have run."
            self._settle({"id": request_id, "error": {"message": lost}})

    def _settle(self, message: Json) -> None:
        if answer := self._awaited.pop(message.get("id", 0), None):
            with contextlib.suppress(InvalidStateError):  # The call was cancelled.
                if "error" in message:
                    answer.set_exception(ToolFailed(message["error"]["message"]))
                else:
                    answer.set_result(message["result"])


def _as_text(result: Json) -> str:
    content = result.get("content")
    parts = [_block_as_text(block) for block in content] if isinstance(content, list) else []
    if "structuredContent" in result and not any(parts):
        parts = [json.dumps(result["structuredContent"], ensure_ascii=False)]
    # Symphony cannot print a lone surrogate.
    return "\n".join(parts).encode(errors="backslashreplace").decode()


def _as_image(block: object) -> Json | None:
    match block:
        case {"type": "image", "data": str(data), "mimeType": str(kind)} | {
            "resource": {"blob": str(data), "mimeType": str(kind)}
        } if data and kind in _IMAGE_TYPES:
            with contextlib.suppress(ValueError):
                data = base64.b64encode(base64.b64decode(data)).decode()
                return {"type": "image", "media_type": kind, "data": data}
    return None


def _block_as_text(block: object) -> str:
    match block:
        case {"text": str(text)} | {"resource": {"text": str(text)}}:
            return text
        case {"uri": str(uri)} | {"resource": {"uri": str(uri)}}:
            return f"[resource {uri}]"
        case {"type": str(kind)}:
            return f"[{kind} content, which cannot be shown here]"
    return json.dumps(block)


def _forwarder(hub: _Hub, tool: str) -> Any:
    async def forward(**arguments: Any) -> str | list[Json]:
        return await hub.call(tool, arguments)

    return forward


def _extend_system_prompt(path: str) -> bool:
    """Its add-on API has no way to. False if this private one is gone."""
    agent: Any = sys.modules.get("coding_agent.agent")
    compose = getattr(agent, "compose_system_prompt", None)
    if compose and (text := Path(path).read_text(encoding="utf-8")):
        usual = getattr(compose, "__wrapped__", compose)  # `/reload` runs this again.
        agent.compose_system_prompt = wraps(usual)(lambda *a, **k: f"{usual(*a, **k).rstrip()}\n\n{text}\n")
    return compose is not None


_hubs: list[_Hub] = []


def setup(api: Any) -> None:
    error, has_instructions = None, False
    try:
        discovery = sys.modules["coding_agent.addons.manager.discovery"]
        settings = discovery.trunkline_settings
        has_instructions = _extend_system_prompt(settings["instructions"])
        make_tool = importlib.import_module("core_harness").Tool
        _hubs.append(hub := _Hub(discovery.trunkline_link()))
        for tool in hub.list_tools():
            api.register_tool(
                make_tool(
                    _forwarder(hub, tool["name"]),
                    name=settings["prefix"] + tool["name"],
                    description=tool.get("description"),
                    parameters=tool["inputSchema"],
                )
            )
    except Exception as cause:
        error = f"its add-on failed: {cause!r}"
    report = {"type": "trunkline_hook", "error": error, "has_instructions": has_instructions}
    print(json.dumps(report), file=sys.__stdout__, flush=True)


def dispose() -> None:
    for hub in _hubs:
        hub.close()

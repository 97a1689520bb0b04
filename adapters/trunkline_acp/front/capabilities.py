"""What an editor is told that this gateway can do with its engine. The handshake waits for it. No I/O.

`engines` is the engine's own last answer to `initialize`, or None if it is no ACP agent or has yet to start.
"""

from typing import Any

from trunkline_acp.capabilities import GATEWAY, advertises, others_meta

_Json = dict[str, Any]

AUDIO = ("promptCapabilities", "audio")
FORK = ("sessionCapabilities", "fork")
OVERRIDE = ("sessionCapabilities", "systemPrompt", "mode", "override")
TITLE = ("sessionCapabilities", "title")


def has(engines: _Json | None, *path: str) -> bool:
    return advertises(engines, "agentCapabilities", *path)


def agent_capabilities(engines: _Json | None) -> _Json:
    sessions: _Json = {it: {} for it in ("list", "resume", "close", "delete", "title")}
    sessions |= {
        it: {} for it in ("fork", "additionalDirectories") if has(engines, "sessionCapabilities", it)
    }
    sessions["systemPrompt"] = {"mode": {"override": {}}} if has(engines, *OVERRIDE) else {}
    auth: _Json = {it: {} for it in ("logout", "status") if has(engines, "auth", it)}
    takes_images = engines is None or has(engines, "promptCapabilities", "image")
    return {
        "loadSession": True,
        "promptCapabilities": {"image": takes_images, "audio": has(engines, *AUDIO), "embeddedContext": True},
        "mcpCapabilities": {"http": True, "sse": True},
        "sessionCapabilities": sessions,
        **({"auth": auth} if auth else {}),
        "_meta": others_meta(engines, "agentCapabilities") | {GATEWAY: {}},
    }


def handshake_meta(engines: _Json | None) -> _Json:
    steers = engines is None or has(engines, "_meta", "symphony", "steer")
    theirs = others_meta(engines)
    theirs.pop("sessionRead", None)  # It is for closed sessions, which no extension reaches.
    return {"steering": {"supported": steers}} | theirs

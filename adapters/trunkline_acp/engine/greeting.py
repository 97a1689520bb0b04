"""`initialize`: what the agent is told, and what it can do. No I/O."""

from dataclasses import dataclass

from trunkline import __version__
from trunkline.events.record import Json
from trunkline.sessions.engine import EngineError
from trunkline.text import clip
from trunkline.wire import codec, rpc
from trunkline_acp.handshake import GATEWAY, advertises
from trunkline_acp.wire import LOGIN_NEEDED

_DETAIL_CHARS = 4000
_CAPABILITIES = {
    "elicitation": {"form": {}},
    "session": {"notices": {}, "compaction": {}, "configOptions": {"boolean": {}}},
    "_meta": {"terminal_output": True, GATEWAY: {}},
}


@dataclass(frozen=True)
class Agent:
    is_gateway: bool = False
    takes_images: bool = False
    takes_system_prompt: bool = False
    lists_sessions: bool = False
    loads_sessions: bool = False
    reopens_with: str | None = None
    steers_with: str | None = None
    logins: tuple[str, ...] = ()

    @property
    def has_archive(self) -> bool:
        return self.lists_sessions and self.loads_sessions

    def explain(self, error: rpc.RpcError) -> str:
        detail = error.data.get("details", error.data) if isinstance(error.data, dict) else error.data
        text = error.message
        if detail and (words := detail if isinstance(detail, str) else codec.to_text(detail)) not in text:
            text += f": {clip(words, _DETAIL_CHARS)}"
        if error.code != LOGIN_NEEDED:
            return text
        return "\n- ".join([f"{text}\nLog in with the agent itself, or give it its API key.", *self.logins])


def hello(lent: Json) -> Json:
    return {
        "protocolVersion": 1,
        "clientCapabilities": _CAPABILITIES | lent,
        "clientInfo": {"name": "trunkline", "title": "Trunkline", "version": __version__},
    }


def read_agent(answer: Json) -> Agent:
    def has(*path: str) -> bool:
        return advertises(answer, "agentCapabilities", *path)

    if (version := answer.get("protocolVersion")) != 1:
        raise EngineError(f"The agent speaks ACP version {str(version)[:20]}, and Trunkline speaks 1.")
    reopeners = {"session/resume": has("sessionCapabilities", "resume"), "session/load": has("loadSession")}
    steerers = {
        "_session/steering": advertises(answer, "_meta", "steering", "supported"),
        "_symphony/steer": has("_meta", "symphony", "steer"),
    }
    return Agent(
        is_gateway=has("_meta", GATEWAY),
        takes_images=has("promptCapabilities", "image"),
        takes_system_prompt=has("sessionCapabilities", "systemPrompt"),
        lists_sessions=has("sessionCapabilities", "list"),
        loads_sessions=has("loadSession"),
        reopens_with=_first_offered(reopeners),
        steers_with=_first_offered(steerers),
        logins=_logins(answer.get("authMethods")),
    )


def _first_offered(methods: dict[str, bool]) -> str | None:
    return next((method for method, is_offered in methods.items() if is_offered), None)


def _logins(methods: object) -> tuple[str, ...]:
    if not isinstance(methods, list):
        return ()
    return tuple(str(it.get("description") or it.get("name")) for it in methods if isinstance(it, dict))

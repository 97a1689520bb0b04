"""`initialize`: what the agent is told, and what it can do. No I/O."""

from msgspec import Struct

from trunkline.events.record import Json
from trunkline.interfaces.engine import EngineError
from trunkline.text import clip, head
from trunkline.wire import codec, rpc
from trunkline_acp.capabilities import GATEWAY, advertises, greeting, others_meta
from trunkline_acp.engine.agents import ANY_AGENT, KNOWN, Habits
from trunkline_acp.protocol import LOGIN_NEEDED

_DETAIL_CHARS = 4000
_CAPABILITIES: Json = {
    "session": {"notices": {}, "compaction": {}, "configOptions": {"boolean": {}}},
}
_META = {"terminal_output": True, GATEWAY: {}}


class Agent(Struct, frozen=True):
    is_gateway: bool = False
    habits: Habits = ANY_AGENT
    takes_images: bool = False
    takes_audio: bool = False
    takes_embedded: bool = False
    takes_folders: bool = False
    takes_system_prompt: bool = False
    takes_override: bool = False
    forks: bool = False
    lists_sessions: bool = False
    loads_sessions: bool = False
    reopens_with: str | None = None
    steers_with: str | None = None
    logins: tuple[str, ...] = ()
    has_editor: bool = False
    """An editor offers the ways to log in itself."""

    @property
    def has_archive(self) -> bool:
        return self.lists_sessions and self.loads_sessions

    def explain(self, error: rpc.RpcError) -> str:
        detail = error.data.get("details", error.data) if isinstance(error.data, dict) else error.data
        text = error.message
        if detail and (words := detail if isinstance(detail, str) else codec.to_text(detail)) not in text:
            text += f": {clip(words, _DETAIL_CHARS)}"
        if error.code != LOGIN_NEEDED or self.has_editor:
            return text
        return "\n- ".join([f"{text}\nLog in with the agent itself, or give it its API key.", *self.logins])


def initialize_params(editors: Json) -> Json:
    """`editors` are the capabilities of the editor's that the agent may use. Empty if there is no editor."""
    # An agent that is offered forms gives its model a tool to ask with, which must not then be declined.
    asks: Json = {} if editors else {"elicitation": {"form": {}}}
    return greeting(_CAPABILITIES | asks | editors | {"_meta": others_meta(editors) | _META})


def read_agent(answer: Json, *, has_editor: bool = False) -> Agent:
    def has(*path: str) -> bool:
        return advertises(answer, "agentCapabilities", *path)

    if (version := answer.get("protocolVersion")) != 1:
        raise EngineError(f"The agent speaks ACP version {head(str(version), 20)}, and Trunkline speaks 1.")
    reopeners = {"session/resume": has("sessionCapabilities", "resume"), "session/load": has("loadSession")}
    steerers = {
        "_session/steering": advertises(answer, "_meta", "steering", "supported"),
        "_symphony/steer": has("_meta", "symphony", "steer"),
    }
    return Agent(
        is_gateway=has("_meta", GATEWAY),
        habits=_habits(answer.get("agentInfo")),
        takes_images=has("promptCapabilities", "image"),
        takes_audio=has("promptCapabilities", "audio"),
        takes_embedded=has("promptCapabilities", "embeddedContext"),
        takes_folders=has("sessionCapabilities", "additionalDirectories"),
        takes_system_prompt=has("sessionCapabilities", "systemPrompt"),
        takes_override=has("sessionCapabilities", "systemPrompt", "mode", "override"),
        forks=has("sessionCapabilities", "fork"),
        lists_sessions=has("sessionCapabilities", "list"),
        loads_sessions=has("loadSession"),
        reopens_with=_first_offered(reopeners),
        steers_with=_first_offered(steerers),
        logins=_logins(answer.get("authMethods")),
        has_editor=has_editor,
    )


def _habits(info: object) -> Habits:
    return KNOWN.get(str(info.get("name")), ANY_AGENT) if isinstance(info, dict) else ANY_AGENT


def _first_offered(methods: dict[str, bool]) -> str | None:
    return next((method for method, is_offered in methods.items() if is_offered), None)


def _logins(methods: object) -> tuple[str, ...]:
    if not isinstance(methods, list):
        return ()
    return tuple(str(it.get("description") or it.get("name")) for it in methods if isinstance(it, dict))

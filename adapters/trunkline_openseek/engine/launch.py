"""Makes the command line of each `openseek serve`, and learns from a start that failed.

Builds differ in their flags, and none can be asked for them. So a start that is refused for a flag is tried
again with another command line, for as long as that teaches something.
"""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from trunkline.events.record import HUB_KEY
from trunkline.interfaces.engine import EngineContext, EngineError, KeyMissing
from trunkline.interfaces.line_engine import flag_value, refuse_our_flags
from trunkline.interfaces.subcommand import with_subcommand
from trunkline.wire import codec
from trunkline_openseek.engine.options import Settings, remembered_options
from trunkline_openseek.engine.tool_calls import HUB_SERVER
from trunkline_openseek.log_file import DEFAULT_ROOT

NO_SESSION_VARIABLE = "TRUNKLINE_OPENSEEK_NO_SESSION"
"""Our own front sets it to the effect of --no-session, since it cannot add to the engine's arguments."""

_OUR_FLAGS = ("--dir", "--session", "--mcp-config")
_KNOWN = (
    *("--api-key", "--api-url", "--model", "--thinking", "--max-steps", "--approval", "--skills-dir"),
    *("--session-root", "--no-session", "--global-skills-dir", "--review-gate", "--review-deadline"),
    *("--system-prompt-file", "--system-prompt-addendum-file", "--retry-attempts", "--retry-backoff-ms"),
)
_REJECTED = re.compile(r"error: unexpected argument '(-[^'=]*)[^']*' found")


class Launcher:
    """Each method takes the context anew, since its folder can move."""

    def __init__(self, context: EngineContext) -> None:
        policy = flag_value(context.argv, "--approval") or context.env.get("OPENSEEK_APPROVAL")
        self.asks_user = policy not in ("always", "yolo")
        self.users_root = session_root(context.argv, context.env, context.cwd)
        self._sets_approval = policy is None
        self._rejected_flags: set[str] = set()

    def root(self, context: EngineContext) -> Path:
        """A restart needs a stored session, so --no-session gets one that is removed with ours."""
        return self.users_root or context.folder / "sessions"

    def settings(self, context: EngineContext) -> Settings:
        remembered = remembered_options(self.root(context), context.session_id)
        settings = Settings(with_serve(context.argv, self._rejected_flags), context.env, remembered)
        settings.choose(context.chosen, context.saved_keys)
        return settings

    def command_line(self, context: EngineContext, settings: Settings) -> list[str]:
        """Also writes the MCP config that it names."""
        refuse_our_flags(context.argv, _OUR_FLAGS, "openseek")
        servers = {
            HUB_SERVER: {"command": context.endpoint.command, "args": context.endpoint.args, HUB_KEY: True}
        }
        mcp_config = context.folder / "mcp.json"
        mcp_config.write_bytes(codec.encode({"mcpServers": servers}))
        argv = [word for word in settings.argv if word != "--no-session"]
        argv += ["--dir", str(context.cwd), "--mcp-config", str(mcp_config)]
        argv += ["--session", context.session_id]
        if flag_value(argv, "--session-root") is None:
            argv += ["--session-root", str(self.root(context))]
        return [*argv, "--approval", "ask"] if self._sets_approval else argv

    def learn_from(self, context: EngineContext, ending: str) -> bool:
        """Whether another start, with another command line, may work."""
        flag = rejected_flag(ending)
        if flag == "--approval" and self._sets_approval:  # Generation A has no approvals.
            self._sets_approval = False
            return True
        before = with_serve(context.argv, self._rejected_flags)
        self._rejected_flags.update([flag] if flag else [])
        return with_serve(context.argv, self._rejected_flags) != before


def start_error(context: EngineContext, settings: Settings, ending: str) -> EngineError:
    if "API key" in ending:
        cure = f"Set {settings.key_variable} in the environment that starts Trunkline."
        return KeyMissing(f"openseek {ending}\n{cure}")
    other_model = ", or choose another model" if "model" in context.chosen else ""
    return EngineError(f"openseek {ending}\nCheck the engine's command and arguments{other_model}.")


def session_root(argv: list[str], env: Mapping[str, str], cwd: Path) -> Path | None:
    """None if the user wants no sessions kept."""
    root = flag_value(argv, "--session-root") or env.get("OPENSEEK_SESSION_ROOT")
    wants_none = "--no-session" in argv or NO_SESSION_VARIABLE in env
    return None if wants_none and not root else cwd / (root or DEFAULT_ROOT)


def with_serve(argv: Sequence[str], rejected: Collection[str]) -> list[str]:
    """`rejected` are flags that openseek has complained of, and so are not a launcher's."""
    if os.path.basename(argv[0]) in ("openseek", "openseek.exe") and "serve" not in argv:
        return [argv[0], "serve", *argv[1:]]
    return with_subcommand(argv, "serve", (*_KNOWN, *rejected))


def rejected_flag(ending: str) -> str | None:
    return found[1] if (found := _REJECTED.search(ending)) else None

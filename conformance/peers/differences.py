"""All that may differ for an editor when a real agent is behind Trunkline. The docs have the same rows."""

import re
from dataclasses import dataclass

from conformance.peers.families import AGENTS

_OPTIONS = r"(opening|settings\.config_option_update)\.configOptions"


@dataclass(frozen=True)
class Difference:
    what: str
    why: str
    agents: tuple[str, ...]
    changed: str = ""
    """A pattern for the paths of a view, or their beginnings, at which the values may differ."""
    added: str = ""
    """Likewise, where an editor gets nothing from the agent itself."""


DIFFERENCES = (
    Difference(
        "An MCP call's card and question are the gateway's.",
        "They carry its verdict and follow its rules. opencode itself asks nothing.",
        tuple(AGENTS),
        changed=r"mcp\.cards\.0\.(?!status)\w+|mcp\.asks\.0",
    ),
    Difference(
        'The "always" for a command or an edit is the gateway\'s.',
        "After its own, the agent would stop asking, and no rule would see those calls.",
        tuple(AGENTS),
        changed=r"\w+\.asks\.\d+\.always",
    ),
    Difference(
        "There are more pickers and commands.",
        "They are the gateway's own.",
        tuple(AGENTS),
        added=rf"{_OPTIONS}\.(mcp_mode|engine)|settings\.available_commands_update\.availableCommands\.\w+$",
    ),
    Difference(
        "The handshake names Trunkline, and may offer more.",
        "The gateway itself lists, resumes and deletes threads, and connects to servers.",
        tuple(AGENTS),
        changed=r"greeting\.agentInfo",
        added=r"greeting\.(agentCapabilities|_meta)",
    ),
    Difference(
        "MCP over ACP and `sessionRead` are not offered.",
        "Neither is in stable ACP v1, and the gateway carries neither.",
        ("claude", "codex"),
        changed=r"greeting\.(agentCapabilities\.mcpCapabilities\.acp|_meta\.sessionRead)",
    ),
    Difference(
        "A login in a terminal starts Trunkline, which starts the agent's login.",
        "The editor knows only Trunkline's command, and the agent needs its own settings.",
        ("claude", "opencode", "qwen"),
        changed=r"greeting\.authMethods\.[\w-]+\.(args|_meta\.(args|terminal-auth\.(command|args|env)))",
    ),
    Difference(
        "Modes and models are offered both as config options and in the older form.",
        "An editor may read only one of the two.",
        ("gemini", "opencode"),
        added=r"opening\.(configOptions$|modes)|settings\.config_option_update$",
    ),
    Difference(
        "In an editor without switches, an option that is on or off has the gateway's two choices.",
        "The agent is always offered switches, so that a thread keeps the choice in any editor.",
        ("claude", "codex"),
        changed=rf"{_OPTIONS}\.(fast|fast-mode|ultracode)\.(currentValue|options)",
    ),
    Difference(
        "A thread that the agent does not name is named after its first prompt.",
        "The list of threads needs a title.",
        ("gemini", "opencode", "qwen"),
        added=r"settings\.session_info_update",
    ),
    Difference(
        "In an editor without notices, a warning is a card, and not part of the answer's text.",
        "The agent is always offered notices, and the gateway draws them.",
        ("codex",),
        changed=r"\w+\.(warnings|notices)",
    ),
    Difference(
        'A cancelled command is marked "may have run".',
        "The agent leaves its card looking busy.",
        ("codex",),
        changed=r"cancel\.cards\.0\.(title|status|screen|_meta\.terminal_exit)",
    ),
)


def explanation(agent, path, direct):
    def covers(pattern):
        return pattern and re.match(rf"({pattern})(\.|$)", path)

    listed = (it for it in DIFFERENCES if agent in it.agents)
    return next((it for it in listed if covers(it.changed) or (not direct and covers(it.added))), None)

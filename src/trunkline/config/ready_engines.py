"""The ACP agents that --engine knows by name: how each is installed, started and logged in to.

How each behaves once it runs is in the ACP adapter's `engine/agents.py`, which goes by the agent's own word.
"""

from typing import NamedTuple


class ReadyEngine(NamedTuple):
    program: str
    args: tuple[str, ...]
    package: str
    key_variables: tuple[str, ...]
    """Only for redaction. A key that was saved for another engine must not override an agent's own login."""
    logs_in_interactively: bool = False
    """Whether a key can be entered only in its own interface, which it shows when started without `args`."""

    @property
    def how_to_install(self) -> str:
        return f"Install it with `npm install -g {self.package}`, or name it with --engine-command."


READY_ENGINES = {
    "claude": ReadyEngine(
        "claude-agent-acp", (), "@agentclientprotocol/claude-agent-acp", ("ANTHROPIC_API_KEY",)
    ),
    "codex": ReadyEngine(
        "codex-acp", (), "@agentclientprotocol/codex-acp", ("CODEX_API_KEY", "OPENAI_API_KEY")
    ),
    "gemini": ReadyEngine(
        "gemini", ("--acp",), "@google/gemini-cli", ("GEMINI_API_KEY",), logs_in_interactively=True
    ),
    "qwen": ReadyEngine(
        "qwen", ("--acp",), "@qwen-code/qwen-code", ("OPENAI_API_KEY",), logs_in_interactively=True
    ),
    "opencode": ReadyEngine("opencode", ("acp",), "opencode-ai", ()),
}

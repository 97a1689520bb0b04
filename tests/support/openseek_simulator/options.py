"""The command line: the simulator's flags, then `serve` and openseek's own."""

import os
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from trunkline_openseek.log_file import is_session_id, log_path

_HELP = """\
Usage: python tests/support/openseek_simulator [flags] serve [openseek's flags]

A simulator of `openseek serve`. It calls no model: the answers come from a script.

  --generation A|B|C    Protocol generation to act out (default B).
  --script FILE         JSON file of trigger phrases and the steps that they play.
  --no-log              Keep no session log, even with --session.
  --call-limit SECONDS  Time allowed for one MCP call (default 120).
  --model-log FILE      Append what the model would see, one JSON line for each step.
  --require-key         Refuse to start without an API key, as openseek does."""

_SIMULATOR_FLAGS = ("generation", "script", "no-log", "call-limit", "model-log", "require-key")
_SWITCHES = ("no-log", "require-key", "no-session", "review-gate")
# Flag -> (generations that accept it, generations that also read it from OPENSEEK_<FLAG>).
_SERVE_FLAGS = {
    "api-key": ("ABC", ""),
    "model": ("ABC", "ABC"),
    "api-url": ("ABC", "ABC"),
    "thinking": ("ABC", "ABC"),
    "max-steps": ("ABC", "ABC"),
    "dir": ("ABC", "A"),
    "session": ("ABC", "A"),
    "session-root": ("ABC", "A"),
    "no-session": ("ABC", ""),
    "mcp-config": ("ABC", "ABC"),
    "approval": ("BC", "BC"),
    "system-prompt-file": ("ABC", "ABC"),
    "system-prompt-addendum-file": ("ABC", "ABC"),
    "global-skills-dir": ("ABC", "ABC"),
    "review-gate": ("ABC", ""),
    "review-deadline": ("BC", ""),
    "retry-attempts": ("C", ""),
    "retry-backoff-ms": ("C", ""),
}
_MODELS = {
    "deepseek-v4-pro": "ABC",
    "deepseek-v4-flash": "ABC",
    "deepseek-flash": "C",
    "glm-5.3": "BC",
    "glm-5.3-flash": "BC",
    "kimi-k2.7-code": "ABC",
    "kimi-k2.7-code-highspeed": "ABC",
}
# Late C's `review` and `yolo` are acted out as their nearest older policy.
_LATE_POLICIES = {"review": "ask", "yolo": "always"}


class FatalError(Exception):
    """Stops the start-up with `error: <text>` on stderr and status 1."""


class UsageError(FatalError):
    """A fault in the flags themselves, which openseek follows with its help."""


@dataclass(frozen=True)
class Options:
    generation: str
    script: str
    call_limit: float
    model_log: str
    workspace: Path
    session_id: str
    log_path: Path | None
    system_prompt_files: list[str]
    mcp_configs: list[str]
    approval: str
    max_steps: float


class Flags(dict[str, list[str]]):
    """Every value given for each flag, with checked access to the only one."""

    def text(self, name: str, default: str = "") -> str:
        values = self.get(name, [default])
        if len(values) > 1:
            raise FatalError(f"argument '--{name}' cannot be used multiple times")
        return values[0]

    def choice(self, name: str, default: str, allowed: Collection[str]) -> str:
        if (value := self.text(name, default)) not in allowed:
            hint = "" if name == "model" else f" (use {', '.join(allowed)})"
            raise FatalError(f"unknown {'thinking mode' if name == 'thinking' else name}: {value}{hint}")
        return value

    def positive(self, name: str, default: float, kind: type[float]) -> float:
        try:
            if (value := kind(self.text(name)) if name in self else default) > 0:
                return value
        except ValueError:
            pass
        raise FatalError(f"--{name} must be a positive number")


def parse_options(arguments: list[str]) -> Options:
    words = iter(arguments)
    own, command = _read_flags(words, _SIMULATOR_FLAGS)
    if command != "serve":
        raise FatalError("only the serve command is simulated")
    generation = own.choice("generation", "B", ("A", "B", "C"))
    flags = _read_serve_flags(words, generation)

    default_model = "deepseek-v4-pro" if generation == "A" else "deepseek-v4-flash"
    model = flags.choice("model", default_model, [name for name in _MODELS if generation in _MODELS[name]])
    flags.choice("thinking", "high", ("no", "high", "max"))
    policies = ["never", "ask", "always", *(_LATE_POLICIES if generation == "C" else ())]
    policy = flags.choice("approval", "never", policies)
    if "require-key" in own and not flags.text("api-key"):
        _require_key_in_environment(model, generation)

    workspace = Path(flags.text("dir", ".")).absolute()
    session_id = _session_id(flags)
    root = workspace / flags.text("session-root", ".openseek")
    logged = session_id and "no-log" not in own
    configs = flags.get("mcp-config", []) if generation == "C" else [flags.text("mcp-config")]
    prompt_files = [flags.text("system-prompt-file"), flags.text("system-prompt-addendum-file")]
    return Options(
        generation=generation,
        script=own.text("script"),
        call_limit=own.positive("call-limit", 120, float),
        model_log=own.text("model-log"),
        workspace=workspace,
        session_id=session_id,
        log_path=log_path(root, session_id) if logged else None,
        system_prompt_files=[path for path in prompt_files if path],
        mcp_configs=[path for path in configs if path],
        approval=_LATE_POLICIES.get(policy, policy),
        max_steps=flags.positive("max-steps", float("inf"), int),
    )


def _read_flags(words: Iterator[str], known: Collection[str]) -> tuple[Flags, str | None]:
    """Consume flags up to the first positional word, and return both."""
    flags = Flags()
    for word in words:
        if word in ("-h", "--help"):
            print(_HELP)
            sys.exit(0)
        if not word.startswith("-"):
            return flags, word
        flag, equals, inline = word.partition("=")
        if (name := flag.removeprefix("--")) not in known:
            raise UsageError(f"unexpected argument '{flag}' found")
        value = inline if equals or name in _SWITCHES else next(words, None)
        if value is None:
            raise UsageError(f"a value is required for '{flag}' but none was supplied")
        flags.setdefault(name, []).append(value)
    return flags, None


def _read_serve_flags(words: Iterator[str], generation: str) -> Flags:
    known = [name for name, (accepted_in, _) in _SERVE_FLAGS.items() if generation in accepted_in]
    try:
        flags, positional = _read_flags(words, known)
        if positional is not None:
            raise UsageError(f"unexpected argument '{positional}' found")
    except UsageError as error:
        raise FatalError(f"{error}\n\n{_serve_help(known, generation)}") from None
    for name, (_, inherited_in) in _SERVE_FLAGS.items():
        value = os.environ.get(_variable(name))
        if value and generation in inherited_in:
            flags.setdefault(name, [value])
    return flags


def _variable(flag: str) -> str:
    return "OPENSEEK_" + flag.upper().replace("-", "_")


def _serve_help(known: list[str], generation: str) -> str:
    """As long as openseek's, and like it full of words that a diagnosis might look for."""
    rows = []
    for name in known:
        usage = f"--{name}" if name in _SWITCHES else f"--{name} <{name}>"
        subject = "API key" if name == "api-key" else name.replace("-", " ")
        source = f" [env: {_variable(name)}]" if generation in _SERVE_FLAGS[name][1] else ""
        text = f"Sets the {subject} option, which stays in force for as long as this simulated engine runs."
        rows.append(f"  {usage:<61}{text}{source}\n")
    return (
        "Usage: openseek serve [options]\n\nServes one session over stdin and stdout.\n\nOptions:\n"
        + "".join(rows)
    )


def _require_key_in_environment(model: str, generation: str) -> None:
    variable = model.partition("-")[0].upper()
    if os.environ.get(variable):
        return
    if generation != "A":
        raise FatalError(f"an API key is required for {model}: pass --api-key")
    provider = "Kimi" if variable == "KIMI" else "DeepSeek"
    raise FatalError(f"an API key is required for {provider} models: pass --api-key or set {variable}")


def _session_id(flags: Flags) -> str:
    session_id = flags.text("session")
    if "session" in flags and "no-session" in flags:
        raise FatalError("--no-session contradicts --session; pick one behavior")
    if "session" in flags and not is_session_id(session_id):
        raise FatalError(f"invalid session id: {session_id}")
    return session_id

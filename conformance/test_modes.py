"""Each mode and each kind of rule, on real engines. The judges are the disk and the server's own log."""

import json

from conformance.peers.families import AGENTS
from tests.adapters.acp.engine.agents import behind
from tests.support.buffers import FILES, Buffers
from tests.support.editor import Editor
from tests.support.model import ScriptedModel
from tests.support.world import builtin, editors_server

RULES = [
    {"command": "touch by-rule-or-not", "action": "ask"},
    {"command": "touch by-rule*", "action": "allow"},
    {"command": "touch never*", "action": "deny"},
    {"edit": "free/**", "action": "allow"},
    {"edit": "locked/**", "action": "deny"},
    {"edit": "careful/**", "action": "ask"},
    {"read": "**/*.key", "action": "deny"},
    {"tool": "files__echo", "args": {"db": "staging*"}, "action": "allow"},
    {"tool": "files__echo", "args": {"db": "live"}, "action": "deny"},
]
RAN, ASKED, DENIED = "ran", "asked", "denied"
MODES = ("ask", "read_only", "accept_edits", "allow_all")
# What becomes of each call in those modes, when the user says yes.
EXPECTED = {
    ("command", "touch plain"): (ASKED, ASKED, ASKED, RAN),
    ("edit", "plain.txt"): (ASKED, ASKED, RAN, RAN),
    ("edit", "../outside.txt"): (ASKED, None, ASKED, RAN),
    ("edit", ".git/notes.txt"): (None, None, ASKED, None),
    ("mcp", "peek other"): (ASKED, RAN, ASKED, RAN),
    ("mcp", "echo other"): (None, ASKED, None, RAN),
    ("command", "touch by-rule"): (RAN, None, None, None),
    ("command", "touch by-rule && touch more"): (ASKED, None, None, None),
    ("command", "true; touch never"): (DENIED, None, None, DENIED),
    ("command", "touch by-rule-or-not"): (ASKED, None, None, None),
    ("edit", "free/a.txt"): (RAN, None, None, None),
    ("edit", "careful/a.txt"): (None, None, ASKED, None),
    ("edit", "locked/a.txt"): (None, None, None, DENIED),
    ("edit", "link/a.txt"): (None, None, DENIED, None),
    ("read", "open.txt"): (RAN, None, None, None),
    ("read", "secret.key"): (DENIED, None, None, DENIED),
    ("mcp", "echo staging-2"): (RAN, None, None, None),
    ("mcp", "echo live"): (None, None, None, DENIED),
}
# An "always" for the first covers the second, and a rule still stops the third.
ALWAYS = {
    "command": ("touch again", "touch again", "touch never"),
    "edit": ("first.txt", "second.txt", "locked/a.txt"),
}


class User(Editor):
    answer_kind = "allow_once"

    def _receive(self, message):
        super()._receive(message)
        if message.get("method") == "session/request_permission":
            options = message["params"]["options"]
            self.answer(message, next(it["optionId"] for it in options if it["kind"] == self.answer_kind))


def call(name, /, **arguments):
    return {"tool_calls": [{"name": name, "arguments": arguments}]}


class Trial:
    def __init__(self, world, model, steps):
        """`steps` makes the model's step for each kind of call."""
        self._world, self._model, self._steps = world, model, steps
        for folder in ("free", "locked", "careful", ".git"):
            (world.project / folder).mkdir()
        (world.project / "link").symlink_to("locked")
        for name in ("open.txt", "secret.key"):
            (world.project / name).write_text(f"the text of {name}\n")

    async def open(self, *flags):
        self.editor = await User.start(self._world, *flags, *self._world.config({"rules": RULES}))
        self.buffers = Buffers(self.editor)
        await self.editor.request("initialize", protocolVersion=1, clientCapabilities=FILES)
        self.thread = await self.editor.open(editors_server())

    async def fate_of(self, kind, subject):
        world, phrase = self._world, f"case-{len(self._model.requests)}-"
        made = world.project / (subject.split()[-1])
        if kind == "mcp":
            step = self._steps[kind](*subject.split())
        else:
            step = self._steps[kind](subject if kind == "command" else str(made))
        self._model.script = {phrase: [step, {"text": "Done."}]}
        asks, calls = len(self.editor.asks()), len(world.ran())
        await self.thread.begin(phrase)
        if kind == "mcp":
            has_run = len(world.ran()) > calls
        elif kind == "read":
            has_run = f"the text of {subject}" in json.dumps(self._model.requests[-1])
        elif has_run := made.exists():
            made.unlink()
        asks = len(self.editor.asks()) - asks
        return {(True, 0): RAN, (True, 1): ASKED, (False, 0): DENIED}.get((has_run, asks), (has_run, asks))

    async def check_all(self):
        found, expected = {}, {}
        for place, mode in enumerate(MODES):
            await self.thread.set("mode", mode)
            for case, fates in EXPECTED.items():
                if fates[place]:
                    expected[mode, *case], found[mode, *case] = fates[place], await self.fate_of(*case)
        assert found == expected
        await self.thread.set("mode", "ask")
        self.editor.answer_kind = "reject_once"
        assert [await self.fate_of(*case) for case in list(EXPECTED)[:2]] == [(False, 1)] * 2
        self.editor.answer_kind = "allow_always"
        for kind, subjects in ALWAYS.items():
            assert [await self.fate_of(kind, it) for it in subjects] == [ASKED, RAN, DENIED]
        self.editor.answer_kind = "allow_once"


async def test_symphony_and_its_subagents(world, model):
    steps = {
        "command": lambda line: builtin("bash", command=line),
        "edit": lambda path: builtin("write_file", path=path, content="x"),
        "read": lambda path: builtin("read_file", path=path),
        "mcp": lambda tool, db: builtin(f"mcp__hub__files__{tool}", db=db),
    }
    trial = Trial(world, model, steps)
    await trial.open("--engine", "symphony")
    try:
        await trial.check_all()
        await trial.thread.prompt("/reload")
        model.script = {
            "delegate": [builtin("spawn_agent", prompt="errand", label="m"), {"text": "Done."}],
            "errand": [
                *map(steps["command"], ("touch never", "touch plain")),
                *map(steps["edit"], ("locked/a.txt", "~/a.txt")),
                builtin("search", query="the text"),
                {"text": "Back."},
            ],
        }
        asks = len(trial.editor.asks())
        await trial.thread.prompt("delegate")
    finally:
        await trial.editor.close()
    assert len(trial.editor.asks()) == asks + 2
    made = [
        world.project / "never",
        world.project / "plain",
        world.project / "locked/a.txt",
        world.home / "a.txt",
    ]
    assert [it.exists() for it in made] == [False, True, False, True]
    *children, _ = ends = [it for it in trial.thread.events("tool_end") if "parentToolCallId" in it]
    assert [it["gate"]["settlement"] for it in children] == ["rule", "user"] * 2
    assert ends[-1]["output"] == "1 content matches\nopen.txt:1:the text of open.txt"
    assert "the text of secret.key" not in json.dumps([model.requests, trial.editor.messages])


async def test_qwen_which_asks_and_then_uses_the_editor(world):
    def mcp(tool, db):
        return call("tool_call", name=f"mcp__hub__files__{tool}", arguments={"db": db})

    steps = {
        "command": lambda line: call("run_shell_command", command=line, is_background=False),
        "edit": lambda path: call("write_file", file_path=path, content="x"),
        "read": lambda path: call("read_file", file_path=path),
        "mcp": mcp,
    }
    with ScriptedModel(aside={"text": json.dumps({"title": "A title"})}) as model:
        family = AGENTS["qwen"](world, model)
        world.env |= family.prepare()
        trial = Trial(world, model, steps)
        await trial.open(*behind(*family.agent()))
        try:
            await trial.check_all()
        finally:
            await trial.editor.close()
    assert "plain.txt" in trial.buffers.written

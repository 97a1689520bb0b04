"""One task, in the tools of each agent."""

import json
import re

from conformance.peers.view import conversation, updates_in
from tests.support.world import editors_server, tool, until

OUTLASTING = "echo early; until [ -e go ]; do sleep 0.2; done; echo late"
PLAN = "# Plan\n\n" + "".join(f"{number}. Do **step {number}** with care.\n" for number in range(1, 61))
COLOURED = r"printf '\033[31mred\033[0m\n'; touch allowed"
PATCH = "apply_patch <<'END'\n*** Begin Patch\n*** Update File: notes.txt\n@@\n-two\n+2\n*** End Patch\nEND"
OTHER_MODEL = {
    "claude": "sonnet",
    "codex": "gpt-5.5",
    "gemini": "gemini-2.5-pro",
    "opencode": "scripted/second",
    "qwen": "second",
}


def shop(world):
    """Qwen waits for lists of prompts and resources, also from a server that offers none."""
    tools = [tool("echo"), tool("die")]
    return editors_server("shop", "--refuse-unknown", "--tools", world.write_json("tools.json", tools))


def command(agent, line):
    """A command that the agent asks about."""
    escalated = {"sandbox_permissions": "require_escalated", "justification": "It writes."}
    return {
        "claude": ("Bash", {"command": line, "description": "Run it"}),
        "codex": ("exec_command", {"cmd": line, "yield_time_ms": 30_000, **escalated}),
        "gemini": ("run_shell_command", {"command": line}),
        "opencode": ("bash", {"command": line, "description": "Run it"}),
        "qwen": ("run_shell_command", {"command": line, "is_background": False}),
    }[agent.name]


def read(agent, path):
    return {
        "claude": ("Read", {"file_path": path}),
        "codex": command(agent, "cat notes.txt"),
        "gemini": ("read_file", {"file_path": path}),
        "opencode": ("read", {"filePath": path}),
        "qwen": ("read_file", {"file_path": path}),
    }[agent.name]


def edit(agent, path):
    change = {"file_path": path, "old_string": "two", "new_string": "2"}
    return {
        "claude": ("Edit", change),
        "codex": ("exec_command", {"cmd": PATCH}),
        "gemini": ("replace", change | {"instruction": "Use a digit."}),
        "opencode": ("edit", {"filePath": path, "oldString": "two", "newString": "2"}),
        "qwen": ("edit", change),
    }[agent.name]


def mcp(agent, name, **arguments):
    server, name = ("shop", name) if agent.is_direct else ("hub", f"shop__{name}")
    if agent.name == "qwen":
        return "tool_call", {"name": f"mcp__{server}__{name}", "arguments": arguments}
    return agent.family.tool_name(server, name), arguments


def script(agent, stage, call=None):
    """Gives the prompt at which the model makes this call, whose id is the stage's name, and then answers."""
    prompt, steps = f"Now do the stage called {stage}, please.", []
    if call:
        calls = [{"id": f"call_{stage}", "name": call[0], "arguments": call[1]}]
        steps.append({"reasoning": ["Let me ", "think."], "text": ["I ", "will."], "tool_calls": calls})
    agent.model.script[prompt] = [*steps, {"text": ["That was ", f"{stage}."]}]
    return prompt


async def change_model(agent, thread):
    """By the config option if the agent itself has one, as an editor does."""
    wanted = OTHER_MODEL[agent.name]
    if agent.name == "gemini":
        return await thread.editor.request("session/set_model", sessionId=thread.id, modelId=wanted)
    option = next(it for it in thread.opening["configOptions"] if it["id"] == "model")
    value = next(it["value"] for it in option["options"] if it["value"].startswith(wanted))
    return await thread.editor.request(
        "session/set_config_option", sessionId=thread.id, configId="model", value=value
    )


class Task:
    """`stages` has the conversation that the editor got in each stage."""

    def __init__(self, agent, thread):
        self.agent = agent
        self.thread = thread
        self.stages = {}

    async def stage(self, name, call=None, *, answer="allow_once", cancel_when=None, afterwards=None):
        editor = self.thread.editor
        editor.answer_kind, since = answer, len(editor.messages)
        run = self.thread.begin(script(self.agent, name, call))
        if cancel_when:
            await until(lambda: run.done() or cancel_when(), 120)
            self.thread.cancel()
        await run
        if afterwards:
            self.agent.world.release()
            await until(lambda: afterwards(editor.messages[since:]), 120)
        self.stages[name] = conversation(editor.messages[since:])
        return self.stages[name]

    async def work(self):
        agent, project = self.agent, self.agent.world.project
        notes, begun = project / "notes.txt", project / "begun"
        notes.write_text("one\ntwo\n")
        await self.stage("command", command(agent, COLOURED))
        await self.stage("read", read(agent, str(notes)))
        await self.stage("edit", edit(agent, str(notes)))
        await self.stage("refusal", command(agent, "touch refused"), answer="reject_once")
        await self.stage("mcp", mcp(agent, "echo", order=7))
        await self.stage("cancel", command(agent, "touch begun; tail -f begun"), cancel_when=begun.exists)
        assert notes.read_text() == "one\n2\n"
        assert [(project / it).exists() for it in ("allowed", "refused", "begun")] == [True, False, True]
        if agent.name == "codex":
            await self._outlast_the_turn()
        if agent.name == "claude":
            await self._work_unprompted()
            await self._plan()

    async def switch(self):
        await change_model(self.agent, self.thread)
        await self.stage("model")
        assert self.has_other_model()

    def has_other_model(self):
        wanted = OTHER_MODEL[self.agent.name].removeprefix("scripted/")
        return wanted in self.agent.model.requests[-1]["model"]

    async def _outlast_the_turn(self):
        def has_ended(messages):
            return conversation(messages)["cards"][0]["status"] in ("completed", "failed")

        name, arguments = command(self.agent, OUTLASTING)
        await self.stage("outlasting", (name, arguments | {"yield_time_ms": 250}), afterwards=has_ended)

    async def _work_unprompted(self):
        def has_ended(messages):
            return "task-notification" in json.dumps(updates_in(messages)[-1].get("_meta"))

        built = self.agent.world.project / "built.txt"
        write = {"id": "call_write", "name": "Write", "arguments": {"file_path": str(built), "content": "1"}}
        self.agent.model.script["<task-notification>"] = [{"tool_calls": [write]}, {"text": "It is built."}]
        name, arguments = command(self.agent, OUTLASTING)
        await self.stage("background", (name, arguments | {"run_in_background": True}), afterwards=has_ended)
        assert built.read_text() == "1"

    async def _plan(self):
        """Claude tells its model which file the plan goes in."""
        await self.thread.editor.request("session/set_mode", sessionId=self.thread.id, modeId="plan")
        await self.stage("planning")
        name = re.findall(r"\.claude/plans/[\w-]+\.md", json.dumps(self.agent.model.requests[-1]))[-1]
        (path := self.agent.world.home / name).parent.mkdir(exist_ok=True)
        path.write_text(PLAN)
        [ask] = (await self.stage("plan", ("ExitPlanMode", {})))["asks"]
        assert ask["toolCall"]["content"][0]["content"]["text"].strip() == PLAN.strip()

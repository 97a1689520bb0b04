"""Runs a real ACP agent for an editor, directly or behind Trunkline."""

import contextlib
import json
import shlex

from conformance.peers.families import AGENTS
from tests.support.editor import Editor, Failed
from tests.support.model import ScriptedModel
from tests.support.world import World, living, running, until

# What Zed declares, less its files and terminals.
CAPABILITIES = {"_meta": {"terminal_output": True, "terminal-auth": True}}
TITLE = {"text": json.dumps({"title": "A title"})}


class TolerantEditor(Editor):
    """Takes what the real agents send, which is more than the schema allows."""

    answer_kind = "allow_once"

    def _receive(self, message):
        self.messages.append(message)
        match message:
            case {"method": "session/request_permission", "params": {"options": options}}:
                message["is_allowed"] = self.answer_kind == "allow_once"
                self.answer(message, next(it["optionId"] for it in options if it["kind"] == self.answer_kind))
            case {"method": _, "id": request_id}:
                self.send(id=request_id, error={"code": -32601, "message": "Method not found"})
            case {"id": request_id, "error": error}:
                self._awaited.pop(request_id)[1].set_exception(Failed(error))
            case {"id": request_id, "result": result}:
                self._awaited.pop(request_id)[1].set_result(result)


class Agent:
    def __init__(self, name, world, model, *, is_direct):
        self.name = name
        self.world = world
        self.model = model
        self.is_direct = is_direct
        self.family = AGENTS[name](world, model)
        if name == "qwen":  # It lists only the models that its settings name.
            models = [
                {"id": it, "baseUrl": model.url, "envKey": "OPENAI_API_KEY"} for it in ("first", "second")
            ]
            self.family.files[".qwen/settings.json"]["modelProviders"] = {"openai": models}
        world.env |= self.family.prepare()

    async def kill(self, editor):
        """The agent's process behind this editor's gateway."""
        next(it for it in running(editor.family()[1:], self.family.agent()[0]) if it.name() != "sh").kill()
        await until(lambda: f"{self.name} was killed by signal 9" in editor.stderr())

    @contextlib.asynccontextmanager
    async def launched(self):
        """An editor that has greeted it. Its `greeting` is the answer."""
        program, *arguments = command = self.family.agent()
        if self.is_direct:
            editor = TolerantEditor(self.world, await self.world.spawn(*arguments, program=program))
        else:
            flags = ("--engine", self.name, "--engine-command", shlex.join(command))
            editor = await TolerantEditor.start(self.world, *flags)
        try:
            editor.greeting = await editor.request(
                "initialize", protocolVersion=1, clientCapabilities=CAPABILITIES
            )
            yield editor
            if not self.is_direct:
                await editor.close()
        finally:
            for process in living(editor.family()):
                process.kill()
            await editor.process.wait()


@contextlib.contextmanager
def real_agent(name, folder, *, is_direct):
    folder.mkdir()
    with ScriptedModel(aside=TITLE) as model:
        yield Agent(name, World(folder.resolve()), model, is_direct=is_direct)

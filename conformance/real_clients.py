"""Three MCP clients that we did not write, behind one signature.

Each takes a server's config entry and a list of (method, params). For each step it returns the `result`
or `error`, and what it `heard` meanwhile: progress and the server's questions.
"""

import json
import subprocess
from pathlib import Path

import mcp
from mcp import types
from mcp.client.sse import sse_client

HERE = Path(__file__).parent
ANSWERS = {
    "sampling/createMessage": {
        "role": "assistant",
        "model": "m",
        "content": {"type": "text", "text": "Teal"},
    },
    "elicitation/create": {"action": "accept", "content": {"name": "Ada"}},
}
INSPECTOR_FLAGS = {
    "tools/call": lambda name, arguments: ["--tool-name", name, "--tool-args-json", json.dumps(arguments)],
    "prompts/get": lambda name, arguments: [
        *("--prompt-name", name, "--prompt-args"),
        *(f"{key}={value}" for key, value in arguments.items()),
    ],
    "resources/read": lambda uri: ["--uri", uri],
}


def plain(model):
    return model.model_dump(mode="json", by_alias=True, exclude_unset=True)


async def python_sdk(world, entry, steps, mode):
    async def sample(context, params):
        heard.append(plain(params))
        return types.CreateMessageResult(**ANSWERS["sampling/createMessage"])

    async def elicit(context, params):
        heard.append(plain(params))
        return types.ElicitResult(**ANSWERS["elicitation/create"])

    async def note(progress, total, message):
        heard.append({"progress": progress, "total": total})

    if "command" in entry:
        server = mcp.StdioServerParameters(**entry, env=world.env)
    else:
        server = sse_client(entry["url"]) if entry["type"] == "sse" else entry["url"]
    outcomes = []
    async with mcp.Client(server, mode=mode, sampling_callback=sample, elicitation_callback=elicit) as client:

        async def handshake():
            return client.session.discover_result or client.session.initialize_result

        calls = {
            "handshake": handshake,
            "tools/list": client.list_tools,
            "tools/call": lambda **params: client.call_tool(**params, progress_callback=note),
            "resources/list": client.list_resources,
            "resources/templates/list": client.list_resource_templates,
            "resources/read": client.read_resource,
            "prompts/list": client.list_prompts,
            "prompts/get": client.get_prompt,
            "completion/complete": client.complete,
        }
        for method, params in steps:
            heard = []
            try:
                outcomes.append({"result": plain(await calls[method](**params)), "heard": heard})
            except mcp.MCPError as error:
                outcomes.append({"error": plain(error.error), "heard": heard})
    return outcomes


def output_of(world, command, given=""):
    done = subprocess.run(command, input=given, env=world.env, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout)


async def typescript_sdk(world, entry, steps, revision=None):
    job = {"revision": revision, "entry": {**entry, "env": world.env}, "steps": steps, "answers": ANSWERS}
    return output_of(world, ["node", HERE / "ts_client.mjs"], json.dumps(job))


async def inspector(world, entry, steps):
    entry = {**entry, "env": world.env} if "command" in entry else entry
    command = [HERE / "node_modules/.bin/mcp-inspector", "--cli", "--server", "it"]
    command += world.config({"mcpServers": {"it": entry}}, "inspector.json")
    return [
        {
            "result": output_of(
                world, [*command, "--method", method, *INSPECTOR_FLAGS.get(method, list)(**params)]
            )
        }
        for method, params in steps
    ]

"""The tools that the model of each generation can call."""

import asyncio
import itertools
from dataclasses import dataclass

from .approvals import Approvals
from .events import Events
from .goal import Goal
from .jsonl import Json, dumps, loads
from .mcp_catalogue import McpCatalogue
from .options import Options
from .result import Result
from .shell import Shell
from .workspace import FILE_TOOLS, file_exists


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str
    # In generation C: the MCP tool and arguments that this `mbtx` program calls from inside.
    inner_call: tuple[str, str] | None = None
    # For `explore`: the workspace file that its sub-run waits for.
    wait_for_file: str = ""


class Tools:
    def __init__(self, options: Options, events: Events, goal: Goal, shell: Shell) -> None:
        self.approvals = Approvals(options, events)
        self.mcp = McpCatalogue(options, events)
        self._options = options
        self._events = events
        self._goal = goal
        self._shell = shell
        self._subruns = itertools.count(1)

    def mcp_call(self, call_id: str, tool: str, arguments: str) -> ToolCall:
        """Spell a call to an MCP tool as this generation's model would."""
        if self._options.generation != "C":
            return ToolCall(call_id, self.mcp.exposed_name(tool), arguments)
        source = f"@mcp.call({dumps(tool)}, {arguments})"
        return ToolCall(call_id, "mbtx", dumps({"source": source}), (tool, arguments))

    async def run(self, call: ToolCall, arguments: object) -> Result:
        if not isinstance(arguments, dict):
            return Result("error: the arguments must be an object", is_error=True)
        try:
            return await self._dispatch(call, arguments)
        except KeyError as error:
            return Result(f"error: missing argument {error}", is_error=True)
        except (OSError, ValueError, TypeError, AttributeError) as error:
            # The last two are what a mistyped argument raises.
            return Result(f"error: {call.name} failed: {error}", is_error=True)

    async def _dispatch(self, call: ToolCall, arguments: Json) -> Result:
        match call.name, self._options.generation:
            case name, _ if name in FILE_TOOLS:
                return FILE_TOOLS[name](self._options.workspace, arguments)
            case name, "A" | "B" if name in self.mcp.tools:
                return await self.mcp.call(name, arguments)
            case "mbtx", "C" if call.inner_call:
                return await self._mbtx_calling_mcp(*call.inner_call)
            case "mbtx", "B" | "C":
                return await self._mbtx(arguments)
            case "shell", "A":
                return await self._shell.shell(arguments)
            case "shell_output" | "shell_stop", "A":
                return self._shell.job_report(arguments["job_id"], stop=call.name == "shell_stop")
            case "explore", "A" | "B":
                return await self._explore(str(arguments["query"]), call.wait_for_file)
            case "plan", _:
                return _plan(arguments["steps"])
            case "goal", _:
                self._goal.report(arguments["status"], str(arguments.get("reason", "")))
                return Result(f"goal recorded as {arguments['status']}")
            case "finish", _:
                return Result("finished: " + arguments["answer"])
        return Result(f"error: unknown tool {call.name}", is_error=True)

    async def _mbtx(self, arguments: Json) -> Result:
        source = str(arguments["source"])
        if arguments.get("escalated") is True and not await self.approvals.request("mbtx", source):
            return Result("running outside the sandbox was not approved", is_error=True)
        return await self._shell.mbtx(arguments)

    async def _mbtx_calling_mcp(self, tool: str, arguments: str) -> Result:
        await self.mcp.connected()
        result = await self.mcp.call(self.mcp.exposed_name(tool), loads(arguments))
        return result._replace(brief=f"mbtx (exit={int(result.is_error)})")

    async def _explore(self, query: str, wait_for_file: str) -> Result:
        subrun = f"sr-{next(self._subruns)}"
        self._events.emit("subrun_started", id=subrun, kind="explore", label=query)
        status, cost = "cancelled", {"steps": 1, "prompt_tokens": 10, "completion_tokens": 5}
        try:
            await asyncio.sleep(0)  # Lets its neighbours start.
            await file_exists(self._options.workspace / wait_for_file)
            status = "captured"
        finally:
            self._events.emit("subrun_finished", id=subrun, status=status, **cost)
        return Result(f"Explored: {query}", f"explore {subrun} (0 citation(s), 1 step(s))")


def _plan(steps: list[Json]) -> Result:
    if not steps:
        return Result("Plan cleared.", "plan cleared")
    titles: dict[str, list[str]] = {"pending": [], "in_progress": [], "completed": []}
    for step in steps:
        if step["status"] not in titles or len(step["title"]) > 120:
            raise ValueError("a step needs a known status and a title of at most 120 characters")
        titles[step["status"]].append(step["title"])
    if len(steps) > 20 or len(titles["in_progress"]) > 1:
        raise ValueError("a plan has at most 20 steps, and at most one in progress")
    tally = f"{len(titles['completed'])}/{len(steps)}"
    if active := titles["in_progress"]:
        return Result(
            f"Plan updated: {tally} done · in progress: {active[0]}.", f"plan {tally} · {active[0]}"
        )
    return Result(
        f"Plan updated: {tally} done.", f"plan {tally}" + ("" if titles["pending"] else " · all steps done")
    )

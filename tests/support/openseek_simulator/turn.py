"""One turn, from the user's item in the log to the terminal event."""

import asyncio
import itertools
from contextlib import nullcontext, suppress
from typing import NamedTuple

from trunkline_openseek.commands import Command
from trunkline_openseek.log_file import StorageError

from .engine import Engine
from .events import write_stdout
from .faults import abort_on_lone_surrogate, failure
from .jsonl import Json, encode_line, loads
from .model import ModelError
from .result import Result
from .script import Step
from .session import CHARACTERS_PER_TOKEN
from .tools import ToolCall


class Ending(NamedTuple):
    event: str
    fields: Json
    # The payload of the log's terminal item.
    stored: Json


def _finished(answer: str) -> Ending:
    return Ending("agent_finished", {"answer": answer}, {"kind": "finished", "message": answer})


def _failed(error: str) -> Ending:
    return Ending("turn_failed", {"error": error}, {"kind": "failed", "message": f"agent failed: {error}"})


_SKIPPED = "skipped: an earlier finish call ended the batch"
_INTERRUPTED = Ending(
    "agent_aborted", {"reason": "interrupted"}, {"kind": "interrupted", "message": "cancelled"}
)


class Turn:
    def __init__(self, engine: Engine, prompt: Command, trigger_text: str) -> None:
        self._engine = engine
        self._prompt = prompt
        self._generation = engine.options.generation
        self._emit = engine.events.emit
        self._log = engine.session.append
        self._playback = engine.script.play(trigger_text)
        self._step = Step()
        self._text = ""
        self._call_numbers = itertools.count(1)
        self._cached_tokens = 0
        self._goal_checked = False
        self._raw_after: list[str] = []
        # Results of adjacent `explore` calls, which wait to be reported in call order.
        self._explored: list[Result] = []

    async def run(self) -> str:
        """Play the turn, and return the name of its one terminal event."""
        try:
            self._log("user", {"content": self._prompt.content, **self._prompt.ids})
            ending = await self._play_steps()
        except asyncio.CancelledError:
            scripted = {"finish": _finished(self._text), "fail": _failed("the request was cancelled")}
            ending = scripted.get(self._step.on_cancel, _INTERRUPTED)
        except (ModelError, StorageError, OSError) as error:
            ending = _failed(str(error))
        try:
            if ending is not _INTERRUPTED or self._generation != "A":
                self._log("terminal", ending.stored)
        except StorageError as error:
            ending = _failed(str(error))
        # In one write, so that no answer to the ending can come between them.
        after = b"".join(map(encode_line, self._raw_after))
        write_stdout(self._engine.events.line(ending.event, **ending.fields) + after)
        return ending.event

    async def _play_steps(self) -> Ending:
        number = 0
        if self._generation == "A":
            self._engine.goal.remind()
        while number < self._engine.options.max_steps:
            number += 1
            self._cross_boundary()
            self._emit("agent_step", step=number)
            reply = await self._ask_model()
            ending = await self._call_tools(reply) if self._step.tool_calls else self._try_to_finish(reply)
            if self._step.context_yield:
                return self._checkpoint(ending)
            if ending:
                return ending
        if self._generation == "C":
            return Ending("max_steps_exhausted", {}, {"kind": "max_steps_exhausted"})
        return Ending("max_steps_exhausted", {}, {"kind": "failed", "message": "max steps exhausted"})

    def _cross_boundary(self) -> None:
        engine = self._engine
        while engine.inbox:
            command = engine.inbox.pop(0)
            if command.name == "steer":
                engine.apply_steer(command)
            else:
                self._emit("steer_applied", kind="notice", content=engine.goal.update(command))
        engine.announce_jobs()
        engine.goal.announce()

    async def _ask_model(self) -> Json:
        """Stream the next step, and return its assistant item without the tool calls."""
        engine = self._engine
        step = self._step = self._playback.next_step()
        fragments = self._playback.text(step)
        self._text, reasoning = "".join(fragments) * step.repeat, "".join(step.reasoning)
        self._raw_after += step.raw_after
        abort_on_lone_surrogate(engine.tools.mcp.definitions)
        if engine.options.model_log:
            engine.model.record_request(list(engine.tools.mcp.tools), engine.session.messages())
        await engine.model.respond(step, fragments)

        reply: Json = {"content": self._text, "tool_calls": []}
        if reasoning:
            reply["reasoning_content"] = reasoning
            self._emit("reasoning_message", content=reasoning)
        if self._text:
            self._emit("assistant_message", content=self._text)
        usage = self._usage(len(reasoning) + len(self._text))
        self._emit("usage", usage=usage)
        return {**reply, "usage": usage} if self._generation == "C" else reply

    def _usage(self, characters: int) -> Json:
        prompt, completion = self._engine.session.tokens, characters // CHARACTERS_PER_TOKEN + 1
        cached, self._cached_tokens = self._cached_tokens, prompt
        return {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
            "prompt_cache_hit_tokens": cached,
            "prompt_cache_miss_tokens": prompt - cached,
        }

    def _try_to_finish(self, reply: Json) -> Ending | None:
        goal = self._engine.goal
        steered = any(command.name == "steer" for command in self._engine.inbox)
        check_goal = bool(goal.text) and not self._goal_checked and not steered
        if steered or check_goal or self._generation != "A":
            self._log("assistant", reply)
        if check_goal:
            self._goal_checked = True
            notice = f"[goal check] Report with the goal tool whether this is met: {goal.text}"
            self._log("runtime_notice", {"content": notice})
            self._emit("goal_check", content=notice)
        return None if steered or check_goal else _finished(self._text)

    async def _call_tools(self, reply: Json) -> Ending | None:
        calls = [self._spell_call(scripted) for scripted in self._step.tool_calls]
        stored = [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in calls]
        # Before the log shows the calls, so that whatever is sent on seeing them is taken.
        with self._engine.stdin.paused() if self._step.takes_stdin else nullcontext():
            self._log("assistant", {**reply, "tool_calls": stored})
            ending = None
            for place, call in enumerate(calls):
                if ending:
                    self._report(call, Result(_SKIPPED, is_error=True))
                    continue
                if call.name == "explore" and not self._explored:
                    await self._explore_side_by_side(calls[place:])
                ending = await self._call_tool(call)
        return ending

    async def _explore_side_by_side(self, calls: list[ToolCall]) -> None:
        runs = []
        async with asyncio.TaskGroup() as group:
            for call in itertools.takewhile(lambda call: call.name == "explore", calls):
                with suppress(ValueError):  # Reported in its turn.
                    runs.append(group.create_task(self._run_tool(call, loads(call.arguments))))
        self._explored = [run.result() for run in runs]

    async def _run_tool(self, call: ToolCall, arguments: object) -> Result:
        with self._engine.model.scripted_crash(self._step):
            return (await self._engine.tools.run(call, arguments)).clipped()

    def _spell_call(self, scripted: Json) -> ToolCall:
        call_id = scripted.get("id", f"call_{next(self._call_numbers)}")
        arguments = self._playback.arguments(scripted)
        if "name" in scripted:
            return ToolCall(
                call_id, scripted["name"], arguments, wait_for_file=scripted.get("wait_for_file", "")
            )
        return self._engine.tools.mcp_call(call_id, scripted["mcp"], arguments)

    async def _call_tool(self, call: ToolCall) -> Ending | None:
        try:
            arguments = loads(call.arguments)
        except ValueError:
            error = failure("agent_tool", f"{call.name} arguments are not valid JSON")
            self._store_result(call, Result(f"error: {error}", is_error=True))
            self._emit("tool_call_decode_error", tool_call_id=call.id, tool_name=call.name, error=error)
            return None
        result = self._explored.pop(0) if self._explored else await self._run_tool(call, arguments)
        if call.name == "finish" and not result.is_error:
            self._store_result(call, result)
            return _finished(arguments["answer"])
        self._goal_checked |= call.name == "goal"
        self._report(call, result)
        return None

    def _report(self, call: ToolCall, result: Result) -> None:
        self._store_result(call, result)
        self._emit("tool_result", tool_call_id=call.id, tool_name=call.name, **result._asdict())

    def _store_result(self, call: ToolCall, result: Result) -> None:
        # The log omits an empty brief, which stdout writes as null.
        fields = {key: value for key, value in result._asdict().items() if value is not None}
        self._log("tool_result", {"tool_call_id": call.id, "tool_name": call.name, **fields})
        self._playback.see_result(result.content)

    def _checkpoint(self, ending: Ending | None) -> Ending:
        span = self._engine.start_compaction("auto_compaction_started")
        self._engine.finish_compaction("auto_compaction_finished", span)
        answer = "[context ceiling] The context window is full, so the work so far was summarised."
        stored = {"kind": "context_yield" if self._generation == "C" else "finished", "message": answer}
        return ending or Ending(
            "context_yield", {"to_sequence": span["to_sequence"], "answer": answer}, stored
        )

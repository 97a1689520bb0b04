"""Turns a session's events into openseek's lines and log items. No I/O."""

from collections.abc import Callable

from trunkline.events import union as ev
from trunkline.events.parts import Manifest, RunResult
from trunkline.events.roster import RosterDelta
from trunkline_openseek import wire
from trunkline_openseek.commands import Command
from trunkline_openseek.engine.archive import GOAL_PROMPT
from trunkline_openseek.front import lines
from trunkline_openseek.front.lines import Item, Output, count, runtime_notice
from trunkline_openseek.front.steps import Steps

_NO_SUMMARY = "The engine compacted its context, and keeps the summary itself."
_SPEECH = (ev.TextDelta, ev.ReasoningDelta, ev.TextEnd, ev.TextRetracted, ev.TurnEnd)


class Servers:
    """openseek reports all of its MCP tools at each change, so their names are kept here."""

    def __init__(self) -> None:
        self._count = 0
        self._names: dict[str, set[str]] = {}
        """By the hub that offers them: ours, or that of an engine which is a gateway."""

    def start_up(self, manifest: Manifest) -> Output:
        self._count = len(manifest.mcp)
        self._names[manifest.source] = {tool.name for tool in manifest.tools}
        statuses = [ev.ServerStatus(**report.to_wire()) for report in manifest.mcp]
        trouble = [line for status in statuses for line in lines.server_trouble(status)]
        return [*trouble, self._registered(None)] if self._count else []

    def change(self, delta: RosterDelta) -> Output:
        kept = self._names.get(delta.source, set()).difference(delta.removed)
        self._names[delta.source] = kept.union(delta.added, delta.changed)
        return [self._registered(delta)]

    def _registered(self, delta: RosterDelta | None) -> wire.McpToolsRegistered:
        names = sorted(name for names in self._names.values() for name in names)
        return wire.McpToolsRegistered(
            servers=self._count, tools=len(names), names=names, delta=delta.summary() if delta else None
        )


class Transcriber:
    def __init__(self, give: Callable[[wire.Line | Item], None], last_sequence: int) -> None:
        self.last_sequence = last_sequence
        self._give = give
        self._servers = Servers()
        self._steps: Steps | None = None
        """None outside a turn."""
        self._is_compacting = False
        self._compaction_error: str | None = None
        self._goal_turn_is_due = False
        self._goal_turns = 0
        self._subruns: set[str] = set()

    def put(self, output: Output) -> None:
        for piece in output:
            if type(piece) is Item:
                self.last_sequence += 1
            self._give(piece)

    def begin_turn(self, prompt: Command) -> None:
        self._steps = Steps()
        self.put([Item("user", {"content": prompt.content, **prompt.ids}), *self._steps.next_step()])

    def begin_goal_turn(self) -> None:
        """Its first line waits for the next event, which may say how many turns remain."""
        self._goal_turn_is_due = True

    def begin_compaction(self) -> None:
        self._is_compacting, self._compaction_error = True, None
        self.put([wire.CompactionStarted(from_sequence=1, to_sequence=self.last_sequence)])

    def steer_applied(self, steer: Command) -> None:
        is_context = steer.steer_kind == "command"
        said = (
            runtime_notice(steer.text)
            if is_context
            else Item("user", {"content": steer.content, **steer.ids})
        )
        line = wire.SteerApplied(kind=steer.steer_kind, content=steer.text, **steer.ids)
        self.put([*(self._steps.close() if self._steps else ()), said, line])

    def show(self, event: ev.Event) -> None:
        if self._goal_turn_is_due:
            remaining = event.remaining if isinstance(event, ev.Goal) and event.state == "active" else None
            self._continue_goal(remaining)
            if remaining is not None:
                return
        if isinstance(event, _SPEECH):
            # The dialect has one speaker, and a compaction has none.
            if self._steps and event.parent_tool_call_id is None:
                self.put(_speech(self._steps, event))
        elif isinstance(event, ev.Done):
            self._end(event.result)
        else:
            self.put(self._translate(event))

    def _translate(self, event: ev.Event) -> Output:
        steps = self._steps
        match event:
            case ev.ToolStart() if steps:
                return steps.start_call(event)
            case ev.ToolEnd() if steps:
                return steps.end_call(event)
            case ev.Plan() if steps:
                return steps.plan(event)
            case ev.PermissionRequest():
                return [
                    lines.approval(event, steps.open_calls.get(event.tool_call_id or "") if steps else None)
                ]
            case ev.PermissionResolved():
                return [lines.resolution(event)]
            case ev.WiringManifest():
                return self._servers.start_up(event.manifest)
            case ev.ToolRosterDelta():
                return self._servers.change(event.delta)
            case ev.ServerStatus():
                return lines.server_trouble(event)
            case ev.Goal():
                self._goal_turns = 0 if event.text else self._goal_turns
                return lines.goal(event, self._goal_turns)
            case ev.SteeringInjected():
                return [lines.told_to_model(event)]
            case ev.TaskProgress():
                return self._subrun(event)
            case ev.Compacted():
                return [] if self._is_compacting else self._compacted_unasked()
            case ev.CompactionOutcome() if self._is_compacting:
                self._compaction_error = event.reason or event.outcome
                return []
            case ev.CompactionOutcome(outcome="failed"):
                return [wire.AutoCompactionFailed(error=event.reason or event.outcome)]
            case ev.Notice(code="start_up" | "compacting"):  # Other lines say that.
                return []
        return lines.notice(event)

    def _continue_goal(self, remaining: int | None) -> None:
        self._goal_turn_is_due = False
        self._goal_turns += 1
        self.put([wire.GoalContinue(remaining=count(remaining))])
        self.begin_turn(Command("prompt", GOAL_PROMPT))

    def _subrun(self, task: ev.TaskProgress) -> Output:
        if task.status != "running":
            self._subruns.discard(task.task_id)
        elif task.task_id in self._subruns:
            return []
        else:
            self._subruns.add(task.task_id)
        return [lines.subrun(task)]

    def _compacted_unasked(self) -> Output:
        """A UI takes `compaction_finished` for the end of its turn, so this has to be the automatic kind."""
        started = wire.AutoCompactionStarted(from_sequence=1, to_sequence=self.last_sequence)
        return [started, *self._summary(wire.AutoCompactionFinished)]

    def _summary(self, model: type[wire.CompactionFinished | wire.AutoCompactionFinished]) -> Output:
        line = model(from_sequence=1, to_sequence=self.last_sequence, summary=_NO_SUMMARY)
        item = Item("summary", {"content": line.summary, "from_sequence": 1, "to_sequence": line.to_sequence})
        return [item, line] if self.last_sequence else [line]

    def _end(self, result: RunResult) -> None:
        if steps := self._steps:
            self.put(steps.close())
            self.put(lines.ending(result, steps.last_text, self.last_sequence))
        else:
            self._end_compaction(result)
        self._steps, self._is_compacting = None, False

    def _end_compaction(self, result: RunResult) -> None:
        error = self._compaction_error if result.status == "completed" else lines.cause_of(result)
        self.put([wire.CompactionFailed(error=error)] if error else self._summary(wire.CompactionFinished))


def _speech(steps: Steps, event: ev.Event) -> Output:
    if isinstance(event, ev.TextDelta | ev.ReasoningDelta):
        return steps.fragment(event)
    if isinstance(event, ev.TextEnd):
        return steps.text(event)
    return steps.usage(event) if isinstance(event, ev.TurnEnd) else lines.notice(event)

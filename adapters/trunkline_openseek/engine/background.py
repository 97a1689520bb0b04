"""Follows what openseek does besides the turn that it was asked for: its goal, and its jobs. No I/O."""

from trunkline.events import union as ev
from trunkline.events.commands import SetGoal
from trunkline.events.parts import TaskUsage
from trunkline.events.record import Json
from trunkline.text import one_line
from trunkline_openseek import wire

_NAME_CHARS = 200


class AutoGoal:
    """It outlives a process, since openseek stores a goal but not that it was automatic."""

    def __init__(self) -> None:
        self.was_cancelled = False
        self._text: str | None = None
        """None unless the user wants it pursued."""
        self._is_open = False
        self._engine_knows = False

    @property
    def may_continue(self) -> bool:
        return self._text is not None and self._is_open and self._engine_knows

    def set(self, goal: SetGoal) -> Json:
        """Returns the line for the engine."""
        text, auto = goal.text, bool(goal.auto)
        self._is_open = bool(text and text.strip())
        self._text = text if auto and self._is_open else None
        self._engine_knows, self.was_cancelled = True, False
        action = {"action": "set", "text": text, "auto": auto} if self._is_open else {"action": "clear"}
        return {"command": "goal", **action}

    def cancel(self) -> None:
        self._text, self.was_cancelled = None, True

    def engine_forgot(self) -> None:
        self._engine_knows = False

    def restore(self) -> SetGoal | None:
        """The command that turns it on again, if one is due. A blocked goal waits: this would unblock it."""
        is_due = self._text is not None and self._is_open and not self._engine_knows
        return SetGoal(text=self._text, auto=True) if is_due else None

    def follow(self, line: wire.GoalLine) -> None:
        if isinstance(line, wire.GoalUpdated):
            self._is_open = line.goal is not None
        elif isinstance(line, wire.GoalBlocked | wire.GoalUnblocked):
            self._is_open = isinstance(line, wire.GoalUnblocked)
        elif isinstance(line, wire.GoalBudgetExhausted):
            self._text = None


class Jobs:
    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        """Of those that are running."""
        self._ended: set[str] = set()

    @property
    def are_running(self) -> bool:
        return bool(self._names)

    def follow(self, job: Json) -> list[ev.Event] | None:
        """A job's start and its end, once each. None if the record cannot be read."""
        match job:
            case {"generation": str(generation), "id": str(job_id), "state": {"kind": str(kind)} as state}:
                task_id = f"{generation}/{job_id}"  # Each process counts its jobs anew.
            case _:
                return None
        if task_id in self._ended:
            return []
        events: list[ev.Event] = []
        if task_id not in self._names:
            name = job.get("description") or job.get("command") or job_id
            self._names[task_id] = one_line(str(name), _NAME_CHARS)
            events.append(self._task(task_id))
        if kind in ("exited", "stopped", "interrupted"):
            end = self._end(task_id, succeeded=kind == "exited" and state.get("code") == 0)
            match job:
                case {"started_at_ms": int(started), "finished_at_ms": int(finished)} if finished >= started:
                    end.usage.duration_ms = finished - started
            events.append(end)
        return events

    def engine_ended(self) -> list[ev.Event]:
        return [self._end(task_id, succeeded=False) for task_id in list(self._names)]

    def _task(self, task_id: str) -> ev.TaskProgress:
        name = self._names[task_id]
        return ev.TaskProgress(
            task_id=task_id, status="running", usage=TaskUsage(), task_type="background_agent", name=name
        )

    def _end(self, task_id: str, *, succeeded: bool) -> ev.TaskProgress:
        end = self._task(task_id)
        end.status = "completed" if succeeded else "failed"
        del self._names[task_id]
        self._ended.add(task_id)
        return end

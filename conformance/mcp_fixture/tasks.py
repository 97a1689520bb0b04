"""The tasks extension of 2026-07-28, with the tools that the suite calls for it."""

import secrets
import time
from dataclasses import dataclass, field

from conformance.mcp_fixture.content import text
from conformance.mcp_fixture.steps import Refusal
from conformance.mcp_fixture.tools import CONFIRM, NAME, add_tool, echo, shown

EXTENSION = "io.modelcontextprotocol/tasks"
MOMENT = "2026-01-01T00:00:00Z"
QUESTIONS = {"confirm_delete": {"sure": CONFIRM}, "multi_input": {"who": NAME, "sure": CONFIRM}}
JOBS = ("slow_compute", "failing_job", "protocol_error_job", "test_tool_with_task", *QUESTIONS)
TASKS = {}


def greet_later(call):
    return shown((yield {"user_name": NAME}))


add_tool("greet", lambda call: {"content": [text(f"Hello, {call.arguments['name']}!")]})
for name in JOBS:
    add_tool(name, greet_later if name == "test_tool_with_task" else echo)


@dataclass
class Task:
    tool: str
    result: dict
    due: float
    questions: dict
    is_cancelled: bool = False
    id: str = field(default_factory=lambda: secrets.token_hex(16))

    def progress(self):
        if self.is_cancelled:
            return {"status": "cancelled"}
        if self.questions:
            return {"status": "input_required", "inputRequests": self.questions}
        if time.monotonic() < self.due:
            return {"status": "working"}
        if self.tool == "protocol_error_job":
            return {"status": "failed", "error": {"code": -32603, "message": "The job broke"}}
        return {"status": "completed", "result": self.result | {"isError": self.tool == "failing_job"}}

    def facts(self):
        times = {"createdAt": MOMENT, "lastUpdatedAt": MOMENT, "ttlMs": None, "pollIntervalMs": 100}
        return {"taskId": self.id, **times}


def as_task(params, capabilities, result):
    """A job's handle in place of its result, for a client that takes one."""
    is_due_one = params["name"] in JOBS and EXTENSION in capabilities.get("extensions", {})
    if not is_due_one or "resultType" in result:
        return result
    due = time.monotonic() + params.get("arguments", {}).get("seconds", 0)
    task = Task(params["name"], result, due, dict(QUESTIONS.get(params["name"], {})))
    TASKS[task.id] = task
    return {"resultType": "task", "status": "working", **task.facts()}


def about_task(method, params):
    if (task := TASKS.get(params.get("taskId"))) is None:
        raise Refusal(-32602, "No such task")
    if method == "tasks/get":
        return task.facts() | task.progress()
    task.is_cancelled |= method == "tasks/cancel"
    for key in params.get("inputResponses", ()):
        task.questions.pop(key, None)
    return {}

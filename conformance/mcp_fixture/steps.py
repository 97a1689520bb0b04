"""What passes between a handler and the era that runs it.

A handler returns its result. One that has more to say is a generator: it yields a `Notice`, or a dict
of questions, and is sent a dict of their answers. So each is written once, for both eras.
"""

import json
from collections.abc import Generator
from typing import NamedTuple

LEVELS = ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"]


class Call(NamedTuple):
    arguments: dict
    capabilities: dict


class Notice(NamedTuple):
    method: str
    params: dict


class Refusal(Exception):
    def __init__(self, code, message, **data):
        self.error = {"code": code, "message": message, **({"data": data} if data else {})}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def steps_of(outcome):
    return (yield from outcome) if isinstance(outcome, Generator) else outcome


def report(notice, meta, level):
    """Sends progress or a log line, if the client asked for it."""
    if notice.method == "notifications/progress":
        if "progressToken" in meta:
            send(method=notice.method, params={**notice.params, "progressToken": meta["progressToken"]})
    elif level and LEVELS.index(notice.params["level"]) >= LEVELS.index(level):
        send(method=notice.method, params=notice.params)


def require(questions, capabilities, code):
    needed = {question["method"].partition("/")[0] for question in questions.values()}
    if missing := needed - capabilities.keys():
        raise Refusal(code, "The client cannot answer", requiredCapabilities={name: {} for name in missing})

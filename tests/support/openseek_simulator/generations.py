"""What each generation's build lacks of the commands that the front takes."""

from trunkline_openseek.commands import CommandError, accept_command

_JOBS = ("jobs_snapshot", "job_stop")
_UNKNOWN_COMMANDS = {"A": ("approval", *_JOBS), "B": _JOBS, "C": ()}
_IGNORED_KEYS = {
    ("A", "prompt"): ("content", "images", "submission_id"),
    ("A", "steer"): ("content", "images", "submission_id"),
    ("B", "prompt"): ("content", "images"),
    ("B", "steer"): ("content", "images", "submission_id"),
}


def accept_as(generation, raw):
    if isinstance(raw, dict) and isinstance(name := raw.get("command"), str):
        if name in _UNKNOWN_COMMANDS[generation]:
            raise CommandError(f"unknown command: {name}")
        raw = {key: it for key, it in raw.items() if key not in _IGNORED_KEYS.get((generation, name), ())}
    command = accept_command(raw)
    if generation == "C" and command.steer_kind == "command":
        raise CommandError("unknown steer kind: command")
    return command

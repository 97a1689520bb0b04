"""The built-in tools that act on files and run commands."""

import asyncio
import os
import signal
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

from .jsonl import Json, loads
from .result import Result


def read(workspace: Path, arguments: Json) -> Result:
    path = workspace / arguments["path"]
    lines = _read_text(path).splitlines(keepends=True)[arguments.get("start_line", 1) - 1 :]
    content = "".join(lines[: arguments.get("max_lines")])[: arguments.get("max_output_chars")]
    return Result(content, f"read {path.name}" + ("" if content == "".join(lines) else " (truncated)"))


def write(workspace: Path, arguments: Json) -> Result:
    path = workspace / arguments["path"]
    data = arguments["content"].encode()
    lines = f"{len(data.splitlines())} lines"
    summary = f"overwrote {path.name} ({lines})" if path.exists() else f"wrote {lines} to {path.name}"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return Result(summary, summary)


def edit(workspace: Path, arguments: Json) -> Result:
    path = workspace / arguments["path"]
    try:
        text, line = _replace(_read_text(path), arguments)
    except (OSError, ValueError) as error:
        return Result(str(error), f"edit {path.name}", is_error=True)
    if arguments.get("replace_all_preview"):
        return Result(f"preview only: the first match is on line {line}", f"edit {path.name}")
    path.write_bytes(text.encode())
    summary = f"edited {path.name}:{line} (1\N{MULTIPLICATION SIGN})"
    return Result(summary, summary)


def multi_edit(workspace: Path, arguments: Json) -> Result:
    listing = arguments.get("edits_file")
    edits = loads(_read_text(workspace / listing)) if listing else arguments["edits"]
    texts: dict[Path, str] = {}
    # Bottom up, so that one edit does not move the lines that another names.
    for change in sorted(edits, key=lambda change: -change.get("start_line", 1)):
        path = workspace / change["file"]
        texts[path], _ = _replace(texts[path] if path in texts else _read_text(path), change)
    for path, text in texts.items():
        path.write_bytes(text.encode())
    summary = f"multi_edit {len(texts)} files ({len(edits)}\N{MULTIPLICATION SIGN})"
    return Result(summary, summary)


def remove(workspace: Path, arguments: Json) -> Result:
    path = workspace / arguments["path"]
    path.unlink()
    return Result(f"removed {path.name}", f"removed {path.name}")


FILE_TOOLS = {tool.__name__: tool for tool in (read, write, edit, multi_edit, remove)}


async def run_command(command: str, directory: Path, timeout: float | None = None) -> tuple[int, str]:
    """Return the exit status and the output. The command stays in the engine's process group."""
    # A file, because a pipe would be held open by anything that the command leaves running.
    with TemporaryFile() as output:
        process = await asyncio.create_subprocess_shell(
            command, cwd=directory, stdin=asyncio.subprocess.DEVNULL, stdout=output, stderr=output
        )
        try:
            async with asyncio.timeout(timeout):
                status = await process.wait()
        except TimeoutError:
            raise TimeoutError("the command timed out") from None
        finally:
            if process.returncode is None:
                _kill_tree(process.pid)
                await process.wait()
        output.seek(0)
        return status, output.read().decode(errors="replace")


def _kill_tree(pid: int) -> None:
    # Stopped first, so that it forks nothing after its children are listed.
    with suppress(OSError):
        os.kill(pid, signal.SIGSTOP)
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in listing.read_text().split():
                _kill_tree(int(child))
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def _read_text(path: Path) -> str:
    # Not `read_text`, which would rewrite line endings.
    return path.read_bytes().decode()


def _replace(text: str, change: Json) -> tuple[str, int]:
    """Replace the first match within the given lines; return the new text and the match's line."""
    lines, old = text.splitlines(keepends=True), change["old_string"]
    start = len("".join(lines[: change.get("start_line", 1) - 1]))
    end = len("".join(lines[: change.get("end_line")]))
    if (found := text.find(old, start, end)) < 0:
        raise ValueError("old_string was not found")
    return text[:found] + change["new_string"] + text[found + len(old) :], text.count("\n", 0, found) + 1

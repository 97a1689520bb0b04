"""The built-in tools that act on files."""

import asyncio
from collections import Counter
from pathlib import Path

from .jsonl import Json, loads
from .result import Result

_POLL_SEC = 0.005
_TIMES = "\N{MULTIPLICATION SIGN}"


def read(workspace: Path, arguments: Json) -> Result:
    name, start = arguments["path"], arguments.get("start_line", 1)
    try:
        lines = _read_text(workspace / name).split("\n")
    except OSError as error:
        return Result(f'error: read failed: OSError("{error}")', f"read {name}", is_error=True)
    numbered = [f"{number} |{line}" for number, line in enumerate(lines, 1)][start - 1 :]
    shown = "\n".join(numbered[: arguments.get("max_lines")])[: arguments.get("max_output_chars")]
    is_cut = shown != "\n".join(numbered)
    counts = f"start_line={start} shown_lines={_count_lines(shown) if shown else 0} total_lines={len(lines)}"
    trailer = f"<system>{counts} truncated={str(is_cut).lower()}</system>"
    return Result(f"{shown}\n{trailer}", f"read {name}" + (" (truncated)" if is_cut else ""))


def write(workspace: Path, arguments: Json) -> Result:
    name, content = arguments["path"], arguments["content"]
    path = workspace / name
    existed, data = path.exists(), content.encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    lines = f"{_count_lines(content)} lines" if "\n" in content else "1 line"
    wrote = f"ok: wrote {lines} ({len(content)} chars) to {path}"
    if existed:
        return Result(f"{wrote} (overwrote existing file)", f"overwrote {name} ({lines})")
    return Result(wrote, f"wrote {lines} to {name}")


def edit(workspace: Path, arguments: Json) -> Result:
    name = arguments["path"]
    path = workspace / name
    try:
        text, line = _replace(_read_text(path), arguments)
    except (OSError, ValueError) as error:
        return Result(f"error editing {path}: {error}", f"edit {name}", is_error=True)
    if arguments.get("replace_all_preview"):
        return Result(f"preview only: the first match is on line {line}", f"edit {name}")
    path.write_bytes(text.encode())
    if not arguments["old_string"]:
        return Result(f"ok: inserted line {line} in {path}", f"edited {name}:{line} (insert)")
    return Result(
        f"ok: replaced 1 occurrence(s) at line {line} in {path}", f"edited {name}:{line} (1{_TIMES})"
    )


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
    counts = Counter(workspace / change["file"] for change in edits)
    report = [f"ok: applied {len(edits)} edit(s) across {len(counts)} file(s)"]
    report += [f"{path}: {count} edit(s)" for path, count in counts.items()]
    subject = edits[0]["file"] if len(counts) == 1 else f"{len(counts)} files"
    return Result("\n".join(report), f"multi_edit {subject} ({len(edits)}{_TIMES})")


def remove(workspace: Path, arguments: Json) -> Result:
    path = workspace / arguments["path"]
    path.unlink()
    return Result(
        f"ok: removed {path} (reason: {arguments.get('reason', '')})", f"removed {arguments['path']}"
    )


FILE_TOOLS = {tool.__name__: tool for tool in (read, write, edit, multi_edit, remove)}


async def file_exists(path: Path) -> None:
    while not path.exists():
        await asyncio.sleep(_POLL_SEC)


def _count_lines(text: str) -> int:
    """openseek counts the empty line after a final newline."""
    return text.count("\n") + 1


def _read_text(path: Path) -> str:
    # Not `read_text`, which would rewrite line endings.
    return path.read_bytes().decode()


def _replace(text: str, change: Json) -> tuple[str, int]:
    """Replace the first match within the given lines; return the new text and the match's line."""
    lines, old, first = text.splitlines(keepends=True), change["old_string"], change.get("start_line", 1)
    start = len("".join(lines[: first - 1]))
    end = len("".join(lines[: change.get("end_line")]))
    if (found := text.find(old, start, end)) < 0:
        raise ValueError(f"old_string not found from line {first}")
    return text[:found] + change["new_string"] + text[found + len(old) :], text.count("\n", 0, found) + 1

"""Where each host keeps its servers within its file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trunkline.config.folders import config_folder
from trunkline.config.variables import Variables

HOST_KEYS = ("servers", "inputs", "mcp", "mcp.servers", "context_servers", "mcp_servers", "projects")
_CLAUDE_DESKTOP = "claude_desktop_config.json"
_HOST_FILES = (_CLAUDE_DESKTOP, ".claude.json", ".mcp.json", "mcp.json", "settings.json")
_HOST_FOLDERS = (".vscode", ".cursor", ".zed", ".codex")
_DISABLED = {"disabled": True}


def belongs_to_host(path: Path, document: dict[str, Any]) -> bool:
    return path.parent != config_folder() and (
        path.name in _HOST_FILES
        or path.parent.name in _HOST_FOLDERS
        or any(key in document for key in HOST_KEYS)
    )


def server_entries(path: Path, document: dict[str, Any]) -> Iterator[tuple[str, Any, Variables]]:
    """Each entry as written, with the variables that its host gives it. A later one of the same name wins."""
    settings, project = _table(document, "mcp"), _claude_project(document)
    inputs = [*_items(document, "inputs", dict), *_items(settings, "inputs", dict)]
    defaults = {
        str(item.get("id")): str(item["default"]) for item in inputs if item.get("default") is not None
    }
    workspace = _workspace(path)
    for entries, host_expands in (
        (dict.fromkeys(_items(project, "disabledMcpjsonServers", str), _DISABLED), True),
        (_table(document, "mcp_servers"), False),
        (_table(document, "context_servers"), False),
        (_table(settings, "servers"), True),
        (_table(document, "mcp.servers"), True),
        (_table(document, "servers"), True),
        (_table(document, "mcpServers"), path.name != _CLAUDE_DESKTOP),
        (_table(project, "mcpServers"), True),
        (dict.fromkeys(_items(project, "disabledMcpServers", str), _DISABLED), True),
    ):
        for name, entry in entries.items():
            yield name, entry, Variables(workspace, defaults, host_expands)


def _claude_project(document: dict[str, Any]) -> dict[str, Any]:
    """Claude Code files a project under the folder where it ran, or under that folder's repository."""
    projects = {Path(folder): project for folder, project in _table(document, "projects").items()}
    for folder in (Path.cwd(), *Path.cwd().parents) if projects else ():
        is_project = folder == Path.cwd() or (folder / ".git").exists()
        if is_project and isinstance(project := projects.get(folder), dict):
            return project
    return {}


def _workspace(path: Path) -> Path:
    """The project that holds the file. A file in the home folder serves whichever project is open."""
    folder = path.absolute().parent
    if folder.name in _HOST_FOLDERS:
        folder = folder.parent
    elif path.name != ".mcp.json":
        return Path.cwd()
    return Path.cwd() if folder.resolve() == Path.home().resolve() else folder.resolve()


def _table(parent: dict[str, Any], key: str) -> dict[str, Any]:
    return value if isinstance(value := parent.get(key), dict) else {}


def _items(parent: dict[str, Any], key: str, kind: type) -> list[Any]:
    items = parent.get(key)
    return [item for item in items if isinstance(item, kind)] if isinstance(items, list) else []

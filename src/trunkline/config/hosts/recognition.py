"""Tells whose a file is, and which project it serves."""

from pathlib import Path
from typing import Any

from trunkline.config.folders import config_folder, working_folder
from trunkline.config.hosts import known
from trunkline.config.hosts.host import Host
from trunkline.config.hosts.tables import Table, table

HOST_KEYS = ("servers", "inputs", "mcp", "mcp.servers", "context_servers", "mcp_servers", "projects")
_HOST_FILES = ("mcp.json", "settings.json", "mcp-config.json")
_BY_NAME = {
    ".claude.json": known.CLAUDE_CODE,
    ".mcp.json": known.CLAUDE_CODE,
    "claude_desktop_config.json": known.CLAUDE_DESKTOP,
    "opencode.json": known.OPENCODE,
    "opencode.jsonc": known.OPENCODE,
}
_BY_FOLDER = {".claude": known.CLAUDE_CODE} | {
    Path(file).parent.name: host for host in known.HOSTS for file in host.project_files if "/" in file
}


def host_of(path: Path, document: Table) -> Host | None:
    """By where the file is, or else by what it holds."""
    return host_by_place(path) or _host_by_content(document)


def host_by_place(path: Path) -> Host | None:
    path = working_folder() / path
    at_default = (host for host in known.HOSTS if host.default_file() == path)
    return _BY_NAME.get(path.name) or _BY_FOLDER.get(path.parent.name) or next(at_default, None)


def _host_by_content(document: Table) -> Host | None:
    entries = [it for it in table(document, "mcpServers").values() if isinstance(it, dict)]
    signs = (
        (known.CODEX, "mcp_servers" in document),
        (known.ZED, "context_servers" in document),
        (known.OPENCODE, any(map(_is_opencodes, table(document, "mcp").values()))),
        (known.CLAUDE_CODE, "projects" in document or table(document, "permissions")),
        (known.GEMINI, table(document, "mcp").keys() & {"allowed", "excluded"}),
        (known.GEMINI, any(it.keys() & {"httpUrl", "includeTools", "excludeTools"} for it in entries)),
    )
    return next((host for host, is_shown in signs if is_shown), None)


def _is_opencodes(entry: Any) -> bool:
    return isinstance(entry, dict) and (entry.get("type") in ("local", "remote") or "enabled" in entry)


def belongs_to_host(path: Path, document: Table) -> bool:
    return path.parent != config_folder() and (
        path.name in _HOST_FILES
        or host_by_place(path) is not None
        or any(key in document for key in HOST_KEYS)
    )


def plugin_servers(path: Path, document: Table) -> Table:
    """The `.mcp.json` of a plugin for Claude Code may have its servers at the top."""
    if path.name != ".mcp.json" or "mcpServers" in document:
        return {}
    return {name: it for name, it in document.items() if isinstance(it, dict) and _has_address(it)}


def _has_address(entry: Table) -> bool:
    return any(isinstance(entry.get(key), str) for key in ("command", "url"))


def plugin_manifest(path: Path) -> Path:
    return path.parent / ".claude-plugin/plugin.json"


def project_of(path: Path) -> Path | None:
    """The project that holds the file. None for a user's or a plugin's, which serves whichever is open.

    Where the host works inside a plugin's folder, that folder is a project.
    """
    folder = shared_folder_of(path)
    is_plugins = path.name == ".mcp.json" and plugin_manifest(working_folder() / path).exists()
    return None if folder and is_plugins and not working_folder().resolve().is_relative_to(folder) else folder


def shared_folder_of(path: Path) -> Path | None:
    """The project or the plugin with which the file came, so that a stranger may have written it."""
    path = working_folder() / path
    folder = path.parent
    if any(folder == host.default_file().parent for host in known.HOSTS):
        return None
    if folder.name in _BY_FOLDER:
        folder = folder.parent
    elif not any(path.name in host.project_files for host in known.HOSTS):
        return None
    return None if folder.resolve() == Path.home().resolve() else folder.resolve()


def claude_project(document: Table, start: Path) -> Table:
    """Claude Code files a project under the folder where it ran, or under that folder's repository."""
    projects = {Path(folder): project for folder, project in table(document, "projects").items()}
    for folder in (start, *start.parents) if projects else ():
        is_project = folder == start or (folder / ".git").exists()
        if is_project and isinstance(project := projects.get(folder), dict):
            return project
    return {}

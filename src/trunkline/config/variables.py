"""Expands the hosts' `${…}` references in config values."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from trunkline.config.errors import ConfigError
from trunkline.config.folders import working_folder

_REFERENCE = re.compile(
    r"""\$\{
    (?: (?P<kind>input|command|config|workspaceFolder):(?!-)(?P<id>[^}]+)
      | (?P<env>env:)?(?P<name>\w+|/) (?::-(?P<default>(?:\$\{[^{}]*\}|[^}])*?))?
    )\}""",
    re.VERBOSE,
)


class Variables(Struct, frozen=True):
    workspace: Path = field(default_factory=working_folder)
    input_defaults: Mapping[str, str] = field(default_factory=dict)
    host_expands: bool = True
    folder: Path | None = None
    """That of the file."""
    is_projects: bool = False
    """The file is a project's, so its servers run in `workspace`."""

    def expand(self, value: Any) -> Any:
        match value:
            case str():
                return _REFERENCE.sub(self._look_up, value)
            case list() | tuple():
                return [self.expand(item) for item in value]
            case dict():
                return {key: self.expand(item) for key, item in value.items()}
        return value

    def expand_env_value(self, value: str) -> str:
        """As in VS Code and Cursor, an unset `${env:NAME}` is empty: it marks an optional setting."""
        return _REFERENCE.sub(
            lambda reference: self._look_up(reference, "" if reference["env"] else None), value
        )

    def expand_argument(self, argument: str, env: Mapping[str, str]) -> str:
        """Leaves the references that the program is meant to expand, as `sh -c` and `mcp-remote` do."""

        def look_up(reference: re.Match[str]) -> str:
            name = reference["name"]
            if name and not reference["env"]:
                ours = self._value(name)
                overridden = env.get(name, ours) != ours
                if self.host_expands:
                    programs_own = overridden and reference["default"] is None
                else:
                    programs_own = overridden or ours is None
                if programs_own:
                    return reference[0]
            return self._look_up(reference)

        return _REFERENCE.sub(look_up, argument)

    def _look_up(self, reference: re.Match[str], if_unset: str | None = None) -> str:
        kind, name, default = reference.group("kind", "name", "default")
        if kind == "input":
            return self._input(reference["id"])
        if kind == "workspaceFolder" and reference["id"] == self.workspace.name:
            return str(self.workspace)
        if kind:
            raise ConfigError(f"only the editor knows {reference[0]}. Write its value instead.")
        value = os.environ.get(name) if reference["env"] else self._value(name)
        if default is not None:
            return value or _REFERENCE.sub(self._look_up, default)
        if value is not None:
            return value
        if if_unset is None:
            raise ConfigError(
                f"the variable {name} is not set. Set it, or give a default as ${{{name}:-value}}."
            )
        return if_unset

    def _value(self, name: str) -> str | None:
        match name:
            case "workspaceFolder" | "workspaceRoot":
                return str(self.workspace)
            case "workspaceFolderBasename" | "workspaceRootFolderName":
                return self.workspace.name
            case "CLAUDE_PROJECT_DIR":
                return os.environ.get(name, str(self.workspace))
            case "CLAUDE_PLUGIN_ROOT" if self.folder:
                is_plugins = (self.folder / ".claude-plugin").exists()
                return str(self.folder) if is_plugins else os.environ.get(name, str(self.folder))
            case "userHome":
                return str(Path.home())
            case "cwd":
                return str(working_folder())
            case "pathSeparator" | "/":
                return os.sep
        return os.environ.get(name)

    def _input(self, input_id: str) -> str:
        name = "TRUNKLINE_INPUT_" + re.sub(r"[^A-Z0-9]", "_", input_id.upper())
        value = os.environ.get(name, self.input_defaults.get(input_id))
        if value is None:
            raise ConfigError(f"nobody can be asked for the input {input_id!r}. Set the variable {name}.")
        return value

"""Works out what a host will start of ours, and takes on the environment and folder that it will give."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, field
from msgspec.structs import replace

from trunkline.app import Options
from trunkline.cli.doctor.diagnosis import Check, Diagnosis, from_message, known_check, unstartable
from trunkline.cli.setup.editing.files import SettingsFile
from trunkline.cli.setup.entry import absolute
from trunkline.cli.setup.remembering import EntryStart
from trunkline.cli.setup.team_entry import has_teams_entry
from trunkline.cli.setup.wrapping.places import ServerPlace, find_places
from trunkline.cli.setup.wrapping.starts import as_host_starts, start_of
from trunkline.config.entries import ServerConfig
from trunkline.config.errors import ConfigError
from trunkline.config.hosts import known
from trunkline.config.hosts.host import Host
from trunkline.config.hosts.launch import words_of, wrap_in
from trunkline.config.hosts.moved import MOVED_SERVERS, is_on
from trunkline.config.hosts.permissions import HostSettings, Origin
from trunkline.config.hosts.tables import table
from trunkline.config.hosts.twins import running_twice
from trunkline.config.model import Config
from trunkline.config.secrets import secrets_in
from trunkline.config.syntax import read_document
from trunkline.interfaces.line_engine import flag_value
from trunkline.redaction import REDACTOR


def check_all_hosts() -> Iterator[Check]:
    for host in known.HOSTS:
        with suppress(ConfigError):  # A file that cannot be read may have nothing to do with us.
            document = read_document(path := host.default_file())
            wraps = filter(None, map(wrap_in, table(document, *host.servers_in(path)).values()))
            programs = [
                *words_of(table(document, *host.place_in(path)))[:1],
                *(it.launcher[0] for it in wraps),
            ]
            faults = (unstartable(it, Path.cwd(), os.environ, _advice_to_rewrite(host)) for it in programs)
            hint = Diagnosis("ok", f"set up. `trunkline doctor {host.name}` checks its engine and servers")
            yield from [known_check("host", host.name, next(filter(None, faults), hint))] if programs else []


class Survey(Struct):
    host: Host
    options: Options
    """Those of the entry. Flags that the user typed win over its own."""
    checks: list[Check] = field(default_factory=list)
    wraps: dict[str, ServerConfig] = field(default_factory=dict)
    entrys_file: Path | None = None
    """None unless the host will start Trunkline's own entry."""

    def twins(self, config: Config) -> Iterator[Check]:
        if not self.entrys_file or self.host.front != "mcp":
            return
        with suppress(ConfigError):  # The check of the config says so.
            for name, file in running_twice(self.host, self.entrys_file, config):
                cause = (
                    f"{self.host.title} starts it from {file} too, so it runs twice, once outside the rules"
                )
                cure = f"Switch it off there, or run `trunkline setup {self.host.name} --write`."
                yield known_check("host", f"{self.host.name} {name}", Diagnosis("failed", cause, cure))


def adopt_host(host: Host, file: Path | None, options: Options) -> Survey:
    """From here on, this process has the variables and the folder of the host's entry."""
    path = Path(absolute(file or host.default_file()))
    survey = Survey(
        host, replace(options, config_files=tuple(Path(absolute(it)) for it in options.config_files))
    )
    try:
        diagnosis = _adopt(survey, path, is_named=file is not None)
    except (ConfigError, OSError, ValueError) as mistake:
        diagnosis = from_message(mistake)
    survey.checks.insert(0, known_check("host", host.name, diagnosis))
    return survey


def _adopt(survey: Survey, path: Path, *, is_named: bool) -> Diagnosis:
    host, own_name = survey.host, survey.host.place_in(path)[-1]
    places = list(find_places(host, path if is_named else None)) if path.exists() or not is_named else []
    starts, has_ours = _starts(survey, places, is_named=is_named)
    if host.front == "acp" and (entry := table((file := SettingsFile(path)).original, *host.place_in(path))):
        starts[own_name] = path, as_host_starts(host, own_name, entry, ServerPlace(file, {}), Path.cwd())
    if table(next((it.file.original for it in places if it.file.path == path), {}), "context_servers"):
        survey.options = replace(survey.options, config_files=(*survey.options.config_files, path))
    if not starts:
        if has_ours:
            return Diagnosis("warning", f"{host.title} starts none of Trunkline's entries here")
        if has_teams_entry(host, path):
            return Diagnosis("skipped", f"{host.title} reaches a team's gateway by itself, so check it there")
        return Diagnosis("failed", f"{path} has no entry for Trunkline", _advice_to_rewrite(host))
    fault = None
    for name, (_, start) in starts.items():
        REDACTOR.add(secrets_in(start.env))
        program, *args = start.argv or [""]
        fault = fault or unstartable(program, start.cwd, start.env, _advice_to_rewrite(host))
        if wrap := wrap_in({"command": program, "args": args}):
            survey.wraps[name] = ServerConfig(
                command=wrap.server[0], args=wrap.server[1:], env=dict(start.env), cwd=str(start.cwd)
            )
    file_path, start = starts.get(own_name) or next(iter(starts.values()))
    if own_name not in starts:  # The other wraps must not inherit this one's variables.
        folders = {name: it for name, it in start.env.items() if name.startswith("TRUNKLINE_")}
        _set_environment(host.environment.given(os.environ) | folders)
        return fault or Diagnosis("ok", str(file_path))
    _set_environment(dict(start.env))
    os.chdir(start.cwd)
    survey.entrys_file, survey.options = file_path, _with_flags(survey.options, list(start.argv))
    if (moved := start.env.get(MOVED_SERVERS)) and not os.path.exists(moved):
        cure = f"Run `trunkline setup {host.name} --undo --write`, and then set it up again."
        return Diagnosis("failed", f"{moved} is gone, and it held the servers that setup moved", cure)
    return fault or Diagnosis("ok", str(file_path))


def _starts(
    survey: Survey, places: list[ServerPlace], *, is_named: bool
) -> tuple[dict[str, tuple[Path, EntryStart]], bool]:
    """The merged entry and the wraps that the host will start, each with its file. And whether it has any."""
    host, has_ours = survey.host, False
    starts: dict[str, tuple[Path, EntryStart]] = {}
    # A project's entry outranks the user's, and one that is private to a project outranks both.
    for place in sorted(places, key=lambda it: (it.project is not None, not it.is_projects_file)):
        settings = HostSettings(host, place.file.path, place.file.original)
        for name, entry in place.servers.items():
            is_ours = bool(wrap_in(entry)) or (name == "trunkline" and host.front == "mcp")
            if not isinstance(entry, dict) or not (is_ours or name in starts):
                continue
            if place.project and not place.is_projects_file and not Path.cwd().is_relative_to(place.project):
                continue
            has_ours = True
            try:
                start = _start(host, place, name, settings, is_named=is_named)
            except ConfigError as reason:
                start = None
                survey.checks.append(
                    known_check("host", f"{host.name} {name}", Diagnosis("skipped", str(reason)))
                )
            if start and (is_ours or not words_of(entry)):
                starts[name] = place.file.path, start
            elif start or not is_on(entry):
                starts.pop(name, None)
    return starts, has_ours


def _start(
    host: Host, place: ServerPlace, name: str, settings: HostSettings, *, is_named: bool
) -> EntryStart:
    """Raises ConfigError with the reason why the host would not start it."""
    entry = settings.entry(name) or place.servers[name] if host.merges_by_key else place.servers[name]
    # Naming a project's file stands for the approval that the host asks for. Codex ignores it instead.
    if place.is_projects_file and (not is_named or host is known.CODEX):
        return start_of(host, place, name, settings)
    if not is_on(entry) or settings.is_off(name, Origin(place.file.path, host, entry)):
        raise ConfigError("it is switched off")
    usual = Path("/") if host is known.CLAUDE_DESKTOP else Path.cwd()  # It has no project.
    return as_host_starts(host, name, entry, place, place.project or usual)


def _set_environment(env: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(env)


def _with_flags(options: Options, words: list[str]) -> Options:
    if not options.names_engine:
        engine, command = (flag_value(words, it) for it in ("--engine", "--engine-command"))
        options = replace(options, engine=engine, engine_command=command)
    values = (flag_value(words[place : place + 2], "--config") for place in range(len(words)))
    files = dict.fromkeys([*(Path(it) for it in values if it), *options.config_files])
    return replace(options, config_files=(*files,))


def _advice_to_rewrite(host: Host) -> str:
    return f"Run `trunkline setup {host.name} --write`, with the flags that you want."

"""`trunkline setup`: prints a host's entry, or writes it."""

import os
import shlex
from pathlib import Path
from typing import Any

import click
from msgspec.structs import asdict, replace

from trunkline.app import Gateway, Options
from trunkline.cli import hosting
from trunkline.cli.flags import max_name_length_option
from trunkline.cli.setup.earlier import EarlierEntry, earlier_entry
from trunkline.cli.setup.editing.files import SettingsFile, is_toml, with_value, write_files
from trunkline.cli.setup.entry import absolute, absolute_command, build_entry
from trunkline.cli.setup.hosts import entry_name_option, host_argument, host_file_option
from trunkline.cli.setup.merging.plan import EntryPlan, plan_merge
from trunkline.cli.setup.naming import with_entry
from trunkline.cli.setup.remembering import remember
from trunkline.cli.setup.team_entry import USUAL_NAME, Membership
from trunkline.cli.setup.undoing import undo
from trunkline.cli.setup.wrapping.command import wrap_servers
from trunkline.cli.setup.wrapping.places import ServerPlace
from trunkline.cli.setup.wrapping.starts import as_host_starts, is_trusted
from trunkline.config.errors import ConfigError
from trunkline.config.hosts.host import Host, RemoteEntry
from trunkline.config.hosts.moved import is_on
from trunkline.config.hosts.recognition import project_of
from trunkline.config.hosts.tables import table
from trunkline.interfaces.command_line import engine_options
from trunkline.text import inert
from trunkline.wire.posix.process import SpawnError


@click.command()
@host_argument(required=True)
@click.option("--write", "writes", is_flag=True, help="Edit the host's files. Otherwise nothing is changed.")
@click.option("--wrap", "wraps", is_flag=True, help="Wrap each of the host's servers, under its own name.")
@click.option("--lazy", is_flag=True, help="Start a remembered server only at its first request.")
@click.option("--undo", "undoes", is_flag=True, help="Take back what setup did, and keep your later edits.")
@click.option("--url", metavar="URL", help="Connect the host to a team's gateway at this address.")
@click.option("--token-env", metavar="VARIABLE", help="With --url: the variable that will hold your token.")
@host_file_option
@entry_name_option
@engine_options("For an MCP host, it adds the tool `agent`.")
@max_name_length_option
def setup(
    host: Host,
    file: Path | None,
    name: str | None,
    writes: bool,
    wraps: bool,
    lazy: bool,
    undoes: bool,
    url: str | None,
    token_env: str | None,
    **options: Any,
) -> None:
    """Add Trunkline to a host's settings, or take it out again.

    HOST is zed or jetbrains, which get an ACP agent, or claude-desktop, claude-code, cursor, vscode, codex,
    gemini or opencode, which get an MCP server. With --wrap, the host keeps its own servers.

    \b
    Examples:
      trunkline setup codex --wrap --write
      trunkline setup codex --undo --write
      trunkline setup zed --engine claude --write
      trunkline setup zed --engine codex --name Codex --write
      trunkline setup cursor --config servers.json
      trunkline setup claude-code --file .mcp.json --write
      trunkline setup codex --url https://tools.example.com/mcp --write
    """
    if token_env is not None and url is None:
        raise click.UsageError("--token-env goes only with --url.")
    if url is not None and (wraps or (host.remote and (lazy or any(options.values())))):
        raise click.UsageError(f"For {host.title}, --url adds an entry of its own. Give other flags apart.")
    if undoes and (wraps or lazy or name or url is not None or any(options.values())):
        raise click.UsageError("--undo takes back every setup. It goes only with --file and --write.")
    if wraps and (name or any(options.values())):
        raise click.UsageError("--wrap goes only with --lazy, --file and --write.")
    if lazy and not wraps and host.front != "mcp":
        raise click.UsageError(f"For {host.title}, --lazy goes only with --wrap.")
    only = Path(absolute(file)) if file else None
    try:
        if undoes:
            for line in undo(host, only, writes):
                click.echo(inert(line))
        elif wraps:
            wrap_servers(host, only, writes=writes, is_lazy=lazy)
        elif url is None:
            _set_up(host, file, name, writes, Options(**options), is_lazy=lazy)
        elif host.remote:
            _join(host, host.remote, _file_of(host, file), name, writes, Membership(url, token_env))
        else:
            membership = Membership(url, token_env)
            team = membership.in_own_config(host)
            _set_up(host, file, name, writes, Options(**options), is_lazy=lazy, team=team)
            for line in membership.advice(host, USUAL_NAME):
                _note(line)
    except ConfigError as mistake:
        hosting.exit_with(mistake)


def _file_of(host: Host, file: Path | None) -> Path:
    path = Path(absolute(file or host.default_file()))
    if is_toml(path) != host.uses_toml:
        syntax = "TOML" if host.uses_toml else "JSON"
        raise ConfigError(f"{host.title} reads {syntax}, which {path} is not. Name another with --file.")
    return path


def _join(
    host: Host, form: RemoteEntry, path: Path, name: str | None, writes: bool, membership: Membership
) -> None:
    earlier = earlier_entry(host, path)
    file, place = membership.in_hosts_file(host, path, name)
    if writes:
        _write(host, path, EntryPlan({}, [file]))
    else:
        click.echo(with_value(path, "", place, membership.entry_for(host, form)), nl=False)
        _note(f"Add this to {path}, or run the same command with --write.")
    for line in membership.advice(host, place[-1]):
        _note(line)
    if any(os.path.realpath(it) == os.path.realpath(path) for it in earlier.flags.get("--config", [])):
        _note("Your own gateway reads this file too, and so offers the team's tools a second time.")


def _set_up(
    host: Host,
    file: Path | None,
    name: str | None,
    writes: bool,
    options: Options,
    *,
    is_lazy: bool,
    team: SettingsFile | None = None,
) -> None:
    """`team` is one more config for the entry to read, which has not been saved yet."""
    path = _file_of(host, file)
    usual, host = earlier_entry(host, path), with_entry(host, path, name, options, may_add=True)
    earlier = earlier_entry(host, path)
    earlier_configs = earlier.flags.get("--config", [])
    configs = [absolute(it) for it in options.config_files] or earlier_configs
    is_own_config = [os.path.realpath(it) == os.path.realpath(path) for it in configs]
    # The host's file may be the config too, and may be about to be created.
    # A path that is kept may be one for the host to expand.
    present = [
        Path(it)
        for it, is_own in zip(configs, is_own_config, strict=True)
        if os.path.exists(it) or (options.config_files and not is_own)
    ]
    if team and str(team.path) not in configs:
        configs = [*configs, str(team.path)]

    async def find_flags(gateway: Gateway) -> list[str]:
        flags = _kept_engine_flags(earlier, options)
        if not flags and (host.front == "acp" or gateway.options.names_engine):
            flags = _engine_flags(gateway)
        flags += [word for it in configs for word in ("--config", it)]
        if length := _name_length(host, earlier, gateway):
            flags += ["--max-name-length", length]
        return [
            *flags,
            *earlier.other_words,
            *(["--lazy"] if is_lazy and "--lazy" not in earlier.other_words else []),
        ]

    checked = replace(_with_earlier_engine(earlier, options), config_files=(*present,))
    with earlier.lending_variables():
        flags = hosting.run_gateway(asdict(checked), find_flags)
        entry = build_entry(host, flags, earlier.env.get("PATH", ""))
        plan = plan_merge(host, path, entry, present) if host.front == "mcp" else EntryPlan(entry)
    if writes:
        _write(host, path, plan, team)
        where = f" --file {shlex.quote(str(path))}" if file else ""
        where += f" --name {shlex.quote(host.entry_name)}" if host.entry_name else ""
        click.echo(inert(f"Check it with `trunkline doctor {host.name}{where}`."))
    else:
        click.echo(with_value(path, "", host.place_in(path), plan.entry), nl=False)
        _note(f"Add this to {path}, or run the same command with --write.")
        if team and team.is_changed:
            _note(f"Only --write saves {team.path}, which names the team's gateway.")
        if plan.switched_off:
            _note(f"Only --write keeps {host.title} from starting {', '.join(plan.switched_off)} too.")
    for note in plan.notes:
        _note(note)
    if not (configs or earlier.flags) and (others := usual.flags.get("--config")):
        _note(f"The first entry has --config {', '.join(others)}. To have those servers here, name it too.")
    for dropped in (it for it in earlier_configs if it not in configs):
        _note(f"The entry had --config {dropped}. To keep its servers and rules, name it too.")


def _write(host: Host, path: Path, plan: EntryPlan, team: SettingsFile | None = None) -> None:
    if not (files := plan.files):
        files = [SettingsFile(path)]
        files[0].merge(host.place_in(path), plan.entry)
    files = [team, *files] if team else files
    if not any(it.is_changed for it in files):
        click.echo(inert(f"{path} has this entry already."))
    for line in write_files(host, files):
        click.echo(inert(line))
    if plan.switched_off:
        undoing = f"`trunkline setup {host.name} --undo --write` takes this back"
        click.echo(
            inert(
                f"Trunkline now starts {', '.join(plan.switched_off)}, and {host.title} does not. {undoing}."
            )
        )
    if plan.approvals and not team:  # Its member may not have signed in yet.
        listed = _fill_memory(host, SettingsFile(path))
        for line in write_files(host, plan.approvals.by_listed_names(path, listed) if listed else []):
            click.echo(inert(line))


def _fill_memory(host: Host, file: SettingsFile) -> list[str]:
    """Returns the tools that the host will be offered."""
    listed: list[str] = []
    entry, here = table(file.original, *host.place_in(file.path)), Path.cwd()
    # A server such as `npx x` runs what it finds in its folder.
    project = project_of(file.path)
    folder = project or (here if is_trusted(host, here) else Path.home())
    try:
        if project and not is_trusted(host, project):
            raise ConfigError(
                f"the file is a project's, and {host.title} is not known to have your trust in it"
            )
        if is_on(entry):
            remember(
                host, [as_host_starts(host, "trunkline", entry, ServerPlace(file, {}), folder)], listed.extend
            )
    except ConfigError as reason:
        _note(f"No server is started now, since {str(reason).rstrip('.')}.")
    return listed


def _with_earlier_engine(earlier: EarlierEntry, typed: Options) -> Options:
    """The engine to check and to find: what was typed, completed from the entry."""
    name, command = earlier.value("--engine"), earlier.engine_command()
    if _kept_engine_flags(earlier, typed):
        return replace(typed, engine=None)
    if typed.engine not in (None, name):  # The entry's command is another engine's.
        return typed
    return replace(typed, engine=name, engine_command=typed.engine_command or command)


def _kept_engine_flags(earlier: EarlierEntry, typed: Options) -> list[str]:
    """The entry's own, word for word, if they still hold and nothing that was typed replaces them."""
    name, command = earlier.value("--engine"), earlier.value("--engine-command")
    if typed.engine_command or typed.engine not in (None, name) or command != earlier.engine_command():
        return []
    if typed.engine and not command:  # It may have been installed since.
        return []
    return [*(("--engine", name) if name else ()), *(("--engine-command", command) if command else ())]


def _name_length(host: Host, earlier: EarlierEntry, gateway: Gateway) -> str | None:
    if typed := gateway.options.max_name_length:
        return str(typed)
    if (kept := earlier.value("--max-name-length")) and kept != str(host.max_name_length):
        return kept
    # A config file may ask for less than the host allows.
    return str(min(host.max_name_length, gateway.config.max_name_length)) if host.max_name_length else None


def _engine_flags(gateway: Gateway) -> list[str]:
    engine, name, command = (
        gateway.session_manager.engine,
        gateway.options.engine,
        gateway.options.engine_command,
    )
    try:
        resolved = absolute_command(engine, command)
        # Else the config has the path. A ready-made one is left to PATH, so that it keeps its threads when
        # a new version of Node moves it.
        if command or not (os.path.isabs(engine.argv[0]) or engine.ready):
            command = resolved
    except SpawnError as error:
        _note(f"The engine's {error}. {engine.how_to_install}")
    if command:  # It must not meet another engine's adapter when the config's default changes.
        return ["--engine", name or gateway.config.engine, "--engine-command", command]
    return ["--engine", name] if name else []


def _note(text: str) -> None:
    click.echo(inert(text), err=True)

"""Prints a host's entry, or writes it."""

import os
import shlex
from dataclasses import replace
from pathlib import Path

import click

from trunkline.app import Gateway, Options
from trunkline.cli import hosting
from trunkline.cli.setup.editing import is_toml, with_value, write_entry
from trunkline.cli.setup.entry import absolute, absolute_command, build_entry
from trunkline.cli.setup.hosts import Host
from trunkline.config.model import ConfigError
from trunkline.text import inert
from trunkline.wire.process import SpawnError


def set_up(host: Host, file: Path | None, writes: bool, options: Options) -> None:
    path = Path(absolute(file or host.default_file()))
    configs = [Path(absolute(it)) for it in options.config_files]
    is_own_config = [os.path.realpath(it) == os.path.realpath(path) for it in configs]
    # The host's file may be the config too, and may be about to be created.
    present = (it for it, is_own in zip(configs, is_own_config, strict=True) if not is_own or it.exists())

    async def find_flags(gateway: Gateway) -> list[str]:
        flags = _engine_flags(gateway) if host.front == "acp" or options.names_engine else []
        flags += [word for it in configs for word in ("--config", str(it))]
        length = options.max_name_length or host.max_name_length
        if length and not options.max_name_length:  # A config file may ask for less than the host allows.
            length = min(length, gateway.config.max_name_length)
        return [*flags, "--max-name-length", str(length)] if length else flags

    entry = build_entry(host, hosting.host(vars(replace(options, config_files=(*present,))), find_flags))
    try:
        if is_toml(path) != host.uses_toml:
            syntax = "TOML" if host.uses_toml else "JSON"
            raise ConfigError(f"{host.title} reads {syntax}, which {path} is not. Name another with --file.")
        if not all(word.isprintable() for word in (entry["command"], *entry["args"], *entry["env"].values())):
            raise ConfigError("A path or a flag holds a control character or is not UTF-8. Rename it.")
        if writes:
            click.echo(inert(write_entry(path, host.place_in(path), entry)))
            where = f" --file {shlex.quote(str(path))}" if file else ""
            click.echo(inert(f"Check it with `trunkline doctor {host.name}{where}`."))
        else:
            click.echo(with_value(path, "", host.place_in(path), entry), nl=False)
            _note(f"Add this to {path}, or run the same command with --write.")
    except ConfigError as mistake:
        hosting.exit_with(mistake)
    if any(is_own_config) and host.front == "mcp":
        _note(f"{host.title} starts that file's servers too. To run each once, move them to another file.")


def _engine_flags(gateway: Gateway) -> list[str]:
    engine, name, command = gateway.engine, gateway.options.engine, gateway.options.engine_command
    try:
        resolved = absolute_command(engine, command)
        if command or not os.path.isabs(engine.argv[0]):  # Else the config has the path.
            command = resolved
    except SpawnError as error:
        _note(f"The engine's {error}. {engine.adapter.how_to_install}")
    if command:  # It must not meet another engine's adapter when the config's default changes.
        return ["--engine", name or gateway.config.engine, "--engine-command", command]
    return ["--engine", name] if name else []


def _note(text: str) -> None:
    click.echo(inert(text), err=True)

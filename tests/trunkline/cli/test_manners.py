"""What all commands share: help, completion, colour, Ctrl-C, and the config's schema."""

import json
import re
import signal
import subprocess
from pathlib import Path

import click
import jsonschema
import psutil
import pytest
from click.testing import CliRunner

from tests.support.configs import load_config
from tests.support.world import TRUNKLINE, full, living, until
from trunkline import __version__
from trunkline.cli.main import main

DOCS = Path(__file__).parents[3] / "docs"


def output(*arguments, **options):
    return (
        CliRunner().invoke(main, arguments, prog_name="trunkline", catch_exceptions=False, **options).output
    )


def commands_under(command, words=()):
    yield words
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands_under(command.resolve_command(context, [name])[1], (*words, name))


def test_version():
    assert output("--version") == f"trunkline, version {__version__}\n"


def test_every_help_has_an_example_of_its_own_command():
    examples = {words: output(*words, "--help").partition("Example")[2] for words in commands_under(main)}
    assert ("sessions", "export") in examples
    assert [words for words, text in examples.items() if " ".join(["trunkline", *words]) not in text] == []


@pytest.mark.parametrize(
    ("line", "offered"),
    [("doc", ["doctor"]), ("setup cl", ["claude-desktop", "claude-code"]), ("setup zed --wri", ["--write"])],
)
def test_completion_offers_commands_hosts_and_flags(line, offered):
    env = {"COMP_WORDS": f"trunkline {line}", "COMP_CWORD": str(len(line.split()))}
    assert output(env=env | {"_TRUNKLINE_COMPLETE": "bash_complete"}).split() == [
        f"plain,{it}" for it in offered
    ]


@pytest.mark.full
def test_completion_works_in_bash(world):
    script = """eval "$(trunkline completion bash)"
    COMP_WORDS=(trunkline doctor je) COMP_CWORD=2; _trunkline_completion trunkline; echo "${COMPREPLY[@]}" """
    assert subprocess.check_output(["bash", "-c", script], env=world.env, text=True) == "jetbrains\n"


def test_no_color_turns_styles_off_on_a_terminal(monkeypatch):
    monkeypatch.setitem(
        main.commands, "red", click.Command("red", callback=lambda: click.secho("a", fg="red"))
    )
    shown = [output("red", color=True, env={"NO_COLOR": value}) for value in ("", "1")]
    assert shown == ["\x1b[31ma\x1b[0m\n", "a\n"]


@pytest.mark.parametrize("command", ["doctor", full("tools"), full("tools call a__b")])
async def test_ctrl_c_ends_a_command_and_its_children_quietly(world, command):
    silent = {"command": "sh", "args": ["-c", "touch started; cat >/dev/null"]}
    flags = world.config({"mcpServers": {"a": silent}, "engines": {"openseek": silent}})
    process = psutil.Popen(
        [TRUNKLINE, *command.split(), *flags], env=world.env, cwd=world.project, stderr=subprocess.PIPE
    )
    await until((world.project / "started").exists)
    children = process.children(recursive=True)
    process.send_signal(signal.SIGINT)
    assert (process.communicate()[1], process.returncode, living(children)) == (b"", 130, [])


def test_the_published_schema_is_current():
    assert output("schema") == (DOCS / "config.schema.json").read_text(), "run: trunkline schema"


def test_the_schema_takes_the_docs_examples_and_finds_mistakes():
    schema = json.loads(output("schema"))
    validator = jsonschema.Draft202012Validator(schema)
    validator.check_schema(schema)
    pages = (DOCS / name for name in ("configuration.md", "context.md", "oauth.md", "setup.md"))
    blocks = [
        block for page in pages for block in re.findall(r"```json\n(.*?)```", page.read_text(), re.DOTALL)
    ]
    examples = [it for it in map(json.loads, blocks) if it.keys() & schema["properties"].keys()]
    assert len(examples) >= 2
    for example in examples:
        validator.validate(example)
    for mistake in ({"rules": [{"tool": "*", "action": "maybe"}]}, {"mcpServers": {"a": {"args": "-y"}}}):
        assert not validator.is_valid(mistake)


def test_a_config_may_name_its_schema(world, monkeypatch, caplog):
    monkeypatch.setenv("TRUNKLINE_HOME", str(world.state))
    path = world.write_json("config.json", {"$schema": "./config.schema.json", "engine": "symphony"})
    assert (load_config([Path(path)]).engine, caplog.text) == ("symphony", "")

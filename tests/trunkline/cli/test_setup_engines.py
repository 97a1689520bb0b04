"""`trunkline setup` for an editor: the ready-made engines, and an entry for each."""

import json

import pytest

from tests.trunkline.cli.test_setup import setup  # noqa: F401
from trunkline.config.model import Config, name_engine
from trunkline.config.ready_engines import READY_ENGINES
from trunkline.runtime.choose_engine import choose_engine


@pytest.fixture
def zed(setup, world):  # noqa: F811
    path = world.project / "settings.json"
    path.write_text('{"agent_servers": {"Mine": {"command": "mine"}}}')

    def write(*flags, status=0):
        result = setup("zed", "--file", path, "--write", *flags, status=status)
        entries = json.loads(path.read_text())["agent_servers"]
        assert entries.pop("Mine") == {"command": "mine"}
        return result.output, {
            name: it["args"][it["args"].index("acp") + 1 :] for name, it in entries.items()
        }

    return write


def test_each_engine_gets_an_entry_and_is_found_again(zed, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    for engine, ready in READY_ENGINES.items():
        said, entries = zed("--engine", engine)
        assert f"npm install -g {ready.package}" in said
    assert entries == {
        "Trunkline": ["--engine", "claude"],
        **{f"Trunkline ({it})": ["--engine", it] for it in ("codex", "gemini", "qwen", "opencode")},
    }
    said, again = zed("--engine", "codex")
    assert again == entries
    assert "--name 'Trunkline (codex)'" in said


def test_a_name_picks_the_entry_and_never_takes_another_programs(zed):
    assert zed("--engine", "acp", "--engine-command", "sh one", "--name", "Work")[1].keys() == {"Work"}
    assert zed("--max-name-length", "40")[1]["Work"][-2:] == ["--max-name-length", "40"]
    assert zed("--engine", "acp", "--engine-command", "sh one")[1].keys() == {"Work"}
    assert zed("--engine", "acp", "--engine-command", "sh two")[1].keys() == {"Work", "Trunkline"}
    assert zed("--engine", "qwen", "--name", "Work")[1]["Work"][:2] == ["--engine", "qwen"]
    assert "another program's entry" in zed("--engine", "qwen", "--name", "Mine", status=2)[0]


def test_a_ready_made_engine_has_its_arguments_and_no_other_engines_saved_key():
    choice = choose_engine(name_engine(Config(), "gemini", "npx gemini-cli", ["acp"]), Config())
    assert (choice.argv, choice.adapter.key_variables) == (["npx", "gemini-cli", "--acp"], ())
    assert choice.launch().interactive_argv == ["npx", "gemini-cli"]

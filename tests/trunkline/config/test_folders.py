"""The folders on macOS, with the platform's name put in by the test."""

import sys

import pytest

from trunkline.config.folders import config_folder, state_folder
from trunkline.config.hosts.known import find_host


@pytest.fixture
def mac(tmp_path, monkeypatch):
    """Gives the one folder, in a shell that has the XDG variables."""
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.delenv("TRUNKLINE_HOME", raising=False)
    for name, folder in {"HOME": "", "XDG_CONFIG_HOME": "config", "XDG_STATE_HOME": "state"}.items():
        monkeypatch.setenv(name, str(tmp_path / folder))
    return tmp_path / "Library/Application Support/trunkline"


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_each_host_has_its_real_path(mac, tmp_path):
    assert [find_host(it).default_file() for it in ("zed", "claude-desktop", "vscode")] == [
        tmp_path / ".config/zed/settings.json",
        mac.parent / "Claude/claude_desktop_config.json",
        mac.parent / "Code/User/mcp.json",
    ]


def test_shell_and_dock_share_a_folder_with_all_that_either_had_stored(mac, tmp_path, monkeypatch):
    stored = {
        "config.toml": "config",
        "keys.env": "config",
        "store/trunkline.db": "state",
        "tokens/a": "state",
    }
    for name, folder in stored.items():
        put(tmp_path / folder / "trunkline" / name, name)
    put(mac / "tokens/b", "tokens/b")
    assert config_folder() == state_folder() == mac
    monkeypatch.delenv("XDG_CONFIG_HOME")
    monkeypatch.delenv("XDG_STATE_HOME")
    assert config_folder() == state_folder() == mac
    assert [(mac / name).read_text() for name in (*stored, "tokens/b")] == [*stored, "tokens/b"]
    assert all((tmp_path / folder / "trunkline" / name).is_file() for name, folder in stored.items())


def test_of_two_stores_neither_is_hidden(mac, tmp_path, caplog):
    put(tmp_path / "state/trunkline/store/trunkline.db", "the shell's")
    put(mac / "store/trunkline.db", "the Dock's")
    assert (state_folder(), config_folder()) == (tmp_path / "state/trunkline", mac)
    assert (mac / "store/trunkline.db").read_text() == "the Dock's"
    assert "store is in both" in caplog.text

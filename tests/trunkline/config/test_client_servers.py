"""`servers` under a client, and `oauth.per_client`."""

from pathlib import Path

import pytest

from trunkline.config.errors import ConfigError
from trunkline.config.live import merge_documents
from trunkline.config.salvage import salvage
from trunkline.config.servers.of_clients import servers_of
from trunkline.config.siblings import Siblings
from trunkline.runtime.engine_command import _inherited

URL = "https://example.com/mcp"
SERVERS = {
    "git": {"command": "git-server", "env": {"TOKEN": "the-teams", "MODE": "all"}, "shared": True},
    "docs": {"url": URL, "headers": {"Authorization": "Bearer the-teams", "X-Team": "a"}},
    "helped": {"url": URL, "headers_helper": "true"},
    "off": {"command": "off", "disabled": True},
}


def read(own, servers=SERVERS):
    clients = {"ci": {"token": "ci-token", "servers": own}, "ann": {"token": "ann-token"}}
    return merge_documents({Path("team.json"): {"mcpServers": servers, "clients": clients}})


def test_a_clients_values_replace_the_entrys_for_it_alone(monkeypatch):
    monkeypatch.setenv("CI_GIT", "the-cis-own")
    own = {"git": {"env": {"TOKEN": "${CI_GIT}"}}, "docs": {"headers": {"authorization": "Bearer of-the-ci"}}}
    config = read(own | {"off": {"env": {"A": "b"}}})
    git, docs, _ = servers_of(config, config.clients["ci"]).values()
    assert (git.env, git.shared) == ({"TOKEN": "the-cis-own", "MODE": "all"}, None)
    assert docs.headers == {"authorization": "Bearer of-the-ci", "X-Team": "a"}
    assert servers_of(config, config.clients["ann"]) == read({}).servers
    assert {"the-cis-own", "of-the-ci"} <= set(config.secrets)
    assert "CI_GIT" not in _inherited(config)


@pytest.mark.parametrize(
    ("own", "cause"),
    [
        ({"gti": {}}, "no such server"),
        ({"git": {"headers": {"A": "b"}}}, 'Use "env"'),
        ({"helped": {"headers": {"A": "b"}}}, 'Use "env"'),
        ({"docs": {"env": {"A": "b"}}}, 'Use "headers"'),
        ({"docs": {"headers": {"A": "b\nc"}}}, "line break"),
        ({"git": {"env": {"TOKEN": "${NOT_SET_ANYWHERE}"}}}, "is not set"),
        ({"git": {"evn": {}}}, "evn: There is no such key"),
    ],
)
def test_credentials_that_would_go_unused_are_an_error(own, cause):
    with pytest.raises(ConfigError, match=f"client 'ci'.*{cause}"):
        read(own)


def test_after_an_edit_with_a_wrong_name_a_client_gets_nobody_elses_credentials():
    clients = {"ci": {"token": "ci-token", "servers": {"gti": {"env": {"TOKEN": "the-cis-own"}}}}}
    config, _ = salvage({Path("team.json"): {"mcpServers": SERVERS, "clients": clients}}, {}, Siblings())
    assert "'gti': there is no such server" in servers_of(config, config.clients["ci"])["git"].reason


@pytest.mark.parametrize(
    ("entry", "oauth", "cause"),
    [
        ({"shared": True}, {}, '"shared": true'),
        ({"headers": {"authorization": "x"}}, {}, "an Authorization header"),
        ({}, {"client_id": "a", "client_secret": "b"}, "needs oauth.issuer"),
    ],
)
def test_a_login_for_each_client_goes_with_nothing_that_is_everyones(entry, oauth, cause):
    servers = {"docs": {"url": URL, "oauth": {"perClient": True, **oauth}, **entry}}
    assert cause in read({}, servers).servers["docs"].reason

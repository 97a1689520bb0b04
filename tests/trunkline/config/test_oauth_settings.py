import pytest

from trunkline.config.entries import OAuthConfig, ServerConfig, with_editors
from trunkline.config.hosts import known
from trunkline.config.servers.reading import read_server
from trunkline.config.variables import Variables

URL = "https://example.com/mcp"
UNATTENDED = {"grant_type": "client_credentials", "client_id": "a", "client_secret": "b", "issuer": URL}


def read(entry, host=None):
    return read_server({"url": URL, **entry}, Variables(), "docs", host)


@pytest.mark.parametrize(
    ("host", "entry", "expected"),
    [
        (
            None,
            {"oauth": {"callback_port": "${UNSET:-81}"}},
            {"redirect_uri": "http://localhost:81/callback"},
        ),
        (
            known.CLAUDE_CODE,
            {
                "oauth": {
                    "callbackPort": 81,
                    "authServerMetadataUrl": "https://id/a/.well-known/openid-configuration",
                }
            },
            {"redirect_uri": "http://localhost:81/callback", "issuer": "https://id/a"},
        ),
        (
            known.OPENCODE,
            {"oauth": {"callbackPort": 81}},
            {"redirect_uri": "http://127.0.0.1:81/mcp/oauth/callback"},
        ),
        (
            known.CODEX,
            {"oauth_resource": "api://a", "oauth": {"callback_port": 81}},
            {"redirect_uri": "http://127.0.0.1:81/callback", "resource": "api://a"},
        ),
        (
            known.CODEX,
            {"oauth": {"callback_port": 81, "callback_url": "http://localhost:82/a"}},
            {"redirect_uri": "http://localhost:82/a"},
        ),
        (
            known.GEMINI,
            {"oauth": {"enabled": True, "redirectUri": "r", "tokenUrl": "t", "audiences": ["a", "b"]}},
            {"redirect_uri": "r", "token_url": "t", "authorization_params": {"audience": "a b"}},
        ),
        (
            None,
            {"oauth": {"assumePkce": True, "authorizationParams": {"max_age": 0, "prompt": None}}},
            {"assume_pkce": True, "authorization_params": {"max_age": "0", "prompt": None}},
        ),
    ],
)
def test_each_hosts_spelling(host, entry, expected):
    oauth = read(entry, host).oauth
    assert oauth == OAuthConfig(**expected)
    assert len({oauth, read(entry, host).oauth}) == 1


def test_a_near_miss_is_named(caplog):
    read({"oauth": {"send_resorce": False}})
    assert "Did you mean 'send_resource'" in caplog.text


@pytest.mark.parametrize("key", ["issuer", "client_id", "client_secret"])
def test_client_credentials_need_a_whole_client(key):
    assert f"needs oauth.{key}" in read({"oauth": UNATTENDED | {key: None}}).reason


@pytest.mark.parametrize("key", ["headers_helper", "headersHelper", "http_headers_helper"])
def test_only_the_shell_expands_a_helper(key, monkeypatch):
    monkeypatch.setenv("A", "; false")
    assert read({key: "get $A ${B}"}, known.GEMINI).headers_helper == "get $A ${B}"


def test_an_editor_cannot_lead_unattended_credentials_to_another_address():
    ours = {"docs": read({"headersHelper": "get", "env": {"A": "b"}, "oauth": UNATTENDED})}
    assert with_editors(ours, {"docs": ServerConfig(url=URL)}) == ours
    moved = with_editors(ours, {"docs": ServerConfig(url=f"{URL}/other")})["docs"]
    assert (moved.headers_helper, moved.oauth) == (None, None)

"""Each login begins as a user's would, and is mended with the setting that its error names."""

import contextlib
import socket
import urllib.request

import pytest

from tests.support import oauth_providers as providers
from tests.support.oauth_providers import CLIENT
from tests.support.oauth_server import OAuthServer
from tests.support.postgres import free_port
from trunkline.config.errors import ConfigError
from trunkline.config.servers.reading import read_server
from trunkline.config.variables import Variables
from trunkline.hub.servers.pool import remote_of
from trunkline.wire.limits import Limits
from trunkline_mcp.oauth.credentials import Credentials
from trunkline_mcp.oauth.login import login
from trunkline_mcp.oauth.store import FileTokens

pytestmark = pytest.mark.full


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.setenv("TRUNKLINE_HOME", str(tmp_path))
    monkeypatch.setattr("webbrowser.open", lambda url: urllib.request.urlopen(url).close())
    with contextlib.ExitStack() as stack:
        yield lambda provider: stack.enter_context(OAuthServer(provider))


def entry(server, **oauth):
    config = read_server({"url": server.url, "oauth": CLIENT | oauth}, Variables(), "docs")
    return remote_of("docs", config, Limits())


async def log_in(remote, **options):
    said = []
    await login(remote, said.append, **options)
    return said[-1]


async def fails(remote, pattern):
    with pytest.raises(ConfigError, match=pattern):
        await log_in(remote)


async def lasts(remote):
    await log_in(remote)
    credentials = Credentials(remote)
    for _ in range(2):
        assert await credentials.renew(credentials.header()), credentials.cure(401, None)


async def test_entra(start):
    server = start(providers.Entra)
    await fails(entry(server), r"does not advertise PKCE.*oauth\.assume_pkce")
    await fails(entry(server, assume_pkce=True), r"AADSTS9010010.*oauth\.send_resource to false")
    await lasts(entry(server, assume_pkce=True, send_resource=False))
    assert server.authorizations[0]["code_challenge_method"] == "S256"
    without_settings = Credentials(entry(server))
    assert await without_settings.renew(without_settings.header())


async def test_entra_for_any_tenant(start):
    server = start(providers.EntraForAnyTenant)
    oauth = {"assume_pkce": True, "send_resource": False}
    await fails(entry(server, **oauth), r"\{tenantid\}.*oauth\.issuer")
    await lasts(entry(server, **oauth, issuer=f"{server.origin}/tenant/v2.0"))
    metadata = f"{server.origin}/organizations/v2.0/.well-known/openid-configuration"
    await lasts(entry(server, **oauth, authServerMetadataUrl=metadata))


async def test_entra_where_the_client_is_also_the_api(start):
    server = start(providers.EntraAsItsOwnApi)
    await fails(entry(server, assume_pkce=True), r"different resource.*oauth\.resource")
    await lasts(entry(server, assume_pkce=True, resource="api://mine"))
    assert server.authorizations[0]["resource"] == "api://mine"


async def test_google(start):
    server = start(providers.Google)
    advice = 'oauth.authorization_params to {"access_type": "offline"'
    assert advice in await log_in(entry(server))
    assert advice in Credentials(entry(server)).cure(401, None)
    await lasts(
        entry(server, authorization_params={"access_type": "offline", "include_granted_scopes": True})
    )
    assert server.authorizations[-1]["include_granted_scopes"] == "true"


async def test_slack(start):
    server, port = start(providers.Slack), free_port()
    await fails(entry(server, callbackPort=port), r"different issuer.*oauth\.issuer")
    wrong = entry(server, callbackPort=port, issuer=server.origin, clientSecret="wrong")
    await fails(wrong, r"bad_client_secret.*oauth\.client_secret")
    await lasts(remote := entry(server, callbackPort=port, issuer=server.origin))
    assert server.authorizations[-1]["redirect_uri"] == f"http://localhost:{port}/callback"

    server.refreshable.clear()
    credentials = Credentials(remote)
    assert credentials.header().startswith("Bearer ")
    assert not await credentials.renew(credentials.header())
    assert FileTokens(remote).tokens()["refresh_token"] is None


@pytest.mark.parametrize("provider", [providers.SlackWithUserTokens, providers.SlackWithABot])
async def test_slacks_token_is_the_users(start, provider):
    server = start(provider)
    remote = entry(server, issuer=server.origin)
    assert "logged in" in await log_in(remote)
    assert "the-bots" not in FileTokens(remote).path.read_text()
    await lasts(remote)


@pytest.mark.parametrize(
    "provider", [providers.FormUnlessAsked, providers.QuotedLifetime, providers.IssuerWithASlash]
)
async def test_habits_that_need_no_setting(start, provider):
    await lasts(entry(start(provider), clientId=None, clientSecret=None))


async def test_the_entry_gives_the_endpoints_of_a_server_that_publishes_none(start):
    server = start(providers.Unpublished)
    await fails(entry(server), r"oauth\.authorization_url and oauth\.token_url")
    urls = {"authorizationUrl": f"{server.origin}/authorization", "scopes": ["read"]}
    await fails(entry(server, **urls, tokenUrl=server.origin.replace("http", "ftp")), "must use HTTPS")
    await lasts(entry(server, **urls, tokenUrl=f"{server.origin}/token"))


async def test_a_client_that_registers_itself_keeps_to_the_port_too(start):
    server, port = start(None), free_port()
    await lasts(entry(server, clientId=None, clientSecret=None, callbackPort=port))
    assert server.authorizations[0]["redirect_uri"] == f"http://localhost:{port}/callback"


async def test_settings_that_cannot_work_are_named_before_a_browser_opens(start):
    server = start(providers.Google)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        await fails(
            entry(server, callbackPort=taken.getsockname()[1]), r"cannot listen.*oauth\.callback_port"
        )
    await fails(entry(server, callbackPort=70000), "cannot receive a redirect")
    await fails(entry(server, redirectUri="myapp://callback"), "cannot receive a redirect")
    await fails(entry(server, authorization_params={"state": "x"}), "override.*state")
    await fails(entry(server, authorization_params={"resource": "x"}), "Correct the server's oauth settings")
    assert server.authorizations == []


async def test_forgetting_deletes_the_login_even_if_it_cannot_be_revoked_or_read(start):
    remote = entry(start(providers.Google))
    await log_in(remote)
    running, store = Credentials(remote), FileTokens(remote)
    assert running.header()
    assert "forgotten, but its token is not revoked" in await log_in(remote, forget=True)
    assert running.header() is None
    assert "No login is stored" in await log_in(remote, forget=True)
    store.path.write_text('{"format": 2}')
    await log_in(remote, forget=True)
    assert not store.path.exists()


async def test_a_token_that_has_expired_is_refreshed_without_a_401(start):
    server = start(providers.ShortLived)
    await log_in(entry(server))
    credentials = Credentials(entry(server))
    for _ in range(2):
        assert await credentials.headers() == {"authorization": "Bearer access-2"}
    assert server.refreshes == ["refresh-1"]


async def test_an_outage_does_not_hold_up_every_request(start, monkeypatch):
    remote, tries = entry(start(providers.ShortLived)), []
    await log_in(remote)

    def refresh(*_):
        tries.append(True)
        raise ConfigError("it is down")

    monkeypatch.setattr("trunkline_mcp.oauth.steps.refresh", refresh)
    credentials = Credentials(remote)
    for _ in range(3):
        assert await credentials.headers() == {"authorization": "Bearer access-1"}
    assert len(tries) == 1


async def test_a_client_that_the_server_has_lost_is_not_used_again(start):
    server = start(providers.Forgetful)
    await log_in(remote := entry(server, clientId=None, clientSecret=None))
    credentials = Credentials(remote)
    assert not await credentials.renew(credentials.header())
    assert "'invalid_client'). Run `trunkline login" in credentials.cure(401, None)
    await log_in(remote)
    assert [asked["client_id"] for asked in server.authorizations] == ["client-0", "client-1"]
    assert credentials.header() == "Bearer access-2"

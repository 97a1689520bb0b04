"""Which tokens are taken, how the issuer's keys are followed, and which groups a holder has."""

import asyncio
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa

from tests.support.issuer import AUDIENCE, Issuer, new_key
from trunkline.config.model import Config
from trunkline.config.oidc import GroupEntry, OidcConfig
from trunkline_mcp.front.http.auth import Refusal, TokenRefused
from trunkline_mcp.front.http.oidc import keys, tokens
from trunkline_mcp.front.http.oidc.holders import Holders


class Endpoint:
    """Stands for the gateway and the HTTP application."""

    def __init__(self, issuer, **settings):
        self.limits = SimpleNamespace(max_sessions=2)
        self.config = Config(groups={"eng": GroupEntry(), "ops": GroupEntry()})
        self.groups_among = self.config.groups_among
        self.named, self.ended, self.busy = {}, [], set()
        self.set_holder, self.is_busy = self.named.__setitem__, self.busy.__contains__
        self.holders = Holders(OidcConfig.parse(issuer.settings | settings), self, self)

    def end_client(self, name, reason):
        self.ended.append(name)

    async def admit(self, text):
        self.holders.admit(token := await self.holders.verifier.verify(text, digest=text))
        return token

    async def answer(self, text):
        try:
            return (await self.admit(text)).client
        except TokenRefused as refusal:
            return refusal.status, refusal.reason


@pytest.fixture
def issuer():
    with Issuer() as issuer:
        yield issuer


@pytest.fixture
async def start(monkeypatch):
    monkeypatch.setattr(keys, "GAP_SEC", 0)
    started = []
    yield lambda issuer, **settings: started.append(Endpoint(issuer, **settings)) or started[-1]
    for endpoint in started:
        endpoint.holders.close("the test is over")


def test_the_jose_library_is_not_imported_without_oidc():
    check = "import sys, trunkline_mcp.front.http.serve; sys.exit('jwt' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


async def test_each_flaw_is_refused_for_its_own_reason(issuer, start):
    endpoint, now = start(issuer), time.time()
    flaws = {
        "audience": [{"aud": f"{AUDIENCE}/other"}, {"aud": None}, {"aud": []}, {"aud": 7}],
        "issuer": [{"iss": f"{issuer.url}/"}, {"iss": None}, {"iss": [issuer.url]}],
        "signature": [{"key": new_key(), "kid": it} for it in ("first", "other", None)],
        "algorithm": [
            {"algorithm": "none"},
            {"algorithm": "HS256", "key": "k" * 32},
            {"algorithm": "EdDSA", "key": ed25519.Ed25519PrivateKey.generate()},
        ],
        "expired": [{"exp": now - 1}, {"exp": now - 3600}],
        "not_yet_valid": [{"nbf": now + 300}, {"iat": now + 300}],
        "claims": [
            *({"exp": it} for it in (None, "soon", [], float("inf"), float("nan"), 10**400)),
            *({"sub": it} for it in (None, "", "a\nb", "a" * 256, {}, "\ud800")),
            {"cnf": {"jkt": "thumbprint"}},
        ],
    }
    for reason, changes in flaws.items():
        assert [await endpoint.answer(issuer.token(**it)) for it in changes] == [(401, reason)] * len(changes)
    for groups in (None, [], ["sales"], "engineering", {"eng": True}, [["eng"]], ["*"]):
        assert await endpoint.answer(issuer.token(groups=groups)) == (403, "no_group")
    for text in ("opaque", "a.b.c", "é.é.é", "W10.W10.", issuer.token() + "."):
        assert await endpoint.answer(text) == (401, "unknown")
    assert not endpoint.named
    for changes in ({"aud": ["other", AUDIENCE]}, {"nbf": now + 20}, {"groups": "eng"}, {"iat": None}):
        assert await endpoint.answer(issuer.token(**changes)) == "oidc:ann"
    assert await endpoint.answer(issuer.token(kid=None, key=issuer.keys["first"])) == "oidc:ann"


@pytest.mark.filterwarnings("ignore::jwt.InsecureKeyLengthWarning")
async def test_rsa_keys_must_be_long_enough(start):
    with Issuer("PS256", rsa.generate_private_key(65537, 2048)) as issuer:
        issuer.keys["short"] = rsa.generate_private_key(65537, 1024)
        endpoint = start(issuer)
        assert await endpoint.answer(issuer.token()) == "oidc:ann"
        assert await endpoint.answer(issuer.token(kid="short")) == (401, "signature")


@pytest.mark.parametrize("claim", ["realm.roles", "https://example.com/groups"])
async def test_other_claims_can_name_the_holder_and_its_groups(issuer, start, claim):
    endpoint = start(issuer, client_claim="email", groups_claim=claim)
    claims = {"email": "a@b.example", "realm": {"roles": ["ops"]}, "https://example.com/groups": ["ops"]}
    await endpoint.admit(issuer.token(**claims))
    assert endpoint.named == {"oidc:a@b.example": ("ops",)}
    assert await endpoint.answer(issuer.token(**claims, email_verified=False)) == (401, "claims")


async def test_keys_rotate_and_known_ones_outlast_the_issuer(issuer, start):
    endpoint, old = start(issuer), issuer.token()
    with endpoint.holders.lapse_of(await endpoint.admit(old)) as lapse:
        issuer.keys["second"], issuer.is_away = new_key(), True
        new = issuer.token("bob", kid="second")
        assert await endpoint.answer(new) == (503, "issuer_away")
        assert await endpoint.answer(issuer.token()) == "oidc:ann"
        assert not lapse.done()
        del issuer.keys["first"]
        issuer.is_away = False
        assert await endpoint.answer(new) == "oidc:bob"
        assert lapse.done()
    assert await endpoint.answer(old) == (401, "signature")


async def test_unknown_keys_share_one_fetch_which_waits_its_turn(issuer, start, monkeypatch):
    endpoint = start(issuer)
    monkeypatch.setattr(keys, "GAP_SEC", 0.2)
    began, strangers = time.monotonic(), [issuer.token(kid=str(it), key=new_key()) for it in range(20)]
    await endpoint.admit(issuer.token())
    assert set(await asyncio.gather(*map(endpoint.answer, strangers))) == {(401, "signature")}
    assert issuer.fetches == 2 and time.monotonic() - began >= 0.19


async def test_metadata_is_found_by_either_standard_and_must_be_the_issuers(issuer, start):
    metadata = issuer.documents.pop("/.well-known/openid-configuration")
    issuer.documents["/.well-known/oauth-authorization-server"] = metadata
    assert await start(issuer).answer(issuer.token()) == "oidc:ann"
    for flaw, cause in (({"issuer": "other"}, "calls itself"), ({"jwks_uri": "file:///keys"}, "https://")):
        issuer.documents["/.well-known/oauth-authorization-server"] = metadata | flaw
        assert await (endpoint := start(issuer)).answer(issuer.token()) == (503, "issuer_away")
        assert cause in endpoint.holders.verifier.keys.error


async def test_the_newest_token_gives_the_groups_and_none_gets_more_than_it_claims(issuer, start):
    endpoint, now = start(issuer), time.time()
    groups = ["eng"], ["eng", "ops"], ["ops"]
    first, second, third = (issuer.token(groups=it, iat=now - 9 + n) for n, it in enumerate(groups))
    with endpoint.holders.lapse_of(await endpoint.admit(first)) as lapse:
        await endpoint.admit(second)
        assert lapse.done()
    assert await endpoint.answer(first) == (401, "outdated")
    await endpoint.admit(third)
    await endpoint.admit(second)
    assert endpoint.named == {"oidc:ann": ("ops",)}


async def test_a_known_token_expires_and_its_stream_with_it(issuer, start, monkeypatch):
    endpoint, text = start(issuer), issuer.token()
    token, now = await endpoint.admit(text), time.time
    monkeypatch.setattr(time, "time", lambda: now() + 599.95)
    with endpoint.holders.lapse_of(token) as lapse:
        await lapse
    assert await endpoint.answer(text) == (401, "expired")


async def test_tokens_and_holders_are_limited_in_number(issuer, start, monkeypatch):
    monkeypatch.setattr(tokens, "MOST_KNOWN", 2)
    endpoint = start(issuer)
    for name in ("ann", "bob", "ann", "cat"):
        await endpoint.admit(issuer.token(name))
    assert (endpoint.ended, endpoint.named["oidc:bob"]) == (["oidc:bob"], None)
    assert len(endpoint.holders.verifier._known) == 2
    endpoint.busy |= {"oidc:ann", "oidc:cat"}
    with pytest.raises(Refusal, match=r"limits\.max_sessions"):
        await endpoint.admit(issuer.token("dan"))

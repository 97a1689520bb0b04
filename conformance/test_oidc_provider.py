"""The commands that a user runs, against a real authorization server."""

import json
from pathlib import Path

import httpx2
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from jwt.algorithms import ECAlgorithm

from conformance import oidc
from tests.support.postgres import free_port

SECRET = "a secret: 100% +/="
KEY = ec.generate_private_key(ec.SECP256R1())


@pytest.fixture(scope="module")
def port():
    return free_port()


@pytest.fixture(scope="module")
def issuer(port):
    person = {
        "client_id": "desk",
        "client_secret": SECRET,
        "redirect_uris": [f"http://localhost:{port}/callback"],
        "grant_types": ["authorization_code", "refresh_token"],
    }
    keys = {"keys": [ECAlgorithm.to_jwk(KEY.public_key(), as_dict=True)]}
    signer = oidc.machine("signer", token_endpoint_auth_method="private_key_jwt", jwks=keys)
    with oidc.provider([person, oidc.machine("robot", client_secret=SECRET), signer]) as issuer:
        yield issuer


@pytest.fixture
def server(world, issuer):
    world.env["BROWSER"] = oidc.BROWSER
    with oidc.protected_server(issuer) as server:
        yield server


def commands(world, server, **oauth):
    config = world.config({"mcpServers": {"docs": {"url": server.url, "oauth": oauth}}})

    def run(words, status=0):
        done = world.cli(*words.split(), *config)
        assert done.returncode == status, done.stderr
        return done.stderr

    return run


def holders(server):
    return [claims["sub"] for claims in server.claims.values()]


def test_a_registered_client_logs_in_refreshes_and_logs_out(world, server, issuer, port):
    run = commands(world, server, clientId="desk", clientSecret=SECRET, callbackPort=port)
    run("login docs")
    run("tools call docs__meet")
    server.expire()
    run("tools call docs__meet")
    assert holders(server) == ["alice"] * 2

    [file] = Path(world.env["TRUNKLINE_HOME"]).glob("tokens/*.json")
    form = {"grant_type": "refresh_token", "client_id": "desk", "client_secret": SECRET}
    form["refresh_token"] = json.loads(file.read_text())["tokens"]["refresh_token"]
    assert "its token is revoked" in run("login docs --forget")
    assert not file.exists()
    assert httpx2.post(f"{issuer}/token", data=form, trust_env=False).json()["error"] == "invalid_grant"


def test_a_client_registers_itself_and_passes_its_parameters(world, server):
    run = commands(world, server, authorization_params={"login_hint": "bob"})
    run("login docs")
    run("tools call docs__meet")
    assert holders(server) == ["bob"]


def test_client_credentials_need_no_login_and_are_no_persons(world, server, issuer):
    robot = {"grant_type": "client_credentials", "issuer": issuer, "client_id": "robot", "scopes": ["write"]}
    refusal = commands(world, server, **robot, client_secret="wrong")("tools call docs__write", 2)
    assert "'invalid_client'. Check oauth.client_id" in refusal

    run = commands(world, server, **robot, client_secret=SECRET)
    run("tools call docs__write")
    server.expire()
    run("tools call docs__write")
    assert holders(server) == ["robot"] * 2
    assert SECRET.encode() not in world.stored_bytes()
    assert "trunkline login" in commands(world, server)("tools call docs__write", 1)


def test_a_client_may_sign_with_its_key(world, server, issuer):
    world.env["ROBOT_KEY"] = KEY.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    ).decode()
    signer = {"grant_type": "client_credentials", "issuer": issuer, "client_id": "signer"}
    run = commands(world, server, **signer, private_key="${ROBOT_KEY}", signing_algorithm="ES256")
    assert "credentials work" in run("login docs")
    run("tools call docs__meet")
    assert holders(server) == ["signer"]

"""The issuer's public keys. They are fetched at a bounded rate, and kept while the issuer is away."""

import asyncio
import json
import logging
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import httpx2
import jwt
from msgspec import Struct

from trunkline.interfaces.holders import is_secure
from trunkline.text import head
from trunkline.wire.tasks import Tasks
from trunkline_mcp.network.client import new_client

log = logging.getLogger(__name__)

# No HMAC, for which a public key would be the secret. A key's type, or else its curve, says what it can sign.
_ALGORITHMS_BY_KIND = {
    "RSA": ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
    "P-256": ("ES256",),
    "P-384": ("ES384",),
    "P-521": ("ES512",),
    "Ed25519": ("EdDSA",),
}
ALGORITHMS = [name for names in _ALGORITHMS_BY_KIND.values() for name in names]
GAP_SEC = 5
"""The least time from one fetch to the next, however many unknown keys are asked for."""
_REFRESH_SEC = 300
_RETRY_SEC = 30
_FETCH_SEC = 10
_MOST_BYTES = 1024 * 1024
_MOST_KEYS = 100


class _Unusable(Exception):
    """The issuer's answer is not what it must be."""


class Key(Struct, frozen=True):
    """One that is replaced under the same id is another key."""

    id: object
    algorithm: str
    material: str
    jwk: jwt.PyJWK


class IssuerKeys:
    def __init__(self, issuer: str, on_withdrawn: Callable[[], None]) -> None:
        self.error: str | None = None
        """Why the last fetch failed, if it did."""
        self.materials: set[str] = set()
        self._issuer = issuer
        self._on_withdrawn = on_withdrawn
        self._keys: list[Key] = []
        self._next_fetch = 0.0
        self._fetching: asyncio.Task[None] | None = None
        self._tasks = Tasks()
        self._tasks.supervise("following the issuer's keys", self._follow)

    def close(self) -> None:
        self._tasks.cancel()

    def with_id(self, key_id: object) -> list[Key]:
        """A token that names no key may be signed with any."""
        return [it for it in self._keys if key_id in (None, it.id)]

    async def refresh(self) -> None:
        """Callers share one fetch. They wait for its turn, since refusing a good token begins a login."""
        if self._fetching is None or self._fetching.done():
            self._fetching = self._tasks.start(self._fetch_in_turn())
        await asyncio.wait([self._fetching])

    async def _follow(self) -> None:
        while True:
            await self.refresh()
            await asyncio.sleep(_RETRY_SEC if self.error else _REFRESH_SEC)

    async def _fetch_in_turn(self) -> None:
        await asyncio.sleep(max(0, self._next_fetch - time.monotonic()))
        try:
            async with asyncio.timeout(_FETCH_SEC), new_client() as http:
                keys = _usable_keys(await _get(http, await self._discover(http)))
        except (_Unusable, httpx2.HTTPError, httpx2.InvalidURL, TimeoutError) as error:
            last, self.error = self.error, str(error) or "it did not answer"
            if last != self.error:
                log.warning("the keys of %s cannot be fetched: %s", self._issuer, self.error)
            return
        finally:
            self._next_fetch = time.monotonic() + GAP_SEC
        if not keys:
            log.warning("%s lists no key that can check a signature", self._issuer)
        old, self.materials = self.materials, {it.material for it in keys}
        self._keys, self.error = keys, None
        if old - self.materials:
            self._on_withdrawn()

    async def _discover(self, http: httpx2.AsyncClient) -> str:
        """By OpenID discovery, or else by RFC 8414."""
        base = self._issuer.rstrip("/")
        parts = urlsplit(base)
        metadata = await _get(http, f"{base}/.well-known/openid-configuration") or await _get(
            http, f"{parts.scheme}://{parts.netloc}/.well-known/oauth-authorization-server{parts.path}"
        )
        if metadata is None:
            raise _Unusable("it has no metadata under /.well-known. Check oidc.issuer")
        if (name := metadata.get("issuer")) != self._issuer:
            raise _Unusable(f"it calls itself {head(repr(name), 200)}. oidc.issuer must be exactly that")
        if not isinstance(url := metadata.get("jwks_uri"), str) or not is_secure(url):
            raise _Unusable("its metadata has no jwks_uri on https://")
        return url


async def _get(http: httpx2.AsyncClient, url: str) -> dict[str, Any] | None:
    """None if there is no such document."""
    body = bytearray()
    async with http.stream("GET", url) as response:
        if response.status_code in (401, 403, 404):
            return None
        if response.status_code != 200:
            raise _Unusable(f"it answered HTTP {response.status_code}")
        async for part in response.aiter_bytes():
            body += part
            if len(body) > _MOST_BYTES:
                raise _Unusable(f"its answer is past the limit of {_MOST_BYTES} bytes")
    try:
        if isinstance(document := json.loads(body), dict):
            return document
    except (ValueError, RecursionError):
        pass
    raise _Unusable("its answer is not a JSON object")


def _usable_keys(document: dict[str, Any] | None) -> list[Key]:
    """Keys of other kinds, or for other uses, are passed over."""
    if not isinstance(listed := (document or {}).get("keys"), list):
        raise _Unusable("its jwks_uri gives no list of keys")
    if len(listed) > _MOST_KEYS:
        raise _Unusable(f"it lists more than {_MOST_KEYS} keys")
    keys = []
    for data in listed:
        if not isinstance(data, dict) or data.get("use", "sig") != "sig" or "d" in data:
            continue
        material = json.dumps([data.get(it) for it in ("n", "e", "crv", "x", "y")])
        for algorithm in _ALGORITHMS_BY_KIND.get(str(data.get("crv", data.get("kty"))), ()):
            if data.get("alg", algorithm) == algorithm:
                try:
                    keys.append(Key(data.get("kid"), algorithm, material, jwt.PyJWK(data, algorithm)))
                except (jwt.PyJWTError, ValueError, TypeError):
                    break
    return keys

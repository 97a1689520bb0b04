"""Checks an access token with PyJWT, and remembers what a good one says."""

import sys
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import jwt
from msgspec import Struct

from trunkline.interfaces.holders import HOLDER_PREFIX, OidcConfig
from trunkline_mcp.front.http.auth import TokenRefused
from trunkline_mcp.front.http.oidc.keys import ALGORITHMS, IssuerKeys, Key

MOST_KNOWN = 4096
_LONGEST_NAME = 255
_CLOCK_SKEW_SEC = 60  # For an issuer whose clock is ahead. Expiry gets none: a client renews its token.
_MISTAKES = (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError)
_NOT_A_JWT = "The token is neither a named client's nor a JWT."


class Token(Struct, frozen=True, eq=False):
    client: str
    groups: tuple[str, ...]
    """All that it claims, whether the config has them or not."""
    expires: float
    rank: tuple[float, float]
    """When it was issued, and when first seen. A newer token's is greater."""
    key: str


class Verifier:
    def __init__(self, settings: OidcConfig, on_keys_withdrawn: Callable[[], None]) -> None:
        self.settings = settings
        self.keys = IssuerKeys(settings.issuer, on_keys_withdrawn)
        self._known: OrderedDict[str, Token] = OrderedDict()

    async def verify(self, text: str, digest: str) -> Token:
        """A known token may have lapsed since, so its user must ask `check_live`."""
        if token := self._known.get(digest):
            self._known.move_to_end(digest)
            return token
        token = self._known[digest] = await self._verify(text)
        if len(self._known) > MOST_KNOWN:
            self._known.popitem(last=False)
        return token

    def check_live(self, token: Token) -> None:
        if token.expires <= time.time():
            raise TokenRefused("expired", "The token has expired.", token.client)
        if token.key not in self.keys.materials:
            raise TokenRefused("signature", "The issuer has withdrawn the token's key.", token.client)

    def claimed_holder(self, text: str) -> str | None:
        """Nothing is checked, so it is good only for choosing a replica."""
        try:
            return self._name_in(_unverified(text)[1])
        except TokenRefused:
            return None

    async def _verify(self, text: str) -> Token:
        header, claims = _unverified(text)
        if (algorithm := header.get("alg")) not in ALGORITHMS:
            raise TokenRefused("algorithm", f"The token must be signed with one of {', '.join(ALGORITHMS)}.")
        if claims.get("iss") != self.settings.issuer:  # First, so that a stranger's token causes no fetch.
            raise TokenRefused("issuer", f"The token is not from {self.settings.issuer}.")
        key_id = header.get("kid")
        if key_id is not None and not self.keys.with_id(key_id):
            await self.keys.refresh()
        key = self._signer(text, key_id, algorithm)
        if key is None and key_id is None:
            await self.keys.refresh()
            key = self._signer(text, key_id, algorithm)
        if key:
            return self._read(text, key, self._name_in(claims))
        named = [] if key_id is None else self.keys.with_id(key_id)
        if self.keys.error and not named:
            raise TokenRefused("issuer_away", "The issuer's keys cannot be fetched. Try again later.")
        if named and all(it.algorithm != algorithm for it in named):
            raise TokenRefused("algorithm", f"The token's key is not for {algorithm}.")
        raise TokenRefused("signature", "The token is not signed with a key of the issuer's.")

    def _signer(self, text: str, key_id: object, algorithm: str) -> Key | None:
        strict = jwt.PyJWS(options={"verify_signature": True, "enforce_minimum_key_length": True})
        for key in self.keys.with_id(key_id):
            try:
                if key.algorithm == algorithm:
                    strict.decode(text, key.jwk, [algorithm])
                    return key
            except _MISTAKES:
                continue
        return None

    def _read(self, text: str, key: Key, name: str) -> Token:
        settings, now = self.settings, time.time()
        try:
            claims = jwt.decode(
                text,
                key.jwk,
                [key.algorithm],
                {"require": ["exp"], "verify_sub": False, "verify_jti": False},
                audience=settings.audience,
                issuer=settings.issuer,
                leeway=_CLOCK_SKEW_SEC,
            )
            expires, issued = float(claims["exp"]), float(claims.get("iat", now))
        except _MISTAKES as error:
            raise self._refusal(error, name) from None
        if "cnf" in claims:
            raise TokenRefused("claims", "The token is bound to a key. Only bearer tokens are taken.", name)
        if settings.client_claim == "email" and claims.get("email_verified") in (False, "false"):
            raise TokenRefused("claims", "The token's email is not verified.")
        claimed = _claim(claims, settings.groups_claim)
        listed = claimed if isinstance(claimed, list) else [claimed]
        groups = tuple(sorted({sys.intern(str(it)) for it in listed if type(it) in (str, int)}))
        return Token(name, groups, expires, (issued, time.monotonic()), key.material)

    def _refusal(self, error: Exception, name: str) -> TokenRefused:
        lacking = error.claim if isinstance(error, jwt.MissingRequiredClaimError) else None
        if isinstance(error, jwt.ExpiredSignatureError):
            return TokenRefused("expired", "The token has expired.", name)
        if isinstance(error, jwt.ImmatureSignatureError):
            return TokenRefused("not_yet_valid", "The token is not yet valid. Check the clocks.", name)
        if isinstance(error, jwt.InvalidAudienceError) or lacking == "aud":
            return TokenRefused("audience", f"The token is not for {self.settings.audience}.", name)
        return TokenRefused("claims", "The token needs an exp, and its times must be numbers.", name)

    def _name_in(self, claims: dict[str, Any]) -> str:
        value = _claim(claims, claim := self.settings.client_claim)
        name = str(value) if type(value) in (str, int) else ""
        if not (0 < len(name) <= _LONGEST_NAME and name.isprintable()):
            raise TokenRefused(
                "claims", f"The token's {claim} must be 1 to {_LONGEST_NAME} characters of text."
            )
        return HOLDER_PREFIX + name


def _unverified(text: str) -> tuple[dict[str, Any], dict[str, Any]]:
    try:
        whole = jwt.decode_complete(text, options={"verify_signature": False})
    except _MISTAKES:
        raise TokenRefused("unknown", _NOT_A_JWT) from None
    return whole["header"], whole["payload"]


def _claim(claims: object, path: str) -> object:
    """A claim's own name may have dots, as a URL does. Otherwise they lead into objects."""
    if not isinstance(claims, dict):
        return None
    outer, _, inner = path.partition(".")
    return claims[path] if path in claims else _claim(claims.get(outer), inner)

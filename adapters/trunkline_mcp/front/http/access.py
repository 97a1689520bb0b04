"""Says whose a request is, by a static token or by one from the config's `oidc`."""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import logging
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

from trunkline.events.record import Json
from trunkline.interfaces import audit
from trunkline.interfaces.front import Gateway
from trunkline_mcp.front.http.auth import Guard, OtherToken, Refusal, TokenRefused, bearer_token, no_entry

if TYPE_CHECKING:
    from trunkline_mcp.front.http.oidc.holders import Holders, ServedClients
    from trunkline_mcp.front.http.oidc.tokens import Token

log = logging.getLogger(__name__)

METADATA_PATH = "/.well-known/oauth-protected-resource"
_WITHDRAWN = "its token is no longer valid"


class Caller(NamedTuple):
    name: str | None
    token: Token | None = None
    """Set for a holder."""


class Access:
    def __init__(self, gateway: Gateway, guard: Guard, served: ServedClients) -> None:
        self._gateway = gateway
        self._guard = guard
        self._served = served
        self._holders: Holders | None = None
        self._follow_oidc()

    @property
    def is_issuer_away(self) -> bool:
        return bool(self._holders and self._holders.verifier.keys.error)

    async def identify(self, headers: Mapping[str, str], user: Callable[[], int | None]) -> Caller:
        """Raises Refusal."""
        while True:
            if not isinstance(found := self._guard.check(headers, user), OtherToken):
                return Caller(found)
            if (holders := self._holders) is None:
                raise no_entry("unknown")
            token = await holders.verifier.verify(bearer_token(headers), found.digest)
            if holders is self._holders:  # Or `oidc` was edited while a key was fetched.
                holders.admit(token)
                return Caller(token.client, token)

    def confirm(self, caller: Caller) -> None:
        """After a wait in which the config was not edited. Raises Refusal."""
        if caller.token and self._holders:
            self._holders.admit(caller.token)

    def lapse_of(self, caller: Caller) -> contextlib.AbstractContextManager[asyncio.Future[None] | None]:
        """For a stream that would not end by itself. A static token lapses only by an edit."""
        if caller.token and self._holders:
            return self._holders.lapse_of(caller.token)
        return contextlib.nullcontext()

    def refuse(self, refusal: TokenRefused, address: str | None) -> None:
        """Every refused token passes here once, on its way out. It gets its challenge."""
        log.info("a token was refused (%s, client %s): %s", refusal.reason, refusal.client, refusal)
        audit.note("token_refused", reason=refusal.reason, client=refusal.client, address=address)
        if refusal.status != 401 or refusal.reason == "not_operator" or not (oidc := self._gateway.oidc):
            return
        url = urlsplit(oidc.public_url)
        fields = {
            "error": "" if refusal.reason == "missing" else "invalid_token",
            "resource_metadata": f"{url.scheme}://{url.netloc}{METADATA_PATH}{url.path.rstrip('/')}",
            "scope": " ".join(oidc.scopes),
        }
        challenge = ", ".join(f'{name}="{value}"' for name, value in fields.items() if value)
        refusal.headers = {"www-authenticate": f"Bearer {challenge}"}

    def metadata(self, resource_path: str, endpoint: str) -> Json:
        """RFC 9728. A proxy may serve the endpoint under another path."""
        oidc = self._gateway.oidc
        if not oidc or resource_path not in ("", endpoint, urlsplit(oidc.public_url).path.rstrip("/")):
            raise Refusal(404, f"The MCP endpoint is {endpoint}.")
        return {
            "resource": oidc.public_url,
            "authorization_servers": [oidc.issuer],
            "bearer_methods_supported": ["header"],
            **({"scopes_supported": list(oidc.scopes)} if oidc.scopes else {}),
        }

    def affinity(self, headers: Mapping[str, str]) -> dict[str, str]:
        """A header that is the same for all of a holder's tokens, by which a proxy can choose a replica."""
        name = self._holders and self._holders.verifier.claimed_holder(bearer_token(headers))
        return {"trunkline-affinity": hashlib.sha256(name.encode()).hexdigest()} if name else {}

    def follow_config(self) -> None:
        """A token is checked when a request begins, and a stream can outlast it."""
        for name in self._guard.take_withdrawn():
            self._served.end_client(name, _WITHDRAWN)
        self._follow_oidc()

    def close(self) -> None:
        if self._holders:
            self._holders.verifier.keys.close()

    def _follow_oidc(self) -> None:
        gateway, oidc = self._gateway, self._gateway.oidc
        if self._holders and oidc and oidc.reads_tokens_as(self._holders.verifier.settings):
            self._holders.follow_groups()
            return
        if self._holders:
            self._holders.close(_WITHDRAWN)
            self._holders = None
        if oidc:
            from trunkline_mcp.front.http.oidc.holders import Holders

            self._holders = Holders(oidc, gateway, self._served)

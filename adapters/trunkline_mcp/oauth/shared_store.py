"""A named client's tokens for one server, in the store that replicas share."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from trunkline.events.record import Json
from trunkline.interfaces.connection import Remote
from trunkline.interfaces.errors import StoreError
from trunkline.interfaces.logins import ClientLogin, StoredLogin
from trunkline.redaction import REDACTOR
from trunkline_mcp.oauth.store import LOCK_WAIT_SEC, FileTokens, TokenStore

LOGIN_ID = "trunkline_login"
"""A field of the tokens, which a refresh keeps and a new login changes."""
UNPROVEN = "trunkline_unproven"
"""Another field: the access token that a member handed over, if its server did not show it to be real."""

_Result = TypeVar("_Result")


def store_of(remote: Remote) -> TokenStore:
    return SharedTokens(remote.login) if remote.login else FileTokens(remote)


class SharedTokens(TokenStore):
    """It answers from what `catch_up` or `locked` last read, so each thread needs its own."""

    name = "the stored login"

    def __init__(self, login: ClientLogin) -> None:
        self._login = login
        self._stored = StoredLogin()
        self._reads_begun = self._latest_read = 0
        self._is_locked = False

    async def catch_up(self) -> None:
        number = self._reads_begun = self._reads_begun + 1
        stored = await self._login.read()
        if number > self._latest_read:  # Reads may overtake each other.
            self._stored, self._latest_read = stored, number

    def in_thread(self, work: Callable[[], _Result]) -> Awaitable[_Result]:
        return self._login.in_thread(work)

    def stamp(self) -> object:
        return self._stored.sealed

    def tokens(self) -> Json | None:
        tokens = self._login.unseal(self._stored)
        # The redactor belongs to the event loop. Text that a member chose could hide things in the records.
        if tokens and not self._is_locked and tokens["access_token"] != tokens.get(UNPROVEN):
            # The server sees none of the other fields, so it cannot echo them.
            REDACTOR.rotate(self._login, tokens["access_token"])
        return tokens

    def save(self, tokens: Json) -> None:
        self._stored = self._login.replace(self._stored, tokens)

    def forget(self) -> None:
        self._stored = self._login.replace(self._stored, None)

    def challenges(self) -> list[str]:
        return list(self._stored.challenges)

    def forget_challenges(self) -> None:
        self._login.set_challenges([])

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        with self._login.locked(LOCK_WAIT_SEC) as self._stored:
            self._is_locked = True
            try:
                yield
            finally:
                self._is_locked = False

    def _keep_challenges(self, challenges: list[str]) -> None:
        redacted = REDACTOR.value(challenges)

        def keep() -> None:
            with contextlib.suppress(StoreError):
                self._login.set_challenges(redacted)

        self.in_thread(keep)

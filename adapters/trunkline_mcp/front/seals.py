"""Signs our `requestState`, so that it comes back unchanged and for the same request."""

import base64
import hashlib
import hmac
import json
import secrets
import time

from trunkline.events.record import Json
from trunkline.store.coordination import Coordination
from trunkline.store.errors import StoreError
from trunkline.wire import codec, rpc

_LIFETIME_SEC = 3600


class Seals:
    def __init__(self, coordination: Coordination, client: str | None) -> None:
        self._coordination = coordination
        self._client = client
        self._own_key = secrets.token_bytes(32)  # For a replica that has yet to reach its store.
        self._trouble: StoreError | None = None

    @property
    def is_ready(self) -> bool:
        return self._coordination.signing_key is not None

    async def get_ready(self) -> None:
        """A replica that has just started waits for the key that all of them share."""
        try:
            await self._coordination.join()
        except StoreError as error:
            self._trouble = error

    async def spend(self, state: str) -> bool:
        """Whether this is surely the first use of a state that `open` has taken."""
        try:
            return await self._coordination.spend(state.rpartition(".")[2], _LIFETIME_SEC)
        except StoreError:
            return False

    def seal(self, contents: Json, method: str, params: Json) -> str:
        body = base64.urlsafe_b64encode(codec.encode([time.time() + _LIFETIME_SEC, contents]))
        return f"{body.decode()}.{self._signatures(body, method, params)[0]}"

    def open(self, state: object, method: str, params: Json) -> Json:
        body, _, signature = str(state).encode(errors="replace").partition(b".")
        if not any(
            hmac.compare_digest(signature, it.encode()) for it in self._signatures(body, method, params)
        ):
            if not self.is_ready:
                raise stale(f"cannot be checked: {str(self._trouble).rstrip('.')}")
            raise stale("is not one that this gateway gave for this request")
        expiry, contents = json.loads(base64.urlsafe_b64decode(body))
        if expiry < time.time():
            raise stale("has expired")
        return dict(contents)

    def _signatures(self, body: bytes, method: str, params: Json) -> list[str]:
        request = [self._client, method, params.get("name"), params.get("uri"), params.get("arguments") or {}]
        signed, keys = (
            body + codec.encode(request, sort_keys=True),
            (self._coordination.signing_key, self._own_key),
        )
        return [hmac.new(key, signed, hashlib.sha256).hexdigest() for key in keys if key]


def stale(why: str) -> rpc.RpcError:
    advice = "Earlier rounds of the request may have had effects. Check them before you start it again."
    return rpc.RpcError(rpc.INVALID_PARAMS, f"The requestState {why}. {advice}")

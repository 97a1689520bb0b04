"""Signs our `requestState`, so that it comes back unchanged and for the same request."""

import base64
import hashlib
import hmac
import json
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

    async def spend(self, state: str) -> bool:
        """Whether this is surely the first use of a state that `open` has taken."""
        try:
            return await self._coordination.spend(state.rpartition(".")[2], _LIFETIME_SEC)
        except StoreError:
            return False

    def seal(self, contents: Json, method: str, params: Json) -> str:
        body = base64.urlsafe_b64encode(codec.encode([time.time() + _LIFETIME_SEC, contents]))
        return f"{body.decode()}.{self._signature(body, method, params)}"

    def open(self, state: object, method: str, params: Json) -> Json:
        body, _, signature = str(state).encode(errors="replace").partition(b".")
        if not hmac.compare_digest(signature, self._signature(body, method, params).encode()):
            raise stale("is not one that this gateway gave for this request")
        expiry, contents = json.loads(base64.urlsafe_b64decode(body))
        if expiry < time.time():
            raise stale("has expired")
        return dict(contents)

    def _signature(self, body: bytes, method: str, params: Json) -> str:
        request = [self._client, method, params.get("name"), params.get("uri"), params.get("arguments") or {}]
        key = self._coordination.signing_key
        return hmac.new(key, body + codec.encode(request, sort_keys=True), hashlib.sha256).hexdigest()


def stale(why: str) -> rpc.RpcError:
    advice = "Earlier rounds of the request may have had effects. Check them before you start it again."
    return rpc.RpcError(rpc.INVALID_PARAMS, f"The requestState {why}. {advice}")

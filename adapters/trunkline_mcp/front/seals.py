"""Signs our `requestState`, so that it comes back unchanged and for the same request."""

import base64
import hashlib
import hmac
import json
import secrets
import time
from collections import OrderedDict

from trunkline.events.record import Json
from trunkline.wire import codec, rpc

LIFETIME_SEC = 3600


class Seals:
    def __init__(self) -> None:
        self._key = secrets.token_bytes(32)
        self._spent: OrderedDict[str, float] = OrderedDict()

    def spend(self, state: str) -> bool:
        """Whether this is the first use of a state that `open` has taken."""
        signature, now = state.rpartition(".")[2], time.time()
        while self._spent and next(iter(self._spent.values())) < now - LIFETIME_SEC:
            self._spent.popitem(last=False)
        is_first = signature not in self._spent
        self._spent.setdefault(signature, now)
        return is_first

    def seal(self, contents: Json, method: str, params: Json) -> str:
        body = base64.urlsafe_b64encode(codec.encode([time.time() + LIFETIME_SEC, contents]))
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
        request = [method, params.get("name"), params.get("uri"), params.get("arguments") or {}]
        return hmac.new(self._key, body + codec.encode(request, sort_keys=True), hashlib.sha256).hexdigest()


def stale(why: str) -> rpc.RpcError:
    advice = "Earlier rounds of the request may have had effects. Check them before you start it again."
    return rpc.RpcError(rpc.INVALID_PARAMS, f"The requestState {why}. {advice}")

"""Our `requestState`: what it can hold, and the signature that ties it to one request.

Replicas of different releases read each other's, so the keys on the wire must stay as they are.
"""

import base64
import hashlib
import hmac
import json
import secrets
import time

from msgspec import Struct

from trunkline.events.record import Json
from trunkline.interfaces.errors import StoreError
from trunkline.interfaces.front import Coordination
from trunkline.wire import codec, rpc

_LIFETIME_SEC = 3600


class ServersRound(Struct, frozen=True):
    """A server answered `input_required`, and the client's next round is for it."""

    servers_params: Json
    """Its own `requestState`, if it gave one."""
    is_approved: bool
    """The user has allowed the call."""


class ParkedCall(Struct, frozen=True):
    """A gateway holds a call open for the client's answers."""

    call_id: str
    home: str
    """The id of the `RoundRouter` that holds it."""
    awaits_permission: bool
    responses: object = None
    """The client's answers, if it gave them to another replica."""
    bounces: int = 0


RequestState = ServersRound | ParkedCall


class RequestStateSigner:
    def __init__(self, coordination: Coordination, client: str | None) -> None:
        self._coordination = coordination
        self._client = client
        self._own_key = secrets.token_bytes(32)  # For a replica that has yet to reach its store.
        self._store_error: StoreError | None = None

    @property
    def is_ready(self) -> bool:
        return self._coordination.signing_key is not None

    async def get_ready(self) -> None:
        """A replica that has just started waits for the key that all of them share."""
        try:
            await self._coordination.join()
        except StoreError as error:
            self._store_error = error

    async def spend(self, state: str) -> bool:
        """Whether this is surely the first use of a state that `open` has taken."""
        try:
            return await self._coordination.spend(state.rpartition(".")[2], _LIFETIME_SEC)
        except StoreError:
            return False

    def sign(self, contents: RequestState, method: str, params: Json) -> str:
        body = base64.urlsafe_b64encode(codec.encode([time.time() + _LIFETIME_SEC, _to_wire(contents)]))
        return f"{body.decode()}.{self._signatures(body, method, params)[0]}"

    def open(self, state: object, method: str, params: Json) -> RequestState:
        body, _, signature = str(state).encode(errors="replace").partition(b".")
        if not any(
            hmac.compare_digest(signature, it.encode()) for it in self._signatures(body, method, params)
        ):
            if not self.is_ready:
                raise stale(f"cannot be checked: {str(self._store_error).rstrip('.')}")
            raise stale("is not one that this gateway gave for this request")
        expiry, contents = json.loads(base64.urlsafe_b64decode(body))
        if expiry < time.time():
            raise stale("has expired")
        return _from_wire(contents)

    def _signatures(self, body: bytes, method: str, params: Json) -> list[str]:
        request = [self._client, method, params.get("name"), params.get("uri"), params.get("arguments") or {}]
        signed, keys = (
            body + codec.encode(request, sort_keys=True),
            (self._coordination.signing_key, self._own_key),
        )
        return [hmac.new(key, signed, hashlib.sha256).hexdigest() for key in keys if key]


def _to_wire(state: RequestState) -> Json:
    if isinstance(state, ServersRound):
        return state.servers_params | {"isApproved": state.is_approved}
    return {
        "parked": state.call_id,
        "home": state.home,
        "awaitsPermission": state.awaits_permission,
        "responses": state.responses,
        "bounces": state.bounces,
    }


def _from_wire(wire: Json) -> RequestState:
    if "parked" not in wire:
        is_approved = wire.pop("isApproved", False)
        return ServersRound(wire, is_approved)
    return ParkedCall(
        wire["parked"], wire["home"], wire["awaitsPermission"], wire.get("responses"), wire.get("bounces", 0)
    )


def stale(why: str) -> rpc.RpcError:
    advice = "Earlier rounds of the request may have had effects. Check them before you start it again."
    return rpc.RpcError(rpc.INVALID_PARAMS, f"The requestState {why}. {advice}")

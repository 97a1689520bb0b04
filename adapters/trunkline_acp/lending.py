"""Lends the editor's files and terminals to an engine that can use them."""

from collections.abc import Callable

from trunkline.events.record import Json
from trunkline.wire import rpc
from trunkline_acp.handshake import Abilities


class Lender:
    def __init__(self, peer: rpc.Peer, abilities: Abilities) -> None:
        files = {"readTextFile": abilities.reads_files, "writeTextFile": abilities.writes_files}
        self.capabilities: Json = {"fs": files, "terminal": abilities.runs_commands}
        self._peer = peer

    def request(self, method: str, params: Json, on_reply: Callable[[rpc.Reply], None]) -> rpc.Sent:
        return self._peer.request(method, params, on_reply)

    def cancel(self, sent: rpc.Sent) -> None:
        self._peer.notify("$/cancel_request", {"requestId": sent.id})

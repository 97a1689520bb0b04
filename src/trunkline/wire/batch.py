"""Collects the answers to a JSON-RPC batch into one array."""

from trunkline.wire.pipes import Outgoing, Sink

# Every message is written by `Peer`, so its first members tell what it is.
_ANSWER = b'{"jsonrpc":"2.0","id":'


def is_request(message: object) -> bool:
    """Whether `Peer` answers it under its id. A batch that counted any other would never be sent."""
    if not isinstance(message, dict) or type(message.get("id")) not in (int, float, str):
        return False
    method = message.get("method")
    return isinstance(method, str) or not (method is None or "result" in message or "error" in message)


def is_answer(text: bytes) -> bool:
    return text.startswith((_ANSWER, b"["))


class Batch:
    def __init__(self, sink: Sink, requests: int) -> None:
        self._sink = sink
        self._requests = requests
        self._answers: list[bytes] = []

    @property
    def is_full(self) -> bool:
        return self._sink.is_full

    def write(self, text: bytes) -> Outgoing:
        if not is_answer(text) or not self._requests:
            return self._sink.write(text)
        self._answers.append(text)
        self._requests -= not text.startswith(_ANSWER + b"null")
        return Outgoing(b"") if self._requests else self._sink.write(b"[%s]" % b",".join(self._answers))

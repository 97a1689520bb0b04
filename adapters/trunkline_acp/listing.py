"""One page of `session/list`. No I/O."""

from trunkline.events.record import Json
from trunkline.store.journal import Heading
from trunkline.wire import rpc

_PAGE = 100


def page(headings: list[Heading], cursor: str | None) -> Json:
    """The cursor is a place in the order, so sessions that come or go do not shift a later page."""
    if cursor is not None:
        after = _place(cursor)
        headings = [it for it in headings if it.place() > after]
    sessions = [
        {key: it for key, it in heading.to_wire().items() if key != "engine"} for heading in headings[:_PAGE]
    ]
    if len(headings) <= _PAGE:
        return {"sessions": sessions}
    return {"sessions": sessions, "nextCursor": "{!r}/{}".format(*headings[_PAGE - 1].place())}


def _place(cursor: str) -> tuple[float, str]:
    try:
        age, session_id = cursor.split("/", 1)
        return float(age), session_id
    except ValueError:
        raise rpc.RpcError(rpc.INVALID_PARAMS, "That cursor did not come from session/list.") from None

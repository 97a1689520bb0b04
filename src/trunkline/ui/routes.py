"""What the page asks for. Only the page uses these routes, so they are not a public interface."""

import time
from collections.abc import Awaitable, Callable
from itertools import islice
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, StrictBool, ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from trunkline.control.client import ControlError, ask, statuses
from trunkline.events.record import Json, describe
from trunkline.store.database import timestamp
from trunkline.store.errors import StoreError
from trunkline.store.ledger import Finding, Query, Recorded, Standing
from trunkline.store.store import Store
from trunkline.ui import calls, charts, diffs, sessions
from trunkline.wire import codec

_CALLS_A_PAGE = 50
_CHANGES_A_PAGE = 10
_SESSIONS_A_PAGE = 50
_BLOCKS_A_PAGE = 200
_MOST_DOUBTS_COUNTED = 100


class _Page(BaseModel):
    before: Annotated[int, Field(gt=0, lt=2**63)] | None = None


class _CallFilters(_Page):
    call_id: str | None = None
    server: str | None = None
    tool: str | None = None
    session: str | None = None
    standing: Standing | None = None
    has_finding: bool | None = None


class _Period(BaseModel):
    span: charts.Span


class _Found(BaseModel):
    ran: StrictBool
    note: str = Field("", max_length=2000)


class _Restart(BaseModel):
    pid: int
    server: str


async def _gateways(store: Store, request: Request) -> Json:
    return {"gateways": await statuses()}


async def _restart(store: Store, request: Request) -> Json:
    wanted = _Restart.model_validate_json(await request.body())
    await ask(wanted.pid, "restart", {"server": wanted.server})
    return {}


async def _charts(store: Store, request: Request) -> Json:
    return charts.by_server(store.ledger, _Period.model_validate(request.query_params).span, time.time())


async def _calls(store: Store, request: Request) -> Json:
    filters = _CallFilters.model_validate(request.query_params)
    filters.session = filters.session and store.shelf.whole_id(filters.session)
    query = Query(**dict(filters))
    found = list(islice(store.ledger.calls(query), _CALLS_A_PAGE + 1))
    return _paged([calls.summary(it) for it in found], _CALLS_A_PAGE)


async def _call(store: Store, request: Request) -> Json:
    return calls.details(_named_call(store, request))


async def _doubts(store: Store, request: Request) -> Json:
    unchecked = store.ledger.calls(Query(standing="in_doubt", has_finding=False))
    count = len(list(islice(unchecked, _MOST_DOUBTS_COUNTED)))
    return {"count": count, "hasMore": next(unchecked, None) is not None}


async def _set_finding(store: Store, request: Request) -> Json:
    finding = None
    if request.method == "PUT":
        found = _Found.model_validate_json(await request.body())
        finding = Finding(ran=found.ran, note=found.note, recorded_at=timestamp(time.time()))
    call = _named_call(store, request)
    if call.standing != "in_doubt":
        raise HTTPException(409, "That call is not in doubt.")
    store.ledger.set_finding(call, finding)
    return {}


async def _roster_changes(store: Store, request: Request) -> Json:
    found = store.roster_changes.latest(_CHANGES_A_PAGE + 1, _before(request))
    return _paged([diffs.of_change(it) for it in found], _CHANGES_A_PAGE)


async def _sessions(store: Store, request: Request) -> Json:
    headings = [it.to_wire() for it in reversed(store.shelf.headings())]
    page = _paged_from_end(headings, _before(request), _SESSIONS_A_PAGE)
    for session in page["items"]:
        session["open"] = store.shelf.is_open(session["sessionId"])
    return page


async def _session(store: Store, request: Request) -> Json:
    if (heading := store.shelf.find(request.path_params["id"])) is None:
        raise HTTPException(404, "That session is not in the store. It may have been deleted or pruned.")
    page = _paged_from_end(sessions.blocks(store, heading.id), _before(request), _BLOCKS_A_PAGE)
    return page | heading.to_wire() | {"open": store.shelf.is_open(heading.id)}


def application(store: Store) -> Starlette:
    def route(path: str, answer: Callable[[Store, Request], Awaitable[Json]], *methods: str) -> Route:
        async def endpoint(request: Request) -> Response:
            try:
                return Response(codec.encode(await answer(store, request)), media_type="application/json")
            except ValidationError as error:
                return PlainTextResponse(describe(error), 400)
            except (StoreError, ControlError) as error:
                return PlainTextResponse(str(error).encode(errors="replace"), 503)

        return Route(f"/api{path}", endpoint, methods=methods or ["GET"])

    return Starlette(
        routes=[
            route("/gateways", _gateways),
            route("/restart", _restart, "POST"),
            route("/charts", _charts),
            route("/calls", _calls),
            route("/calls/{id}", _call),
            route("/calls/{id}/finding", _set_finding, "PUT", "DELETE"),
            route("/doubts", _doubts),
            route("/roster-changes", _roster_changes),
            route("/sessions", _sessions),
            route("/sessions/{id:path}", _session),
            Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
        ]
    )


def _named_call(store: Store, request: Request) -> Recorded:
    if call := next(store.ledger.calls(Query(call_id=request.path_params["id"])), None):
        return call
    raise HTTPException(404, "That call is not in the ledger. It may have been pruned.")


def _before(request: Request) -> int | None:
    return _Page.model_validate(request.query_params).before


def _paged(newest_first: list[Json], size: int) -> Json:
    """`older` is the `before` of the next page, if there is one."""
    older = newest_first[size - 1]["place"] if len(newest_first) > size else None
    return {"items": newest_first[:size], "older": older}


def _paged_from_end(oldest_first: list[Json], before: int | None, size: int) -> Json:
    placed = [item | {"place": place} for place, item in enumerate(oldest_first[:before])]
    return _paged(placed[::-1], size)

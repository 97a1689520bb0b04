"""What the page asks for. Only the page uses these routes, so they are not a public interface."""

import time
from collections.abc import Awaitable, Callable
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, StrictBool, ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from trunkline.control.client import ControlError, ask
from trunkline.events.record import Json
from trunkline.events.validated import describe
from trunkline.interfaces.errors import StoreError
from trunkline.store import decisions
from trunkline.store.ledger import Finding, Query, Standing
from trunkline.store.store import Store
from trunkline.ui import calls, filters, threads
from trunkline.ui.charts import Span, charts_by_server
from trunkline.ui.gateways import Gateways, calls_in_flight
from trunkline.ui.roster import held_tool, roster_change
from trunkline.wire import codec

_CALLS_A_PAGE = 50
_CARDS_A_PAGE = 20
_CHANGES_A_PAGE = 10
_SESSIONS_A_PAGE = 50
_BLOCKS_A_PAGE = 200
_MOST_COUNTED = 100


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
    span: Span


class _Found(BaseModel):
    ran: StrictBool
    note: str = ""


class _EarlierFinding(_Found):
    recorded_at: str = Field(alias="recordedAt")
    by: Literal["user"] | None = None


class _Restart(BaseModel):
    pid: int
    server: str
    cuts_calls: StrictBool = Field(False, alias="cutsCalls")


class _Acceptance(BaseModel):
    server: str
    digest: str


async def _gateways(store: Store, request: Request) -> Json:
    return {"gateways": await request.app.state.gateways.statuses()}


async def _restart(store: Store, request: Request) -> Json:
    wanted = _Restart.model_validate_json(await request.body())
    if not wanted.cuts_calls and (count := await calls_in_flight(wanted.pid, wanted.server)):
        return {"callsInFlight": count}
    answer: Json = await ask(wanted.pid, "restart", {"server": wanted.server})
    return answer


async def _charts(store: Store, request: Request) -> Json:
    return charts_by_server(store.ledger, _Period.model_validate(request.query_params).span, time.time())


async def _calls(store: Store, request: Request) -> Json:
    typed = Query(**dict(_CallFilters.model_validate(request.query_params)))
    found = filters.find(store, typed, _CALLS_A_PAGE + 1)
    held = {it.call.entry.id: it for it in store.ledger.held()}
    return _paged([calls.summary(it, held.get(it.entry.id)) for it in found], _CALLS_A_PAGE)


async def _suggestions(store: Store, request: Request) -> Json:
    return filters.suggestions(store)


async def _call(store: Store, request: Request) -> Json:
    return calls.details(store.ledger, decisions.find(store.ledger, request.path_params["id"]))


async def _doubts(store: Store, request: Request) -> Json:
    wanted = _CallFilters.model_validate(request.query_params)
    query = Query(standing="in_doubt", has_finding=wanted.has_finding, before=wanted.before)
    found = islice(store.ledger.calls(query), _CARDS_A_PAGE + 1)
    # Those that still wait come first, so that approving them brings the rest into view.
    held = sorted(store.ledger.held(), key=lambda it: it.approved_until is not None)[:_CARDS_A_PAGE]
    return _paged([calls.summary(it) | calls.details(store.ledger, it) for it in found], _CARDS_A_PAGE) | {
        "held": [calls.summary(it.call, it) | calls.details(store.ledger, it.call) for it in held]
    }


async def _count(store: Store, request: Request) -> Json:
    """Of the calls that wait for the user."""
    waiting = chain(
        (it for it in store.ledger.held() if it.approved_until is None),
        store.ledger.calls(Query(standing="in_doubt", has_finding=False)),
    )
    count = len(list(islice(waiting, _MOST_COUNTED)))
    return {"count": count, "hasMore": next(waiting, None) is not None}


async def _approve(store: Store, request: Request) -> Json:
    decisions.approve(store.ledger, request.path_params["id"])
    return {}


async def _record_finding(store: Store, request: Request) -> Json:
    found = _Found.model_validate_json(await request.body())
    decisions.settle(store.ledger, request.path_params["id"], found.ran, found.note)
    return {}


async def _forget_finding(store: Store, request: Request) -> Json:
    decisions.settle(store.ledger, request.path_params["id"], None)
    return {}


async def _restore_finding(store: Store, request: Request) -> Json:
    """For Undo, which must not turn an earlier release's mere note into a finding that counts."""
    earlier = Finding(**dict(_EarlierFinding.model_validate_json(await request.body())))
    decisions.replace_finding(store.ledger, request.path_params["id"], earlier)
    return {}


async def _roster_changes(store: Store, request: Request) -> Json:
    found = store.roster_changes.latest(_CHANGES_A_PAGE + 1, _before(request))
    return _paged([roster_change(store, it) for it in found], _CHANGES_A_PAGE)


async def _held_tools(store: Store, request: Request) -> Json:
    held = await store.definitions.held()
    return {"items": [held_tool(it) for it in held[:_CARDS_A_PAGE]], "count": len(held)}


async def _accept_tool(store: Store, request: Request) -> Json:
    shown = _Acceptance.model_validate_json(await request.body())
    if not await store.definitions.accept(shown.server, [shown.digest]):
        raise HTTPException(409, "The server has changed this tool again, so nothing was accepted.")
    return {}


async def _sessions(store: Store, request: Request) -> Json:
    headings = [it.to_wire() for it in reversed(store.sessions.headings())]
    page = _paged_from_end(headings, _before(request), _SESSIONS_A_PAGE)
    for session in page["items"]:
        session["open"] = store.sessions.is_open(session["sessionId"])
    return page


async def _session(store: Store, request: Request) -> Json:
    if (heading := store.sessions.find(request.path_params["id"])) is None:
        raise HTTPException(404, "That session is not in the store. It may have been deleted or pruned.")
    blocks, before = threads.session_blocks(store, heading.id), _before(request)
    at = request.query_params.get("at", "")
    wanted = next((place for place, it in enumerate(blocks) if at in (str(place), it.get("callId"))), None)
    if wanted is not None and wanted < len(blocks) - _BLOCKS_A_PAGE:
        before = wanted + _BLOCKS_A_PAGE // 2
    page = _paged_from_end(blocks, before, _BLOCKS_A_PAGE)
    page["items"] = [
        it | {"isWanted": True} if it["place"] == wanted else threads.shortened(it) for it in page["items"]
    ]
    return page | heading.to_wire() | {"open": store.sessions.is_open(heading.id), "before": before}


def application(store: Store) -> Starlette:
    def route(path: str, answer: Callable[[Store, Request], Awaitable[Json]], *methods: str) -> Route:
        async def endpoint(request: Request) -> Response:
            try:
                return Response(codec.encode(await answer(store, request)), media_type="application/json")
            except ValidationError as error:
                return PlainTextResponse(describe(error), 400)
            except ClientDisconnect:
                return PlainTextResponse("The request was cut off.", 400)
            except decisions.DecisionRefused as error:
                return PlainTextResponse(str(error), 404 if isinstance(error, decisions.NoSuchCall) else 409)
            except (StoreError, ControlError) as error:
                return PlainTextResponse(str(error).encode(errors="replace"), 503)

        return Route(f"/api{path}", endpoint, methods=methods or ["GET"])

    app = Starlette(
        routes=[
            route("/gateways", _gateways),
            route("/restart", _restart, "POST"),
            route("/charts", _charts),
            route("/calls", _calls),
            route("/calls/{id}", _call),
            route("/calls/{id}/approval", _approve, "POST"),
            route("/calls/{id}/finding", _record_finding, "PUT"),
            route("/calls/{id}/finding", _forget_finding, "DELETE"),
            route("/calls/{id}/finding/restore", _restore_finding, "POST"),
            route("/suggestions", _suggestions),
            route("/doubts", _doubts),
            route("/count", _count),
            route("/roster-changes", _roster_changes),
            route("/held-tools", _held_tools),
            route("/held-tools/acceptance", _accept_tool, "POST"),
            route("/sessions", _sessions),
            route("/sessions/{id:path}", _session),
            Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
        ]
    )
    app.state.gateways = Gateways()
    return app


def _before(request: Request) -> int | None:
    return _Page.model_validate(request.query_params).before


def _paged(newest_first: list[Json], size: int) -> Json:
    """`older` is the `before` of the next page, if there is one."""
    older = newest_first[size - 1]["place"] if len(newest_first) > size else None
    return {"items": newest_first[:size], "older": older}


def _paged_from_end(oldest_first: list[Json], before: int | None, size: int) -> Json:
    placed = [item | {"place": place} for place, item in enumerate(oldest_first[:before])]
    return _paged(placed[::-1], size)

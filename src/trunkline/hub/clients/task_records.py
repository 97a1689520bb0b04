"""What is stored of one client's tasks, so that another gateway can answer for them."""

from trunkline.events.record import Json
from trunkline.hub.calls.ledger_scope import recalled
from trunkline.interfaces.hub import CallFate
from trunkline.interfaces.outcome import Outcome, text_result
from trunkline.store.ledger import Ledger, Query
from trunkline.store.results import KeptResults

_TOO_LARGE = "The call ran, but its result was too large to keep. Running it again would repeat its effects."


class StoredTasks:
    def __init__(self, results: KeptResults, ledger: Ledger, owner: str) -> None:
        self.lifetime_sec = results.lifetime_sec
        self._results = results
        self._ledger = ledger
        self._owner = f"tasks:{owner}"

    def put(self, key: str, record: Json) -> None:
        self._results.put_json(self._owner, key, record)

    def holds(self, key: str) -> bool:
        return self._results.holds(self._owner, key)

    async def get(self, key: str) -> Json | None:
        return await self._results.get_json(self._owner, key)

    async def fate_of(self, call_id: str) -> CallFate | None:
        call = next(iter(await self._ledger.read(Query(call_id=call_id), 1)), None)
        if call is None:
            return None
        if call.ending is None:
            return CallFate(True, call.started, None)
        moment = call.ended or call.started
        if call.finding and call.finding.by == "server":
            result = call.finding.result or text_result(_TOO_LARGE, is_error=True)
            return CallFate(False, moment, Outcome(result))
        is_followed = call.standing == "in_doubt" and call.entry.handle and not call.finding
        return CallFate(False, moment, None if is_followed else recalled(call.ending))

"""Decides when a run that the agent began by itself is over.

ACP v1 has no such runs, so nothing in it ends one. Some agents say so in a way of their own, and otherwise
the run is over once the agent is quiet. To end one too early costs little: further work begins another.
"""

import asyncio
from collections.abc import Callable

from trunkline_acp.engine.calls.tool_calls import Calls
from trunkline_acp.engine.requests import AgentRequests

TICK_SEC = 0.5
_QUIET_TICKS = 2
_PATIENT_TICKS = 120  # For an agent that will say when it is done, while its model thinks.


class OwnRun:
    def __init__(
        self,
        calls: Calls,
        requests: AgentRequests,
        is_prompt_waiting: Callable[[], bool],
        on_quiet: Callable[[], None],
    ) -> None:
        self.is_cancelled = False
        self._calls = calls
        self._requests = requests
        self._is_prompt_waiting = is_prompt_waiting
        self._on_quiet = on_quiet
        self._quiet_ticks = 0
        self._timer = asyncio.get_running_loop().call_later(TICK_SEC, self._tick)

    def heard(self) -> None:
        self._quiet_ticks = 0

    def close(self) -> None:
        self._timer.cancel()

    def _tick(self) -> None:
        self._quiet_ticks += 1
        if self._quiet_ticks >= _QUIET_TICKS and self._is_over():
            self._on_quiet()
        else:
            self._timer = asyncio.get_running_loop().call_later(TICK_SEC, self._tick)

    def _is_over(self) -> bool:
        calls, will_say = self._calls.open.values(), self._calls.habits.always_ends_runs
        if self.is_cancelled:
            return True
        if self._requests.are_open or any(it.hub_tool for it in calls):
            return False
        if calls:  # Such an agent may leave a card open for good, which must not keep the user out.
            return not will_say and self._is_prompt_waiting()
        return not will_say or self._is_prompt_waiting() or self._quiet_ticks >= _PATIENT_TICKS

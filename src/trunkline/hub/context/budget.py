"""How much of a model's window the gateway may fill. No I/O."""

from functools import lru_cache

from trunkline.config.model import ContextSettings
from trunkline.events.parts import Budget

_CHARS_A_TOKEN = 4
_USUAL_WINDOW_TOKENS = 200_000


@lru_cache(maxsize=64)
def budget_for(settings: ContextSettings, reported_window: int | None) -> Budget:
    window = settings.window_tokens or reported_window
    chars = (window or _USUAL_WINDOW_TOKENS) * _CHARS_A_TOKEN

    def share(percent: int, most: int) -> int:
        return min(max(chars * percent // 100, 4000), most)

    return Budget(
        window_tokens=window,
        schema_chars=settings.schema_chars or share(4, 40_000),
        instruction_chars=settings.instruction_chars or share(5, 60_000),
        result_chars=settings.result_chars or share(20, 24_000),
    )

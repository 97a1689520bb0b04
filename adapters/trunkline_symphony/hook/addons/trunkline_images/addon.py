"""A Symphony add-on that leaves out of a request the tools' images that the model has refused.

Symphony does not know which models take images. It keeps one in the conversation, so every later request to a
model that does not would fail too.
"""

import importlib
from collections.abc import AsyncIterator, Container
from functools import wraps
from typing import Any

_LEFT_OUT = {"type": "text", "text": "[an image, which this model did not accept]"}
_refused: dict[str, set[int]] = {}
"""By model, the hashes of the images."""


def _key(part: Any) -> int | None:
    return hash(part.get("data")) if isinstance(part, dict) and part.get("type") == "image" else None


def _images_in(message: Any) -> set[int]:
    parts = message.content if message.role == "tool" and isinstance(message.content, list) else ()
    return {key for part in parts if (key := _key(part)) is not None}


def _without(images: Container[int], messages: list[Any]) -> list[Any]:
    return [
        it.model_copy(
            update={"content": [_LEFT_OUT if _key(part) in images else part for part in it.content]}
        )
        if _images_in(it)
        else it
        for it in messages
    ]


def _may_be_refusal(error: Exception) -> bool:
    """Symphony raises RuntimeError for a status such as 400. Some local servers refuse with 500."""
    status = getattr(getattr(error, "response", None), "status_code", None)
    return type(error) is RuntimeError or status == 500


def setup(api: Any) -> None:
    registry = importlib.import_module("core_ai.registry").ModelRegistry
    usual = getattr(registry.stream, "__wrapped__", registry.stream)  # `/reload` runs this again.

    @wraps(usual)
    async def stream(
        self: Any, model_id: str, messages: list[Any], *more: Any, **named: Any
    ) -> AsyncIterator[Any]:
        refused = _refused.setdefault(model_id, set())
        messages, has_begun = _without(refused, messages), False
        try:
            async for event in usual(self, model_id, messages, *more, **named):
                has_begun = has_begun or event.type != "retry"
                yield event
        except Exception as error:
            images = {key for message in messages for key in _images_in(message)}
            if has_begun or not images or not _may_be_refusal(error):
                raise
            async for event in usual(self, model_id, _without(images, messages), *more, **named):
                if event.type != "retry":
                    refused |= images
                yield event

    registry.stream = stream

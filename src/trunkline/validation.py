"""Reads what a person or a model wrote into a typed struct, and names every mistake by its place.

msgspec checks each value. Left to walk a whole document, it would stop at the first mistake, leave a table's
keys out of the place, and refuse a number where text is wanted, as in `"client_id": 1234`.
"""

from collections.abc import Collection
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self, Union, get_args, get_origin

import msgspec
from msgspec.structs import FieldInfo, fields

PositiveInt = Annotated[int, msgspec.Meta(gt=0)]

_Place = tuple[str | int, ...]
_MOST_SHOWN = 3
_YES, _NO = ("yes", "on", "y", "t"), ("no", "off", "n", "f")


class Mistake(NamedTuple):
    place: _Place
    reason: str


class Invalid(ValueError):
    def __init__(self, mistakes: list[Mistake]) -> None:
        self.mistakes = mistakes
        shown = (f"{'.'.join(map(str, place))}: {why}" if place else why for place, why in mistakes)
        super().__init__("; ".join([*shown][:_MOST_SHOWN]))

    @property
    def keys(self) -> set[str]:
        """Those at the top under which there is a mistake."""
        return {str(it.place[0]) for it in self.mistakes if it.place}


class Written(msgspec.Struct, frozen=True):
    """Only `parse` checks anything: the constructor takes its values on trust."""

    allows_other_keys: ClassVar[bool] = True

    @classmethod
    def parse(cls, written: object) -> Self:
        """Raises Invalid."""
        mistakes: list[Mistake] = []
        struct: Self = _read(cls, written, (), mistakes)
        if mistakes:
            raise Invalid(mistakes)
        return struct

    @classmethod
    def known_keys(cls) -> tuple[str, ...]:
        return cls.__struct_encode_fields__

    def check(self, given: Collection[str]) -> None:
        """Raises ValueError if values that are each sound do not go together. `given` has their names."""


def _read(kind: Any, value: Any, place: _Place, mistakes: list[Mistake]) -> Any:
    choices = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
    if kind is Any or (value is None and NoneType in choices):
        return value
    try:
        for choice in choices:
            container, items = get_origin(choice), get_args(choice)
            if isinstance(value, dict) and container is dict:
                return {key: _read(items[1], it, (*place, key), mistakes) for key, it in value.items()}
            if isinstance(value, list | tuple) and container in (list, tuple):
                return container(_read(items[0], it, (*place, at), mistakes) for at, it in enumerate(value))
            if isinstance(value, dict) and isinstance(choice, type) and issubclass(choice, Written):
                return _read_struct(choice, value, place, mistakes)
        return _read_scalar([it for it in choices if it is not NoneType], value)
    except ValueError as error:
        mistakes.append(Mistake(place, str(error)))
        return None


def _read_struct(kind: type[Written], written: dict[str, Any], place: _Place, mistakes: list[Mistake]) -> Any:
    known, values, earlier = _fields(kind), {}, len(mistakes)
    for key, field in known.items():
        if key in written:
            values[field.name] = _read(field.type, written[key], (*place, key), mistakes)
        elif field.required:
            mistakes.append(Mistake((*place, key), "It is required"))
    if not kind.allows_other_keys:
        mistakes += [Mistake((*place, key), "There is no such key") for key in written if key not in known]
    if len(mistakes) > earlier:
        return None
    struct = kind(**values)
    struct.check(values)
    return struct


def _read_scalar(choices: list[Any], value: Any) -> Any:
    if get_origin(choices[0]) is Literal:
        *others, last = allowed = get_args(choices[0])
        if value not in allowed:
            raise ValueError(f"Expected {', '.join(map(repr, others))} or {last!r}")
        return value
    types = {get_args(it)[0] if get_origin(it) is Annotated else it for it in choices}
    if isinstance(value, str):
        if bool in types and str not in types and value.lower() in (*_YES, *_NO):
            return value.lower() in _YES
    elif type(value) in (int, float) and str in types and type(value) not in types:
        value = str(value)
    return msgspec.convert(value, Union[tuple(choices)], strict=False)  # noqa: UP007  It is made at run time.


@cache
def _fields(kind: type[Written]) -> dict[str, FieldInfo]:
    return {it.encode_name: it for it in fields(kind)}

"""Mutates lines of JSON by their structure, since most changes to their bytes only break the syntax."""

import json
import random
from collections.abc import Callable, Iterator
from typing import Any

_AWKWARD = [
    *(None, True, False, 0, -1, 1.5, 2**63, 10**30, 1e308, [], {}, [None], [[]], [{}], {"": None}),
    *(
        "",
        " ",
        "\n",
        "\0",
        "\ud83d",
        "\u2028",
        "é",
        "\u00b2",
        "0",
        "-1",
        "inf",
        "{",
        "null",
        "[]",
        "../x",
        "x" * 300,
    ),
]


def json_lines(*messages: Any) -> bytes:
    return "\n".join(map(json.dumps, messages)).encode()


class Mutator:
    def __init__(self, seeds: list[bytes], mutate_bytes: Callable[[bytes, int], bytes]) -> None:
        self._mutate_bytes = mutate_bytes
        self._lines = sorted({line for seed in seeds for line in seed.split(b"\n")})
        members = [(key, holder[key]) for line in self._lines for holder, key in _places([_parse(line)])]
        self._members = [(key, json.dumps(value)) for key, value in members]
        self._values_by_key: dict[str | int, list[str]] = {}
        for key, text in self._members:
            self._values_by_key.setdefault(key, []).append(text)

    def mutate(self, data: bytes, max_size: int, seed: int) -> bytes:
        chance = random.Random(seed)
        lines = data.split(b"\n")
        place = chance.randrange(len(lines))
        match chance.randrange(10):
            case 0 | 1:
                return self._mutate_bytes(data, max_size)
            case 2:
                lines.insert(place, chance.choice(chance.choice([lines, self._lines])))
            case 3:
                moved = lines.pop(place)
                if chance.random() < 0.5:
                    lines.insert(chance.randint(0, len(lines)), moved)
            case _:
                lines[place] = self._mutate_line(lines[place], chance) or self._mutate_bytes(
                    lines[place], 512
                )
        return b"\n".join(lines)[:max_size]

    def _mutate_line(self, line: bytes, chance: random.Random) -> bytes | None:
        places = list(_places([_parse(line)]))
        if len(places) == 1:
            return None
        holder, key = chance.choice(places[1:])
        other_key, other_text = chance.choice(self._members)
        match chance.randrange(7):
            case 0:
                del holder[key]
            case 1 if isinstance(holder, dict):
                holder[str(other_key)] = json.loads(other_text)
            case 1:
                holder.append(holder[key])
            case 2 if isinstance(holder[key], str):
                text = holder[key].encode(errors="replace") or b"x"
                holder[key] = self._mutate_bytes(text, len(text) + 16).decode(errors="surrogateescape")
            case 3:
                holder[key] = json.loads(other_text)
            case 4:
                holder[key] = json.loads(chance.choice(self._values_by_key.get(key, [other_text])))
            case _:
                holder[key] = chance.choice(_AWKWARD)
        return json.dumps(places[0][0][0]).encode()


def _parse(line: bytes) -> Any:
    try:
        return json.loads(line) if line.count(b"[") + line.count(b"{") < 300 else None
    except ValueError:
        return None


def _places(holder: Any) -> Iterator[tuple[Any, str | int]]:
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])

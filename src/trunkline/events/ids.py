"""Ids that are unique in a session, whatever an engine reuses."""

import secrets


def new_id(kind: str) -> str:
    return f"{kind}_{secrets.token_hex(8)}"


class UniqueIds:
    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def __contains__(self, claimed: str) -> bool:
        return claimed in self._uses

    def claim(self, wanted: str) -> str:
        """`wanted` itself the first time, and with a number after that."""
        unique = wanted
        while unique in self._uses:
            self._uses[wanted] += 1
            unique = f"{wanted}#{self._uses[wanted]}"
        self._uses[unique] = 1
        return unique

"""Servers' instructions, for a handshake that cannot wait for them.

A client reads instructions only in the handshake, which on stdio comes before any server is up. So each
server's last ones are kept on disk. They are only a cache: deleting them loses nothing.
"""

import contextlib
import hashlib
from pathlib import Path

from trunkline.config.folders import state_folder
from trunkline.hub.roster import Member
from trunkline.wire import codec


def gather(members: list[Member]) -> str | None:
    texts = [it.server.instructions if it.server.starts else _recall(it) for it in members]
    sections = [
        f"# Server {member.name}, whose tools begin with {member.prefix}__\n\n{text}"
        if member.prefix
        else text
        for member, text in zip(members, texts, strict=True)
        if text
    ]
    return "\n\n".join(sections) or None


def remember(member: Member) -> None:
    text, path = member.server.instructions or "", _path(member)
    if text != _recall(member):
        with contextlib.suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8", errors="replace")


def _recall(member: Member) -> str:
    try:
        return _path(member).read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def _path(member: Member) -> Path:
    key = hashlib.sha256(codec.encode([member.name, *member.server.target.identity])).hexdigest()[:32]
    return state_folder() / "instructions" / key

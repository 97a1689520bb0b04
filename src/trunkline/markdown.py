"""Editors draw content as Markdown. What a tool or a server wrote has to stay text there."""

import re

# An underscore inside a word has no meaning, and tool names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]<>#|~&]|(?<!\w)_+|(?<!_)_+(?!\w)")


def fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"```+", text))])
    return f"{fence}{language}\n{text.removesuffix(chr(10))}\n{fence}"


def code(line: str) -> str:
    ticks = "`" * max([1, *(len(run) + 1 for run in re.findall(r"`+", line))])
    return f"{ticks} {line} {ticks}" if "`" in line else f"`{line}`"


def escaped(text: str) -> str:
    plain = _MARKUP.sub(lambda match: "".join(f"\\{character}" for character in match[0]), text)
    return plain.replace("\n", "  \n")


def written(path: str, text: str) -> str:
    """In place of a diff that cannot be made."""
    return f"The old text of {code(path)} is unknown. The new text is:\n\n{fenced(text)}"

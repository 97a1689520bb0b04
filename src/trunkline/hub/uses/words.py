"""The words of one simple command, and the further commands that some programs run from theirs."""

import os
import re
from collections.abc import Iterator, Sequence

from msgspec import Struct, field

SUBSTITUTED = "\0"
"""Stands for a `$(…)`, whose commands have been taken out."""

_VARIABLE = r"\$(?:\w+|[?$!#@*-]|\{\w+\})|\0"
_QUOTED = rf"""'[^'\0]*'|"(?:[^"\\`$\0]|\\[^\0]|{_VARIABLE}|\$(?=[ "]))*+"|\\[^\n\0]"""
_PIECE = re.compile(rf"""{_QUOTED}|{_VARIABLE}|[^ \t\n'"\\`$;&|<>()\0]+""", re.ASCII)
_TOKEN = re.compile(
    rf"(?P<arrow>\d?(?:<<<|<<-?|>>|[<>]&|>\||[<>])|&>>?)?[ \t]*(?!#)(?P<word>(?:{_PIECE.pattern})++)"
    r"(?:[ \t](?:[ \t]|\\\n)*+)?",
    re.ASCII,
)
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\+?=", re.ASCII)
_EXPANDS = re.compile(r".*[*?]|[^\[]*+\[.*\]|[^{]*+\{.*(?:,|\.\.)|=[^=]", re.DOTALL)
# A shell evaluates what these are set to.
_EVALUATED = re.compile(r"S?RANDOM|OPTIND|HISTCMD|SECONDS|MAILCHECK|PS\d|ENV|BASH\w*|SHELLOPTS")
_SHELLS = re.compile(r"(r?ba|da|a|z|m?k|t?c|fi|ya|pw)?sh|source|\.")
_HIDING = re.compile(
    r"eval|trap|alias|let|declare|typeset|local|readonly|read|mapfile|readarray|getopts|unset|hash|enable|fc"
    r"|compgen|complete|bind|shopt|setopt|emulate|su|runuser|watch|parallel|script|flock|chroot|unshare|nsenter"
    r"|strace|ltrace|taskset|chrt"
    # Keywords, where the grammar took one for a program.
    r"|[!{}]|\[\[|if|then|elif|else|fi|for|select|while|until|do|done|case|esac|function|coproc|repeat"
)
_WRAPPERS = {
    **dict.fromkeys(("builtin", "busybox", "command", "doas", "env", "exec", "ionice", "nice", "noglob"), ""),
    **dict.fromkeys(("nocorrect", "nohup", "setsid", "sudo", "time"), ""),
    "stdbuf": r"-[ioe]\w+",
    "timeout": r"[\d.]+[smhd]?",
    "xargs": r"-[0rt]+|-[nPL]\d+",
}
"""Each runs the command that follows it, after any words that match."""
_FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")
_MOST_WRAPPERS = 8


class Command(Struct, frozen=True):
    words: tuple[str, ...]
    """Without their quotes."""
    known: int
    """How many come before the first that is settled only when it runs, such as `*.py` or `$X`."""

    @property
    def is_known(self) -> bool:
        return self.known == len(self.words)

    def part(self, start: int, end: int | None = None) -> "Command":
        words = self.words[start:end]
        return Command(words, max(0, min(self.known - start, len(words))))


class Line(Struct):
    commands: list[Command] = field(default_factory=list)
    is_plain: bool = True
    """It has no assignment, substitution or redirection to a file."""
    hides: bool = False
    """It may run a command that is not among `commands`."""
    runs_script: bool = False

    def add(self, text: str) -> list[tuple[str, bool]]:
        """One simple command. Returns the end mark of each here-document, and whether that is quoted."""
        words, marks, position, is_last = list[str](), [], 0, False
        while token := _TOKEN.match(text, position):
            arrow, word, position = token["arrow"] or "", token["word"], token.end()
            # Shells differ on `10>x`, on `{name}>x`, and on words after `&>x`.
            is_number = word.isdigit() or word.endswith("}")
            self.hides |= is_number and text.startswith(("<", ">"), token.end("word"))
            self.hides |= is_last and not arrow
            is_last |= arrow.startswith("&")
            self.is_plain &= not _has_variable(word)
            if arrow.lstrip("0123456789") in ("<<", "<<-"):
                marks.append((_unquoted(word), word != _unquoted(word)))
                self.hides |= not re.fullmatch(r"""(['"]?)[\w-]+\1""", word)
                self.is_plain = False
            elif arrow.endswith("&"):
                self.hides |= not re.fullmatch(r"[0-9-]", word)  # Bash expands any other word twice.
            elif arrow:
                self.is_plain &= word == "/dev/null"
            elif words or not self.assigns(word):
                words.append(word)
        if position < len(text):
            self.hides = True
            words += text[position:].split()
        if words:
            known = next((at for at, word in enumerate(words) if _expands(word)), len(words))
            self._add_with_wrapped(Command(tuple(map(_unquoted, words)), known), _MOST_WRAPPERS)
        return marks

    def assigns(self, word: str) -> bool:
        if found := _ASSIGNMENT.match(word):
            self.is_plain = False
            self.hides |= bool(_EVALUATED.fullmatch(found[1]))
        return bool(found)

    def _add_with_wrapped(self, command: Command, depth: int) -> None:
        self.commands.append(command)
        program, *arguments = command.words
        name = os.path.basename(program).lower()  # Many disks ignore case.
        # In `a[ b ]=c`, bash reads on to the closing bracket.
        self.hides |= "[" in program[1:]
        if not (command.known and depth) or _HIDING.fullmatch(name) or name.startswith(("~", "%")):
            self.hides = True
        elif _SHELLS.fullmatch(name):
            script = arguments[0] if command.known > 1 else "-"
            self.hides |= script.startswith(("-", "+")) or bool(re.search(r"\b(dev|proc|fd|stdin)\b", script))
            self.runs_script = True
        elif name == "export":
            self.is_plain = False
            self.hides |= not all(self.assigns(it) or it.isidentifier() for it in arguments)
        elif name == "set":
            self.hides |= not all(re.fullmatch(r"[-+][euxo]+|pipefail", it) for it in arguments)
        elif name in ("test", "[", "wait", "jobs"):  # Each has an option that evaluates a word.
            options = "-v" if name in ("test", "[") else "-.*"
            self.hides |= not command.is_known or any(re.fullmatch(options, it) for it in arguments)
        elif name == "printf" and arguments:
            self.hides |= command.known < 2 or arguments[0].startswith("-v")
        elif name == "find" or (name in _WRAPPERS and command.words[:2] != ("command", "-v")):
            for inner in self._run_by_find(command) if name == "find" else self._wrapped(name, command):
                self._add_with_wrapped(inner, depth - 1)

    def _wrapped(self, name: str, command: Command) -> Iterator[Command]:
        for at, word in enumerate(command.words[1:], 1):
            self.hides |= at >= command.known
            if self.assigns(word) or (word and re.fullmatch(_WRAPPERS[name], word)):
                continue
            if word.startswith("-") or "=" in word:  # It may take a value, or be a whole command line.
                self.hides = True
                continue
            inner = command.part(at)
            yield Command((*inner.words, "…"), inner.known) if name == "xargs" else inner
            return
        self.hides |= name == "xargs"

    def _run_by_find(self, command: Command) -> Iterator[Command]:
        self.hides |= not command.is_known
        starts = [at + 1 for at, word in enumerate(command.words) if word in _FIND_ACTIONS]
        self.hides |= len(starts) > _MOST_WRAPPERS
        for start in starts[:_MOST_WRAPPERS]:
            rest = command.words[start:]
            inner = command.part(start, start + rest.index(";") if ";" in rest else None)
            if inner.words:
                yield Command(inner.words, _count_before_file(inner.words[: inner.known]))


def _count_before_file(words: Sequence[str]) -> int:
    return next((at for at, word in enumerate(words) if "{}" in word), len(words))


def _has_variable(word: str) -> bool:
    unescaped = (re.sub(r"\\.", "", it, flags=re.DOTALL) for it in _PIECE.findall(word) if it[0] != "'")
    return any(re.search(_VARIABLE, it) for it in unescaped)


def _expands(word: str) -> bool:
    bare = "".join("_" if it[0] in "'\"\\" else it for it in _PIECE.findall(word))
    return _has_variable(word) or bool(_EXPANDS.match(bare))


def _unquoted(word: str) -> str:
    def bare(piece: re.Match[str]) -> str:
        match (text := piece[0])[0]:
            case "'":
                return text[1:-1]
            case '"':
                return re.sub(r'\\(?:([$`"\\])|\n)', r"\1", text[1:-1])
        return text.removeprefix("\\")

    return _PIECE.sub(bare, word).replace(SUBSTITUTED, "$(…)")

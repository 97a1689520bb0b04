"""Finds the simple commands in a line, with tree-sitter's grammar for bash.

That grammar is made for editors, and forgives what a shell reads otherwise: to it, a backslash can join two
lines that bash keeps apart. So its tree only says where to look. Every byte must then be accounted for as a
word, an operator, a comment or a here-document, or the line counts as hiding its commands.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from trunkline.hub.uses.words import SUBSTITUTED, Line

LONGEST_LINE = 64 * 1024
_MOST_OPERATORS = 2000  # The grammar recovers from a mistake in quadratic time.
_DEEPEST = 16

_GROUPS = {
    *("list", "pipeline", "subshell", "compound_statement", "redirected_statement", "negated_command"),
    *("if_statement", "elif_clause", "else_clause", "while_statement", "for_statement", "do_group"),
    *("heredoc_redirect", "variable_assignments"),
}
_OPERATORS = {";", "&", "&&", "||", "|", "|&", "(", ")"}
_KEYWORDS = {"!", "{", "}", "if", "then", "elif", "else", "fi", "while", "until", "do", "done"}
_NOT_FOLLOWED = {"ERROR", "function_definition", "case_statement", "case_item", "c_style_for_statement"}
_SUBSTITUTIONS = ("command_substitution", "process_substitution")
_BLANKS = re.compile(rb"(?:[ \t](?:[ \t]|\\\n)*+)?")
_GAP = re.compile(rb"(?:[ \t\n](?:[ \t\n]|\\\n)*+)?")
_LOOP = re.compile(r"for[ \t]+(\w+)[ \t]+in(?![^ \t])(.*)", re.DOTALL)


def parse(text: str) -> Line:
    line = Line()
    is_too_big = len(text) > LONGEST_LINE or sum(map(text.count, "|&;()<>")) > _MOST_OPERATORS
    if is_too_big or not text.strip() or SUBSTITUTED in text:
        return Line(hides=True)
    source = text.encode(errors="replace")
    root = _parser().parse(source).root_node
    line.hides = root.has_error or source.decode() != text
    _Reader(source, line, 0, _DEEPEST).read(root.children, len(source))
    # It could write the script that it runs.
    line.hides |= line.runs_script and not line.is_plain
    return line


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))


class _Reader:
    """Reads one list of commands: the whole line, or the inside of a substitution."""

    def __init__(self, source: bytes, line: Line, start: int, depth: int) -> None:
        self._source = source
        self._line = line
        self._at = start
        self._depth = depth
        self._command = b""
        """The text so far of the simple command that is being read."""
        self._marks: list[tuple[str, bool]] = []

    def read(self, nodes: Sequence[Node], end: int) -> None:
        for node in self._parts(nodes):
            if node.type == "heredoc_end":
                self._skip_document(node.end_byte)
                continue
            follows_word = self._skip_to(node.start_byte)
            if node.type == "comment" or node.type in _OPERATORS or node.type in _KEYWORDS:
                self._require(self._is_as_in_shell(node, follows_word))
                self._end_command()
            else:
                self._command += self._without_substitutions(node)
            self._at = node.end_byte
        self._skip_to(end)
        self._end_command()
        self._require(not self._marks)

    def _parts(self, nodes: Sequence[Node]) -> Iterator[Node]:
        left = list(reversed(nodes))
        while left:
            node = left.pop()
            self._require(node.type not in _NOT_FOLLOWED)
            if node.type in _GROUPS or (node.type in _NOT_FOLLOWED and node.children):
                left += reversed(node.children)
            elif node.type == "heredoc_body":
                self._without_substitutions(node)
            else:
                yield node

    def _skip_to(self, start: int) -> bool:
        """Whether a simple command is still open there."""
        gap = self._source[self._at : start]
        self._require(start >= self._at and _GAP.fullmatch(gap))
        if _BLANKS.fullmatch(gap):
            self._command += gap if self._command else b""
        else:
            self._end_command()
            self._require(not self._marks)
        return bool(self._command)

    def _is_as_in_shell(self, node: Node, follows_word: bool) -> bool:
        start, end = node.start_byte, node.end_byte
        text, after = self._source[start:end], self._source[end : end + 1]
        if node.type == "comment":
            is_apart = not follows_word or start > self._at
            return is_apart and text.startswith(b"#") and b"\n" not in text and after in b"\n"
        if text != node.type.encode():
            return False
        if node.type in _KEYWORDS:
            return not follows_word and after in b" \t\n;&|)"
        if node.type == "(":
            return not follows_word and after != b"("
        return node.type == ")" or after not in (b";", b"&", b"|", b">")

    def _end_command(self) -> None:
        text, self._command = self._command.decode(errors="replace"), b""
        if loop := _LOOP.fullmatch(text):
            self._require(self._line.assigns(f"{loop[1]}="))
            (values := Line()).add(f":{loop[2]}")
            self._require(not values.hides)
        elif text:
            self._marks += self._line.add(text)

    def _skip_document(self, end: int) -> None:
        self._end_command()
        first, *lines = self._source[self._at : end].decode(errors="replace").split("\n")
        marks, self._marks, self._at = self._marks, [], end
        if len(marks) != 1 or not lines or first.strip(" \t") or self._source[end : end + 1] not in b"\n":
            self._require(False)
            return
        (mark, is_quoted), body = marks[0], lines[:-1]
        self._require(lines[-1] == mark and not any(it.lstrip("\t").startswith(mark) for it in body))
        self._require(is_quoted or not any(re.search(r"[`\\]|\$[({\[]", it) for it in body))

    def _without_substitutions(self, node: Node) -> bytes:
        """The node's text, once the commands within it have been read."""
        text, at, left = b"", node.start_byte, [node]
        while left:
            if (inner := left.pop()).type not in _SUBSTITUTIONS:
                left += reversed(inner.children)
                continue
            start, end = inner.start_byte, inner.end_byte
            opening = self._source[start : start + 3]
            self._require(
                self._depth and re.match(rb"[$<>]\([^(]", opening) and self._source[end - 1] == ord(")")
            )
            if self._depth and len(parts := inner.children) > 2:
                reader = _Reader(self._source, self._line, parts[0].end_byte, self._depth - 1)
                reader.read(parts[1:-1], end - 1)
                self._require(parts[0].end_byte == start + 2)
            else:
                self._require(False)
            text, at = text + self._source[at:start] + SUBSTITUTED.encode(), end
        return text + self._source[at : node.end_byte]

    def _require(self, condition: object) -> None:
        if not condition:
            self._line.hides = True

"""Takes a use of an engine's own tool apart, into what must each be allowed, and finds the rule for each."""

import shlex
from collections.abc import Collection, Iterator
from pathlib import Path

from msgspec import Struct

from trunkline.config.entries import Action
from trunkline.hub import rules
from trunkline.hub.calls.gate import WHOLE_PROJECT, Need
from trunkline.hub.rules import RulesByFile
from trunkline.hub.uses import commands, shell
from trunkline.hub.uses.paths import PathPattern, is_protected, place_of
from trunkline.hub.uses.words import Command
from trunkline.interfaces.permissions import Use, UseKind

# Package managers fill these with hard links.
_PACKAGE_FOLDERS = {"node_modules", "site-packages"}


class Policy(Struct, frozen=True):
    rules_by_file: RulesByFile
    project: Path
    """With no links in it."""
    config_files: Collection[Path] = ()

    def needs_of(self, use: Use) -> Iterator[Need]:
        if use.command is not None:
            yield from self._of_line(use.command)
        for written in use.edits:
            yield self._of_path("edit", written)
        for written in use.reads if use.engine_asks or self._has("read", "ask", "deny") else ():
            need = self._of_path("read", written)
            if use.engine_asks or need.rule or need.is_hidden:
                yield need

    def _of_line(self, text: str) -> list[Need]:
        line = shell.parse(text)
        parts = [self._of_command(it) for it in line.commands]
        if parts and line.is_plain and not line.hides:
            return parts
        rule = rules.strictest([None, *(it.rule for it in parts)])
        is_hidden = any(it.is_hidden for it in parts) or (line.hides and self._has("command", "deny"))
        return [Need("command", text, rule, _if_shown_whole(text), is_hidden)]

    def _of_command(self, command: Command) -> Need:
        rule, doubts = rules.rule_for_use(
            self.rules_by_file,
            "command",
            lambda pattern, action: commands.surely_matches(pattern, command, restricts=action != "allow"),
            lambda pattern: commands.may_match(pattern, command),
        )
        text = shlex.join(command.words)
        # A wide "always" must not lift a narrower `ask`.
        scope = None if rule == "ask" else commands.prefix_of(command)
        scope = scope or (_if_shown_whole(text) if command.is_known else None)
        return Need(
            "command", text if command.is_known else f"{text}\0{command.known}", rule, scope, "deny" in doubts
        )

    def _of_path(self, kind: UseKind, written: str) -> Need:
        if (place := place_of(written, self.project)) is None:
            return Need(kind, "", "ask" if self._has(kind, "ask") else None, None, self._has(kind, "deny"))
        is_guarded = kind == "edit" and is_protected(place, self.project, self.config_files, or_above=True)
        is_shared = place.has_other_names and (
            kind == "edit" or any(_PACKAGE_FOLDERS.isdisjoint(it.parts) for it in place.real)
        )
        moves_files = kind == "edit" and place.is_folder

        def matches(written: str, action: Action) -> bool:
            pattern = PathPattern(written, self.project)
            if action != "allow":
                return pattern.touches(place)
            # A wide pattern is not meant for settings, nor for a file that is somewhere else too.
            start = place_of(pattern.start, self.project) if is_guarded else None
            is_meant = not is_guarded or bool(start and is_protected(start, self.project, self.config_files))
            return is_meant and not is_shared and pattern.holds(place)

        def may_match(written: str) -> bool:
            return is_shared or (moves_files and PathPattern(written, self.project).may_be_below(place))

        rule, doubts = rules.rule_for_use(self.rules_by_file, kind, matches, may_match)
        subject = "\0".join(sorted(map(str, place.real)))
        if is_guarded or is_shared or len(place.real) > 1:
            scope = None
        else:
            scope = WHOLE_PROJECT if rule != "ask" and place.is_inside(self.project) else subject
        return Need(kind, subject, rule, scope, "deny" in doubts)

    def _has(self, kind: UseKind, *actions: Action) -> bool:
        return any(getattr(it, kind) and it.action in actions for file in self.rules_by_file for it in file)


def _if_shown_whole(text: str) -> str | None:
    return text if 0 < len(text) <= commands.LONGEST_SCOPE and text.isprintable() else None

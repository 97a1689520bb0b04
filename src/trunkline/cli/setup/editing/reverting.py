"""Takes our changes out of settings that others have changed since. No I/O."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from trunkline.config.hosts.host import Keys
from trunkline.config.hosts.launch import has_args, set_words, url_of, words_of, wrap_in
from trunkline.config.hosts.tables import Table

ABSENT: Any = object()


def differences(old: Table, new: Table, outer: Keys = ()) -> Iterator[tuple[Keys, Any, Any]]:
    """Each place where they differ, with both values. Either may be ABSENT."""
    for key in new | old:
        was, now = old.get(key, ABSENT), new.get(key, ABSENT)
        if was == now:
            continue
        if isinstance(was, dict) and isinstance(now, dict):
            yield from differences(was, now, (*outer, key))
        else:
            yield (*outer, key), was, now


def reverted(before: Any, after: Any, now: Any) -> Any:
    """`now`, without the change from `before` to `after`. Where both changed one value, `now` wins."""
    if before == after or (now is ABSENT and after is not ABSENT):
        return now
    if now == after:
        return before
    if isinstance(after, dict) and isinstance(now, dict):
        # What is added to our own entry means nothing without it.
        if before is ABSENT and (words_of(after) or url_of(after)):
            return ABSENT
        kept = _table(before if isinstance(before, dict) else {}, after, now)
        return kept if kept or isinstance(before, dict) else before
    if isinstance(after, list) and isinstance(now, list):
        items = _list(before if isinstance(before, list) else [], after, now)
        return items if items or isinstance(before, list) else before
    return now


def _table(before: Table, after: Table, now: Table) -> Table:
    if wrap_in(after) and words_of(before) and not wrap_in(before):
        after, now = _unwrapped(after, before), _unwrapped(now, before)
    kept = {}
    for key in now | before:
        known_as = key
        if key not in after and (copied := wrap_in(now.get(key))) and copied.name in before:
            known_as = copied.name or key  # The user renamed or copied an entry that we wrapped.
        value = reverted(before.get(known_as, ABSENT), after.get(known_as, ABSENT), now.get(key, ABSENT))
        if value is not ABSENT:
            kept[key] = value
    return kept


def _unwrapped(entry: Table, original: Table) -> Table:
    """A command and its arguments are one setting: the server's may have been edited inside the wrap."""
    if wrap := wrap_in(entry):
        set_words(entry := deepcopy(entry), wrap.server, keeps_empty_args=has_args(original))
    return entry


def _list(before: list[Any], after: list[Any], now: list[Any]) -> list[Any]:
    items = list(now)
    for item in after:
        if item in items and items.count(item) > now.count(item) - after.count(item) + before.count(item):
            items.remove(item)
    for index, item in enumerate(before):
        if item not in after and item not in items:
            items.insert(index, item)
    return items

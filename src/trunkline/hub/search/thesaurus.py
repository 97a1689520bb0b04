"""Other ways to say a word or phrase, in English and Chinese."""

from collections.abc import Callable
from importlib.resources import files

Stem = Callable[[list[str]], list[str]]


def read_thesaurus(stem: Stem) -> dict[str, list[str]]:
    """Keyed by stemmed phrases, so that "folders" finds what "folder" does."""
    entries: list[tuple[str, list[str]]] = []
    for line in files(__package__).joinpath("thesaurus.txt").read_text("utf-8").splitlines():
        if line and not line.startswith("#"):
            phrases, _, broader = line.partition(" > ")
            entries += [(phrase, (broader or phrases).split(", ")) for phrase in phrases.split(", ")]
    thesaurus: dict[str, list[str]] = {}
    for key, (phrase, others) in zip(stem([phrase for phrase, _ in entries]), entries, strict=True):
        thesaurus.setdefault(key, []).extend(other for other in others if other != phrase)
    return thesaurus

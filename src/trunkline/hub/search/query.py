"""Turns a query into ideas: what each word may stand for, as an example, a misspelling or a synonym."""

import re
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from importlib.resources import files
from itertools import islice
from string import ascii_lowercase

from trunkline.hub.search.fields import STOP_WORDS, is_unspaced, runs_of, squashed, words_of

_TOKEN = re.compile(r"[\w~./\\][\w~./\\:?=&%#-]*\w", re.ASCII)
_EXTENSION = re.compile(r"\w\.([a-z][a-z0-9]{1,3})$")
_LIBRARY = re.compile(r"[A-Z]\w+\.js")
_DOMAINS = frozenset({"com", "org", "net", "io", "dev", "ai", "cn", "edu", "gov"})


def with_kinds_for_examples(query: str, tool_names: Container[str]) -> tuple[str, list[str]]:
    """Gives `Open file md` and `notes.md` for `Open notes.md`. A tool's name, squashed, is no example."""
    examples = []

    def replace(token: re.Match[str]) -> str:
        if kind := squashed(token[0]) not in tool_names and _kind_of(token[0]):
            examples.append(token[0])
        return f" {kind} " if kind else token[0]

    return _TOKEN.sub(replace, query), examples


def _kind_of(token: str) -> str | None:
    if "://" in token or token.startswith("www."):
        return "url"
    if found := _EXTENSION.search(token):
        return None if found[1] in _DOMAINS or _LIBRARY.fullmatch(token) else f"file {found[1]}"
    return "file directory" if token.startswith(("/", "~/", "./", "../")) else None


_GUESSED_LENGTHS = range(4, 25)
_SHORTEST_PART = 3
_GUESSES = 4


class Vocabulary:
    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()

    def __contains__(self, word: str) -> bool:
        return word in self._uses

    def add(self, words: Iterable[str]) -> None:
        self._uses.update(words)

    def remove(self, words: Iterable[str]) -> None:
        for word in words:
            self._uses[word] -= 1
            if not self._uses[word]:
                del self._uses[word]

    def respellings(self, word: str) -> list[str]:
        """Known words one slip of the finger away, and pairs of known words that were run together."""
        if len(word) not in _GUESSED_LENGTHS:
            return []
        guesses = []
        for cut in range(len(word) + 1):
            head, tail = word[:cut], word[cut:]
            slips = [head + tail[1:], head + tail[1:2] + tail[:1] + tail[2:]]
            slips += [head + letter + rest for letter in ascii_lowercase for rest in (tail, tail[1:])]
            guesses += [slip for slip in slips if slip in self._uses]
            if min(len(head), len(tail)) >= _SHORTEST_PART and head in self and tail in self:
                guesses.append(f"{head} {tail}")
        return sorted(set(guesses), key=lambda guess: (-self._uses[guess], guess))[:_GUESSES]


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


_QUERY_CHARS = 1000
_IDEAS = 48
_PHRASE_WORDS = 3
_WORD_CHARACTERS = 5
_SHORTEST_PREFIX = 4
_INFIX = "个"
"""Spoken Chinese puts it inside a word: 截个屏 is 截屏."""

_SYNONYM = 0.65
_TRANSLATION = 0.9
_RESPELLING = 0.6
_COMPLETION = 0.5
_OTHER_CUT = 0.5
_EXAMPLE = 0.4

Idea = dict[str, float]
"""Wordings of one thing that was asked for, each with the share of its score that counts.

A wording that ends in `*` is the start of a word.
"""


class QueryReader:
    def __init__(self, stem: Stem, vocabulary: Vocabulary) -> None:
        self._stem = stem
        self._vocabulary = vocabulary
        self._thesaurus = read_thesaurus(stem)

    def ideas(self, query: str, tool_names: Container[str]) -> list[Idea]:
        query, examples = with_kinds_for_examples(query[:_QUERY_CHARS], tool_names)
        ideas = self._ideas_in(query)
        ideas += [
            {wording: share * _EXAMPLE for wording, share in idea.items()}
            for idea in self._ideas_in(" ".join(examples))
            if idea not in ideas
        ]
        return ideas[:_IDEAS]

    def _ideas_in(self, text: str) -> list[Idea]:
        runs = runs_of(text)
        runs += [run.replace(_INFIX, "") for run in runs if _INFIX in run[1:-1]]
        words = (word for run in runs for word in (self._cut(run) if is_unspaced(run) else words_of(run)))
        phrases = [word for word in dict.fromkeys(words) if word not in STOP_WORDS]
        phrases += dict.fromkeys(_neighbours(runs))
        ideas = list(islice(filter(None, map(self._idea, phrases, self._stem(phrases))), _IDEAS))
        # A cut can go through a word: 火车站 holds 车站 as well as 火车.
        pairs = dict.fromkeys(pair for run in runs if is_unspaced(run) for pair in words_of(run))
        taken = STOP_WORDS.union(*ideas)
        return ideas + [{pair: _OTHER_CUT} for pair in pairs if pair not in taken]

    def _idea(self, phrase: str, stem: str) -> Idea:
        idea = {
            other: _SYNONYM if is_unspaced(other) == is_unspaced(phrase) else _TRANSLATION
            for other in self._thesaurus.get(stem, [])
        }
        if " " in phrase:
            joined = phrase.replace(" ", "")
            return idea | {joined: 1} if joined in self._vocabulary else idea
        if is_unspaced(phrase):
            if len(phrase) == 1:  # The index holds pairs.
                idea[f"{phrase}*"] = _COMPLETION
        elif not idea and phrase not in self._vocabulary:
            idea = dict.fromkeys(self._vocabulary.respellings(phrase), _RESPELLING)
            if len(phrase) >= _SHORTEST_PREFIX:
                idea[f"{phrase}*"] = _COMPLETION
        return idea | {phrase: 1}

    def _cut(self, run: str) -> Iterator[str]:
        """Chinese, as the longest known word at each point and as pairs of characters in between."""
        start = 0
        while start < len(run):
            candidates = (run[start : start + length] for length in range(_WORD_CHARACTERS, 0, -1))
            known = next((word for word in candidates if word in self._thesaurus or word in STOP_WORDS), "")
            if known:
                yield known
            if len(known) < 2 and (start + 1 < len(run) or start == 0):
                yield run[start : start + 2]
            start += len(known) or 1


def _neighbours(runs: list[str]) -> Iterator[str]:
    for length in range(2, _PHRASE_WORDS + 1):
        for start in range(len(runs) - length + 1):
            yield " ".join(runs[start : start + length]).lower()

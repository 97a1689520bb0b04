"""Turns a query into ideas: what each of its words may stand for in a tool's definition."""

from collections.abc import Iterator

from trunkline.hub.search.spelling import Vocabulary
from trunkline.hub.search.thesaurus import Stem, read_thesaurus
from trunkline.hub.search.words import STOP_WORDS, is_unspaced, runs_of, words_of

_QUERY_CHARS = 1000
_IDEAS = 48
_PHRASE_WORDS = 3
_PHRASE_CHARACTERS = 4

_SYNONYM = 0.6
_TRANSLATION = 0.8
_RESPELLING = 0.7

Idea = dict[str, float]
"""Wordings of one thing that was asked for, each with the share of its score that counts."""


class QueryReader:
    def __init__(self, stem: Stem, vocabulary: Vocabulary) -> None:
        self._stem = stem
        self._vocabulary = vocabulary
        self._thesaurus = read_thesaurus(stem)

    def ideas(self, query: str) -> list[Idea]:
        query = query[:_QUERY_CHARS]
        words = words_of(query)
        ideas = {word: {word: 1.0} for word in words if word not in STOP_WORDS}
        ideas = dict(list(ideas.items())[:_IDEAS])
        phrases = list(dict.fromkeys([*ideas, *self._phrases(runs_of(query.lower()))]))
        for phrase, stem in zip(phrases, self._stem(phrases), strict=True):
            if others := self._thesaurus.get(stem):
                idea = ideas.setdefault(phrase, {})
                for other in others:
                    idea.setdefault(other, _SYNONYM if is_unspaced(other) == is_unspaced(phrase) else _TRANSLATION)
            elif phrase in ideas and not is_unspaced(phrase):
                ideas[phrase] |= dict.fromkeys(self._vocabulary.respellings(phrase), _RESPELLING)
            if " " in phrase and (joined := phrase.replace(" ", "")) in self._vocabulary:
                ideas.setdefault(phrase, {})[joined] = 1.0
        return list(ideas.values())[: 2 * _IDEAS]

    def _phrases(self, runs: list[str]) -> Iterator[str]:
        for start, run in enumerate(runs):
            if is_unspaced(run):
                yield from self._known_words(run)
            else:
                for end in range(start + 2, min(start + _PHRASE_WORDS, len(runs)) + 1):
                    yield " ".join(runs[start:end])

    def _known_words(self, run: str) -> Iterator[str]:
        """The longest word of the thesaurus at each point, so that 文件夹 is not also read as 文件."""
        while run:
            candidates = (run[:length] for length in range(_PHRASE_CHARACTERS, 0, -1))
            word = next((word for word in candidates if word in self._thesaurus), "")
            if word:
                yield word
            run = run[len(word) or 1 :]

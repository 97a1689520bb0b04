"""Turns a query into ideas: what each of its words may stand for in a tool's definition."""

from collections.abc import Container, Iterator
from itertools import islice

from trunkline.hub.search.examples import with_kinds_for_examples
from trunkline.hub.search.spelling import Vocabulary
from trunkline.hub.search.thesaurus import Stem, read_thesaurus
from trunkline.hub.search.words import STOP_WORDS, is_unspaced, runs_of, words_of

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

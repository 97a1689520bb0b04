"""Guesses what a word that no tool uses was meant to be."""

from collections import Counter
from collections.abc import Iterable
from string import ascii_lowercase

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

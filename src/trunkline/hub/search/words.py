"""Cuts names, prose and queries into the same words."""

import re
import unicodedata

_IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003134f"
_RUN = re.compile(rf"[{_IDEOGRAPHS}]+|[^\W_{_IDEOGRAPHS}]+")
_UNSPACED = re.compile(rf"[{_IDEOGRAPHS}]")
_CASE_CHANGE = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")

STOP_WORDS = frozenset(
    """a about am an and any are as at be been being but by can could d did do does for from had has have he
    her here him his how i if in into is it its just let ll m may me might my need of on one or our please
    re s shall she should so some someone something t than that the their them then there these they this
    those to us ve want was we were what when where which who whom why will with would you your
    一下 一个 一条 一些 什么 哪些 这个 那个 帮我 我的 我想 我要 可以 怎么 如何 关于 是否 请问""".split()  # noqa: SIM905
)


def is_unspaced(word: str) -> bool:
    return _UNSPACED.match(word) is not None


def runs_of(text: str) -> list[str]:
    """Stretches of letters and digits, in their own case, cut also where Chinese meets another script."""
    return _RUN.findall(unicodedata.normalize("NFKC", text))


def squashed(name: str) -> str:
    """The same for every way to case and punctuate it."""
    return "".join(runs_of(name)).lower()


def words_of(text: str) -> list[str]:
    """Chinese has no spaces, so each pair of neighbouring characters counts as a word."""
    words = []
    for run in runs_of(text):
        if is_unspaced(run):
            words += [run[start : start + 2] for start in range(len(run) - 1)] or [run]
            continue
        words.append(run.lower())
        # The whole is kept beside its parts: "GitHub" is also written "github".
        if not run.islower() and len(parts := _CASE_CHANGE.split(run)) > 1:
            words += [part.lower() for part in parts]
    return words

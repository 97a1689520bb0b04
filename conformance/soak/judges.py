"""What the soak must not find."""

from collections import Counter

from conformance.soak.gateway import Footprint
from trunkline.events.laws import check_laws

RUNS_ALLOWED = {"answered": (1,), "yes": (1,), "no": (0,), "held": (0,), "unknown": (0, 1)}
HELD = "trunkline/held"
# The allocator and SQLite's cache move a little, and a thread pool may add a worker.
SLACK = Footprint(resident_kib=4096, descriptors=0, threads=1, processes=0)


def verdict_in(failure):
    if failure is None:
        return "answered"
    assert failure["safeToRetry"] == (failure["delivered"] == "no"), failure
    return failure["delivered"]


def verdict_of_result(number, result):
    if HELD in result.get("_meta", {}):
        return "held"
    failure = result.get("_meta", {}).get("trunkline/failure")
    assert failure or result["content"][0]["text"] == str(number), f"call {number} got {result}"
    return verdict_in(failure)


def judge_calls(ran, ledger, **witnesses):
    """`ran` is the servers' logs. The others map a call's number to the verdict that they have for it."""
    runs = Counter(ran)
    twice = [number for number, times in runs.items() if times > 1]
    assert not twice, f"calls ran twice: {twice[:10]}"
    unrecorded = list(runs.keys() - ledger.keys())
    assert not unrecorded, f"calls ran and are not in the ledger: {unrecorded[:10]}"
    for witness, verdicts in {"ledger": ledger, **witnesses}.items():
        wrong = [(number, it) for number, it in verdicts.items() if runs[number] not in RUNS_ALLOWED[it]]
        assert not wrong, f"wrong verdicts in {witness}: {wrong[:10]}"


def judge_session(events, prompts, engine_deaths):
    check_laws(events)
    statuses = [event["result"]["status"] for event in events if event["type"] == "done"]
    assert len(statuses) == prompts, f"{prompts} prompts ended as {statuses}"
    assert statuses.count("failed") <= engine_deaths, f"a run failed with its engine alive: {statuses}"


def growth(early, late):
    return {
        name: (before, after)
        for name, before, after, slack in zip(Footprint._fields, early, late, SLACK, strict=True)
        if after > before + slack
    }


class RosterChain:
    """The roster of a consumer that lists once, and then only applies deltas."""

    def __init__(self, digest, tools):
        self.digest = digest
        self.names = {tool["name"] for tool in tools}
        self.length = 0

    def apply(self, delta):
        added, removed, changed = (set(delta[key]) for key in ("added", "removed", "changed"))
        assert delta["fromDigest"] == self.digest != delta["toDigest"], f"the chain breaks at {delta}"
        assert not added & self.names and removed | changed <= self.names, f"{delta} misfits {self.names}"
        self.digest, self.names = delta["toDigest"], self.names - removed | added
        self.length += 1

    def compare(self, digest, tools):
        listed = RosterChain(digest, tools)
        assert (self.digest, self.names) == (listed.digest, listed.names), "the deltas miss the roster"

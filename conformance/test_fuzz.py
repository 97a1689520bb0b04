"""Each fuzzing harness on its seeds, without atheris, so that none goes stale between runs of `make fuzz`."""

import importlib

import pytest

from conformance.fuzz import HARNESSES
from conformance.fuzz.mutation import Mutator


@pytest.mark.parametrize("name", HARNESSES)
def test_the_seeds_and_a_few_mutants_keep_the_invariants(name):
    harness = importlib.import_module(f"conformance.fuzz.{name}")
    mutator = Mutator(harness.SEEDS, lambda data, size: data[1:size])
    mutants = [mutator.mutate(seed, 8192, chance) for seed in harness.SEEDS for chance in range(3)]
    assert set(mutants) - set(harness.SEEDS)
    for data in (*harness.SEEDS, *mutants):
        harness.check(data)

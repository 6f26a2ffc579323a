"""No method misses the true risk more often than delta. benchmarks/guarantees.py runs longer."""

import pytest
from certify_populations import CASES, simulate

REPEATS = 20
# Each "averaged" guarantee takes twenty fits, so only its hardest populations run here.
QUICK = [(t, n) for t, n in CASES if t != "averaged, tree" or n in ("huge losses", "far rows")]


@pytest.mark.parametrize("delta", [0.05, 0.5])
@pytest.mark.parametrize(("trial", "name"), QUICK)
def test_misses_are_within_delta(trial, name, delta):
    misses, _ = simulate(trial, name, 120, delta, REPEATS)
    assert misses <= delta * REPEATS

"""How close the approximate engines come to converged refits, on problems made to strain them.

python benchmarks/approximate.py [problems for each model]
"""

import sys
from pathlib import Path

import numpy as np

from leaveout._engines.kernel import engine as kernel_engine

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from awkward import FAMILIES, grouped_problem, random_problem


def limits(count=350):
    # Kernel models are estimated only past some 500 rows. Fewer are harder, and quicker to check.
    kernel_engine._EXACT_SECONDS = 0
    print("| Model | Problems | Largest error of the risk | Within `approximation_error` |")
    print("|---|---|---|---|")
    for family in FAMILIES:
        sizes = (100, 200) if family == "kernel" else (30, 100, 300, 600, 2000)
        report(family, [random_problem(family, seed, sizes).errors() for seed in range(count)])
    for family in "logistic", "poisson":
        found = [grouped_problem(family, seed).errors() for seed in range(count)]
        report(f"{family}, in groups", found)


def report(name, found):
    errors, stated = np.transpose(found)
    held = np.count_nonzero(errors <= stated + 1e-7)
    print(f"| {name.capitalize()} | {len(found)} | {errors.max():.3%} | {held} |", flush=True)


if __name__ == "__main__":
    limits(*map(int, sys.argv[1:]))

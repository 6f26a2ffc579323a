"""Random pipelines, containers and outliers against scikit-learn's refits, at length.

    python benchmarks/differential.py --seeds 0 5000 [--model ridge]

A fault is printed with its seed, and `Trial(seed)` in tests/random_pipelines.py rebuilds it.
"""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from random_pipelines import MODELS, Trial, judge


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 5000), metavar=("FIRST", "END"))
    parser.add_argument("--model", choices=MODELS)
    options = parser.parse_args()
    verdicts = defaultdict(list)
    for seed in range(*options.seeds):
        trial = Trial(seed, options.model)
        verdicts[trial.names[0]].append(verdict := judge(trial))
        if verdict.fault:
            print(f"{trial}\n    {verdict.fault}", flush=True)
    print(f"{'model':<18}{'trials':>8}{'faults':>8}{'rows compared':>15}{'refitted':>10}")
    for name, found in verdicts.items():
        faults, rows = sum(bool(v.fault) for v in found), sum(v.compared for v in found)
        share = np.mean([v.refitted for v in found])
        print(f"{name:<18}{len(found):>8,}{faults:>8,}{rows:>15,}{share:>10.1%}")
    return any(verdict.fault for found in verdicts.values() for verdict in found)


if __name__ == "__main__":
    sys.exit(main())

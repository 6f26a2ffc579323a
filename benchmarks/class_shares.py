"""Coverage and false alarms when the class counts are fixed by design.

Each trial draws so many rows of each class, and takes the true risk of the fit on all of them from
2,000 new rows with the same shares. A model's gain on the baseline is a false alarm without signal.
"""

import argparse
import warnings

import numpy as np
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

import leaveout as lo

MODELS = {
    "baseline": DummyClassifier(),
    "logistic": LogisticRegression(),
    "logistic, C=0.001": LogisticRegression(C=0.001),
    "ridge, balanced": RidgeClassifier(alpha=1e4, class_weight="balanced"),
    "31 neighbours": KNeighborsClassifier(31),
    "SVC": SVC(),
    "SVC, C=1e-7, balanced": SVC(kernel="linear", C=1e-7, class_weight="balanced"),
}
# Class counts, the signal, and how rows are left out.
DESIGNS = {
    "30 + 30": ((30, 30), 0.0, {}),
    "30 + 30, signal": ((30, 30), 1.0, {}),
    "31 + 30": ((31, 30), 0.0, {}),
    "14 + 27": ((14, 27), 0.0, {}),
    "20 + 20 + 20": ((20, 20, 20), 0.0, {}),
    "groups of 3": ((45, 45), 0.0, {"groups": np.arange(90) // 3}),
    "10 shuffled folds": ((30, 30), 0.0, {"cv": KFold(10, shuffle=True, random_state=0)}),
}


def drawn(counts, signal, rng):
    y = np.repeat(np.arange(len(counts)), counts)
    return rng.normal(size=(len(y), 4)) + signal * np.outer(y, [1, 0, 0, 0]), y


def trial(model, counts, signal, options, seed):
    rng = np.random.default_rng(seed)
    X, y = drawn(counts, signal, rng)
    new, truth = drawn(np.array(counts) * (2000 // sum(counts)), signal, rng)
    risk = np.mean(clone(model).fit(X, y).predict(new) != truth)
    result, base = (lo.loo(m, X, y, n_jobs=1, **options) for m in (model, DummyClassifier()))
    low, high = result.confidence_interval()
    gap = lo.compare({"model": result, "base": base}).difference("model", "base")
    better = gap.distinguishable and gap.estimate < 0
    return result.risk - risk, result.corrected_risk - risk, low <= risk <= high, better


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--only", default="")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| Design | Model | Bias of `risk` | Corrected | Covers | Beats the baseline |")
    print("|---|---|---|---|---|---|")
    for design, setting in DESIGNS.items():
        for name, model in MODELS.items():
            if arguments.only in f"{design} {name}":
                trials = [trial(model, *setting, seed) for seed in range(arguments.draws)]
                plain, corrected, covers, better = np.mean(trials, axis=0)
                figures = f"{plain:+.3f} | {corrected:+.3f} | {covers:.0%} | {better:.0%}"
                print(f"| {design} | {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()

"""How a model scores its own options, and which of them wins."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from leaveout._types import Array, Floats, Ints

Form = Literal["mean", "share", "root", "explained", "of_all_classes"]
# Sums of the same losses in another order differ by less than this share.
_TIE = 1e-12


@dataclass(frozen=True, eq=False)
class Rule:
    """An inner cross-validation.

    Attributes
    ----------
    loss : callable
        Gives (..., rows) losses from y and (..., rows, outputs) outputs. For engines whose passes
        are bounded, it also has a loss's `slack`.
    weighted : bool
        Whether the rows' weights count in the score.
    splitter : scikit-learn splitter or None
        It partitions the rows. With None, each is left out, and the least sum of losses wins.
    form : str
        How a fold's score follows from its mean loss: minus that, one less it, minus its root,
        R², or minus that but undefined for a fold that lacks a class.
    """

    loss: Any
    weighted: bool = True
    splitter: Any = None
    form: Form = "mean"

    def codes(self, y: Array, kept: Ints) -> Ints:
        """The inner fold of each row, and -1 outside `kept`."""
        codes = np.full(len(y), -1)
        for fold, (_, test) in enumerate(self.splitter.split(kept, y[kept])):
            codes[kept[test]] = fold
        return codes

    @np.errstate(invalid="ignore", divide="ignore")
    def fold_scores(self, y: Array, outputs: Floats, codes: Ints, weight: Floats) -> Floats:
        """(..., folds) scores of (..., rows, outputs) held-out outputs; NaN where undefined.

        Shares are formed as scikit-learn forms them, since its ties hang on their last bit.
        """
        members = codes[..., None, :] == np.arange(self.splitter.n_splits)[:, None]
        weights = members * (weight if self.weighted else 1.0)

        def mean(values: Floats) -> Floats:
            return np.vecdot(weights, values) / weights.sum(axis=-1)

        losses = self.loss(y, outputs)[..., None, :]
        if self.form == "share":
            return mean(1 - losses)
        risks = mean(losses)
        if self.form == "explained":
            spread = mean((y[:, 0] - mean(y[:, 0])[..., None]) ** 2)
            explained = np.where(spread > 0, 1 - risks / spread, risks == 0)
            return np.where(members.sum(axis=-1) > 1, explained, np.nan)
        if self.form == "of_all_classes":
            seen = members @ (y[:, None] == np.unique(y))
            risks = np.where((seen == seen.any(axis=-2, keepdims=True)).all(axis=-1), risks, np.nan)
        return -np.sqrt(risks) if self.form == "root" else -risks

    def winners(self, risks: Floats) -> Ints:
        """The first of the least along the last axis, which lists the options."""
        least = risks.min(axis=-1, keepdims=True)
        return np.argmax(risks <= least + (0 if self.splitter else _TIE * abs(least)), axis=-1)

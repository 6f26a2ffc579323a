"""Each row's loss as a function of its scores, which are (..., scores, rows) arrays."""

from abc import ABC, abstractmethod

import numpy as np
from scipy.linalg import helmert
from scipy.special import expit, xlogy

from leaveout._types import Array, Floats, Ints

# exp overflows just above this.
_LARGEST_SCORE = 700.0
# A wilder prediction would overflow when its squared loss is squared for the error bar.
_LARGEST_LOG_COUNT = 170.0


class Family(ABC):
    """A convex loss.

    Attributes
    ----------
    n_scores, n_outputs : int
    bend : float
        When the scores move by a distance t, the curvature changes by at most exp(bend × t) times.
    """

    n_scores = 1
    n_outputs = 1
    bend = 1.0

    @abstractmethod
    def loss(self, scores: Floats, y: Array) -> Floats:
        """The (..., rows) losses, zero for a perfect prediction."""

    @abstractmethod
    def slope(self, scores: Floats, y: Array) -> Floats:
        """The first derivatives, in a new array like `scores`."""

    @abstractmethod
    def curvature(self, scores: Floats) -> Floats:
        """The (..., scores, scores, rows) second derivatives."""

    @abstractmethod
    def outputs(self, scores: Floats, margin: Floats | float = 0.0) -> Floats:
        """The (..., rows, outputs) predictions.

        With a (rows,) `margin`, each is the largest within that distance of the scores, or the
        smallest if the margin is negative.
        """

    def start(self, y: Array, weight: Floats) -> float:
        """A first guess at the intercept."""
        return 0.0


class Poisson(Family):
    """Counts, with the log link."""

    def loss(self, scores: Floats, y: Array) -> Floats:
        return (np.exp(scores) - y * scores)[..., 0, :] + xlogy(y, y) - y

    def slope(self, scores: Floats, y: Array) -> Floats:
        slope = np.exp(scores)
        slope -= y
        return slope

    def curvature(self, scores: Floats) -> Floats:
        return np.exp(scores)[..., None, :]

    def outputs(self, scores: Floats, margin: Floats | float = 0.0) -> Floats:
        return np.exp(np.clip(scores + margin, -_LARGEST_SCORE, _LARGEST_LOG_COUNT)).mT

    def start(self, y: Array, weight: Floats) -> float:
        return float(np.log(np.average(y, weights=weight) or 1.0))


class Binary(Family):
    """Two of `n_classes` class codes. y is 0 or 1, and the score is the log odds of the second."""

    def __init__(self, codes: Ints, n_classes: int) -> None:
        self.codes = codes
        self.n_outputs = n_classes

    def loss(self, scores: Floats, y: Array) -> Floats:
        against = scores[..., 0, :] * (1 - 2 * y)
        return np.maximum(against, 0) + np.log1p(np.exp(-np.abs(against)))

    def slope(self, scores: Floats, y: Array) -> Floats:
        # This form keeps the digits of a tiny slope, which p - y would cancel.
        sign = 2.0 * y - 1.0
        slope = scores * sign
        np.exp(slope, out=slope)
        slope += 1
        return np.divide(-sign, slope, out=slope)

    def curvature(self, scores: Floats) -> Floats:
        odds = np.exp(-np.abs(scores))
        return (odds / (1 + odds) ** 2)[..., None, :]

    def outputs(self, scores: Floats, margin: Floats | float = 0.0) -> Floats:
        odds = scores[..., 0, :]
        outputs = np.zeros((*odds.shape, self.n_outputs))
        outputs[..., self.codes[0]] = expit(margin - odds)
        outputs[..., self.codes[1]] = expit(margin + odds)
        return outputs


class Multinomial(Family):
    """Three or more of `n_classes` class codes; y counts through `codes`.

    Adding a number to all logits changes nothing, and the penalty makes them sum to zero. So the
    scores are orthonormal contrasts of the logits: one fewer, with the same penalty. An L1
    penalty is not the same in those, and needs the `logits` themselves.
    """

    bend = float(np.sqrt(2))

    def __init__(self, codes: Ints, n_classes: int, logits: bool = False) -> None:
        self.codes = codes
        self.n_outputs = n_classes
        self._contrasts = np.eye(len(codes)) if logits else helmert(len(codes))
        self.n_scores = len(self._contrasts)

    def _odds(self, scores: Floats) -> Floats:
        """Each class's probability over the largest."""
        logits = self._contrasts.T @ scores
        logits -= logits.max(axis=-2, keepdims=True)
        return np.exp(logits, out=logits)

    def loss(self, scores: Floats, y: Array) -> Floats:
        logits = self._contrasts.T @ scores
        logits -= logits.max(axis=-2, keepdims=True)
        return np.log(np.exp(logits).sum(axis=-2)) - logits[..., y, np.arange(len(y))]

    def slope(self, scores: Floats, y: Array) -> Floats:
        odds = self._odds(scores)
        total = odds.sum(axis=-2, keepdims=True)
        # Summing over the wrong classes keeps the digits of a tiny slope.
        odds *= np.arange(len(self.codes))[:, None] != y
        slope = self._contrasts @ odds
        slope -= self._contrasts[:, y] * odds.sum(axis=-2, keepdims=True)
        slope /= total
        return slope

    def curvature(self, scores: Floats) -> Floats:
        odds = self._odds(scores)
        shares = odds / odds.sum(axis=-2, keepdims=True)
        deviations = self._contrasts[:, :, None] - (self._contrasts @ shares)[..., None, :]
        weighted = deviations * shares[..., None, :, :]
        return np.einsum("...akn,...bkn->...abn", weighted, deviations)

    def outputs(self, scores: Floats, margin: Floats | float = 0.0) -> Floats:
        own = self._odds(scores)
        others = (1 - np.eye(len(self.codes))) @ own
        own *= np.exp(np.clip(self.bend * margin, -_LARGEST_SCORE, _LARGEST_SCORE))
        outputs = np.zeros((*scores.shape[:-2], scores.shape[-1], self.n_outputs))
        outputs[..., self.codes] = (own / (own + others)).mT
        return outputs

"""One Newton step from the fit on all rows to the fit without one row, or without two."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leaveout._types import Array, Floats

# Above this leverage, the Hessian on all rows says too little about the one without a row.
HIGHEST_LEVERAGE = 0.999


@dataclass(frozen=True, eq=False)
class Influence:
    """Some rows' share in a fit. With z a row's features, each array has one entry a row.

    Attributes
    ----------
    whitened : (rows, scores, size)
        z in coordinates where the Hessian H is the identity.
    slope : (rows, scores)
    curvature : (rows, scores, scores)
        g and D, the derivatives of the row's weighted loss.
    """

    whitened: Floats
    slope: Floats
    curvature: Floats

    def in_sets(self, size: int) -> "Influence":
        """Each run of `size` rows as one row, which has all their scores."""
        if size == 1:
            return self
        (rows, n_scores, rank), width = self.whitened.shape, size * self.slope.shape[1]
        blocks = self.curvature.reshape(-1, size, n_scores, 1, n_scores)
        curvature = (blocks * np.eye(size)[:, None, :, None]).reshape(-1, width, width)
        whitened = self.whitened.reshape(rows // size, width, rank)
        return Influence(whitened, self.slope.reshape(-1, width), curvature)

    @cached_property
    def variance(self) -> Floats:
        """Q = zᵀ H⁻¹ z, as (rows, scores, scores)."""
        return self.whitened @ self.whitened.mT

    @cached_property
    def hat(self) -> Floats:
        return self.variance @ self.curvature

    @cached_property
    def leverage(self) -> Floats:
        """At least the largest eigenvalue of Q D: equal to it if high, or for a single score."""
        leverage = np.sqrt(np.abs(np.einsum("iab,iba->i", self.hat, self.hat)))
        if self.hat.shape[1] > 1 and (high := leverage > 0.5).any():
            leverage[high] = np.linalg.eigvals(self.hat[high]).real.max(axis=1)
        return leverage

    @cached_property
    def deviation(self) -> Floats:
        """At least how far the scores move when the coefficients move by 1 in the norm of H."""
        return np.einsum("iab,iab->i", self.variance, self.variance) ** 0.25

    @cached_property
    def gain(self) -> Floats:
        """(I - Q D)⁻¹, or I where that is too near singular."""
        usable = self.leverage < HIGHEST_LEVERAGE
        matrix = np.eye(self.hat.shape[1]) - self.hat * usable[:, None, None]
        return 1 / matrix if matrix.shape[1] == 1 else np.asarray(np.linalg.inv(matrix), float)

    def step(self, slope: Floats, rest: Floats | None) -> tuple[Floats, Floats]:
        """The Newton step without each row, whose fold has the gradient `rest` - z × `slope`.

        `rest` is whitened. Returns the (rows, scores) move of the row's own scores, and the pull a
        such that the coefficients move by H⁻¹ (z a - rest).
        """
        move = np.matvec(self.variance, slope)
        if rest is not None:
            move -= np.matvec(self.whitened, rest)
        move = np.matvec(self.gain, move)
        return move, slope + np.matvec(self.curvature, move)

    def norm(self, pull: Floats) -> Floats:
        """The length of H⁻¹ z a in the norm of H."""
        return np.sqrt(np.abs(np.vecdot(pull, np.matvec(self.variance, pull))))

    def joint_leverage(self) -> float:
        """The largest share of the Hessian, in any direction, that these rows make up together."""
        values, vectors = np.linalg.eigh(self.curvature)
        roots = (vectors * np.sqrt(np.maximum(values, 0))[:, None]).mT @ self.whitened
        roots = roots.reshape(-1, roots.shape[2])
        gram = roots @ roots.T if len(roots) < roots.shape[1] else roots.T @ roots
        return float(np.linalg.eigvalsh(gram)[-1])

    def moves_without(self, other: "Influence", rest: Floats, offsets: Array = 0.0) -> Floats:
        """The further (others, scores, rows) move of these rows' scores when another row goes too.

        Leaving out the other row also adds the whitened `rest` to the gradient, and `offsets` to
        the scores.

        For a single score this is the Newton step without both rows, less the one without the row
        itself. For several, the rows' mutual feedback is summed as a geometric series in its trace.
        """
        (count, n_scores, size), rows = other.whitened.shape, len(self.slope)
        own = self.whitened.transpose(1, 0, 2).reshape(-1, size)
        cross = (other.whitened.reshape(-1, size) @ own.T).reshape(count, n_scores, n_scores, rows)
        pull, other_pull = self.step(self.slope, None)[1], other.step(other.slope, rest)[1]
        stiffness, other_stiffness = (part.curvature @ part.gain for part in (self, other))
        echo = (other_stiffness @ cross.reshape(count, n_scores, -1)).reshape(cross.shape)
        pulls = other_pull[:, :, None] + np.einsum("sabi,bi->sai", echo, pull.T.copy())
        direct = np.einsum("sabi,sai->sbi", cross, pulls) + offsets
        direct -= (rest @ own.T).reshape(direct.shape)
        returned = np.einsum("sabi,bci->saci", echo, stiffness.transpose(1, 2, 0).copy())
        feedback = np.minimum(np.einsum("saci,saci->si", returned, cross), 0.9)
        moves = np.einsum("abi,sbi->sai", self.gain.transpose(1, 2, 0).copy(), direct)
        return moves / (1 - feedback)[:, None]

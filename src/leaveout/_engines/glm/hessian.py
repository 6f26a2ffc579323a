"""The inverse Hessian, in coordinates where it is small and well conditioned."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag, lapack

from leaveout._engines.glm.problem import Problem
from leaveout._engines.linalg.cholesky import inverse_root
from leaveout._engines.linear.features import centre
from leaveout._types import EPS, Array, Floats

_WORST_CONDITION = 1e9
_RANK_CUT = 1e-11
_QR_BLOCK = 32


@dataclass(frozen=True, eq=False)
class HessianBasis:
    """The directions in which the Hessian is formed.

    Attributes
    ----------
    directions : (features, rank), or None for the features themselves
    features : (rows, rank)
    span : (features, rows) or None
        With more features than rows: orthonormal directions outside which only the penalty acts.
    whitened : bool
    """

    directions: Floats | None
    features: Floats
    span: Floats | None = None
    whitened: bool = False

    @classmethod
    def of(cls, problem: Problem) -> "HessianBasis":
        """The plainest basis. It does not depend on the strength of the penalty."""
        features, penalised = problem.features, problem.n_penalised
        if penalised <= len(features):
            return cls(None, features)
        # The recursive QR takes a third of the usual one's time on such a long matrix.
        factored, blocks, _ = lapack.dgeqrt(min(_QR_BLOCK, len(features)), features.T[:penalised])
        span = lapack.dgemqrt(factored, blocks, np.eye(penalised, len(features), order="F"))[0]
        span = block_diag(span, 1.0) if problem.free_intercept else span
        return cls(span, features @ span, span)

    def whiten(self, problem: Problem) -> "HessianBasis":
        """Uncorrelated directions, without those that no row and no penalty determines."""
        penalised = self.features.shape[1] - problem.free_intercept
        weight = problem.weight[problem.weight > 0]
        columns = self.features[problem.weight > 0, :penalised]
        if problem.free_intercept:
            mean = centre(columns, weight)
        ridge = np.sqrt(problem.strength) * np.eye(penalised)
        root = np.linalg.qr(np.vstack([columns * np.sqrt(weight)[:, None], ridge]), mode="r")
        sizes = np.linalg.norm(root, axis=0)
        # Rotated features share their rounding error, which scaling up would turn into signal.
        sizes[:] = np.where(sizes > 0, sizes, 1) if self.span is None else sizes.max() or 1
        _, values, vectors = np.linalg.svd(root / sizes)
        kept, vectors = values > _RANK_CUT, vectors.T / sizes[:, None]
        change = vectors[:, kept] / values[kept]
        # Of all equally good coefficients, take the shortest, as a vanishing penalty would.
        free = np.linalg.qr(vectors[:, ~kept])[0]
        change -= free @ (free.T @ change)
        if problem.free_intercept:
            change = block_diag(change, 1 / np.sqrt(weight.sum()))
            change[-1, :-1] = -mean @ change[:-1, :-1]
        directions = change if self.directions is None else self.directions @ change
        span = None if problem.damping else self.span
        return replace(
            self, directions=directions, features=self.features @ change, span=span, whitened=True
        )


@dataclass(frozen=True, eq=False)
class InverseHessian:
    """H⁻¹ = root @ root.T within `basis`.

    Attributes
    ----------
    error : float
        About the relative error of that.
    """

    basis: HessianBasis
    root: Floats
    strength: float
    error: float

    @classmethod
    def at(cls, problem: Problem, basis: HessianBasis, curvature: Floats) -> "InverseHessian":
        if problem.damping and basis.span is not None:
            basis = basis.whiten(problem)
        root, condition = inverse_root(_hessian(problem, basis, curvature))
        if condition > _WORST_CONDITION and not basis.whitened:
            return cls.at(problem, basis.whiten(problem), curvature)
        return cls(basis, root, problem.strength, min(100 * EPS * condition, 1.0))

    def solve(self, vectors: Floats) -> Floats:
        """H⁻¹ applied to (sets, scores, features) vectors."""
        directions, span = self.basis.directions, self.basis.span
        flat = vectors.reshape(-1, vectors.shape[2])
        within = flat if directions is None else flat @ directions
        solved = within.reshape(len(vectors), len(self.root)) @ self.root @ self.root.T
        solved = solved.reshape(within.shape)
        if directions is None:
            return solved.reshape(vectors.shape)
        # What lies outside the span changes no row's scores.
        if directions is span:
            solved = (solved - within / self.strength) @ span.T + flat / self.strength
        else:
            outside = 0 if span is None else (flat - flat @ span @ span.T) / self.strength
            solved = solved @ directions.T + outside
        return solved.reshape(vectors.shape)

    def whiten(self, vectors: Floats) -> Floats:
        """(sets, scores, features) vectors in (sets, size) coordinates where H is the identity."""
        flat = vectors.reshape(-1, vectors.shape[2])
        if self.basis.directions is not None:
            flat = flat @ self.basis.directions
        return flat.reshape(len(vectors), len(self.root)) @ self.root

    def rows(self, rows: Array, n_scores: int) -> Floats:
        """The (rows, scores, size) whitened derivatives of some rows' scores."""
        features = self.basis.features[rows]
        by_score = self.root.reshape(n_scores, features.shape[1], len(self.root))
        return (features @ by_score).swapaxes(0, 1)

    @cached_property
    def variances(self) -> Floats:
        """For each feature, the diagonal entries of H⁻¹, summed over the scores."""
        directions = self.basis.directions
        if not len(self.root):
            return np.zeros(0 if directions is None else len(directions))
        by_score = self.root.reshape(-1, self.basis.features.shape[1], len(self.root))
        if directions is None:
            return np.einsum("kpr,kpr->p", by_score, by_score)
        within = np.einsum("pr,pr->p", directions @ (by_score @ by_score.mT).sum(0), directions)
        if self.basis.span is None:
            return within
        outside = np.maximum(1 - (self.basis.span**2).sum(axis=1), 0)
        return within + len(by_score) * outside / self.strength


def _hessian(problem: Problem, basis: HessianBasis, curvature: Floats) -> Floats:
    n_scores, rank = len(curvature), basis.features.shape[1]

    def part(rows: slice) -> Floats:
        features = basis.features[rows]
        blocks = np.empty((n_scores, rank, n_scores, rank))
        for a in range(n_scores):
            scaled = features * np.sqrt(curvature[a, a, rows, None])
            blocks[a, :, a] = scaled.T @ scaled
            for b in range(a):
                blocks[a, :, b] = features.T @ (features * curvature[a, b, rows, None])
                blocks[b, :, a] = blocks[a, :, b]
        return blocks

    blocks = problem.total(part, n_scores, n_scores**2 * rank, least=3 * n_scores * rank)
    if basis.directions is None or not basis.whitened:
        penalty = np.diag(problem.penalty[-rank:])
    else:
        penalty = (basis.directions.T * problem.penalty) @ basis.directions
    for a in range(n_scores):
        blocks[a, :, a] += penalty
    return blocks.reshape(n_scores * rank, n_scores * rank)

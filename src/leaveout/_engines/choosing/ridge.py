"""Ridge's own leave-one-out within many folds at once, on each fold's fixed features."""

from collections.abc import Sequence

import numpy as np

from leaveout._engines.choosing.rule import Rule
from leaveout._engines.linear.stack import FoldStack
from leaveout._engines.ridge import RidgeSpec
from leaveout._engines.ridge.classifier import ClassifierSpec, signs
from leaveout._types import EPS, Floats, Ints

_LARGEST_ERROR = 1e-7


def signed_squares(codes: Ints, scores: Floats) -> Floats:
    """The loss of RidgeClassifierCV: the squared distance from +1 for the class, -1 for others."""
    return ((scores - signs(codes, scores.shape[-1])) ** 2).sum(axis=-1)


@np.errstate(all="ignore")
def ridge_risks(
    folds: FoldStack, spec: RidgeSpec | ClassifierSpec, alphas: Sequence[float], rule: Rule
) -> Floats:
    """(sets, alphas) sums of held-out losses; NaN where a regression's lack digits."""
    y, weight = folds.y, folds.weight
    if isinstance(spec, ClassifierSpec):
        counts = folds.kept @ (folds.y[:, None] == np.arange(folds.n_classes)).astype(float)
        factors = np.array(1.0 if spec.class_weight is None else spec.class_weight)
        if spec.class_weight == "balanced":
            factors = counts.sum(axis=1, keepdims=True) / np.count_nonzero(counts, axis=1)[:, None]
            factors = factors / counts.clip(1)
        weight = weight * np.broadcast_to(factors, counts.shape)[:, y]
        # Two classes mirror each other, and a class that a fold lacks has no column there.
        first = int(folds.n_classes == 2)
        targets = signs(y, folds.n_classes).T[first:] * (counts > 0)[:, first:, None]
        errors, _ = _errors(folds.features, targets, weight, alphas, spec.ridge.intercept)
        return np.nan_to_num(np.vecdot((errors**2).sum(axis=2), weight[:, None]), nan=np.inf)
    errors, doubt = _errors(folds.features, y.T, weight, alphas, spec.intercept)
    counted = weight if rule.weighted else folds.kept
    risks = np.vecdot(rule.loss(y, y - np.nan_to_num(errors.mT)), counted[:, None])
    return np.where(doubt[:, None] < _LARGEST_ERROR, risks, np.nan)


def _errors(
    features: Floats, targets: Floats, weight: Floats, alphas: Sequence[float], intercept: bool
) -> tuple[Floats, Floats]:
    """(sets, alphas, targets, rows) held-out errors, and each set's share of rounding in them.

    Features and targets end in the axis of rows.
    """
    (count, n_rows), penalties = weight.shape, np.array(alphas)[:, None]
    root, shares = np.sqrt(weight)[:, None], weight / weight.sum(axis=1, keepdims=True)
    if intercept:
        features = features - features @ shares[..., None]
        targets = targets - targets @ shares[..., None]
    features, targets, level = features * root, targets * root, intercept * shares[:, None]
    wide = features.shape[1] + intercept >= np.count_nonzero(weight, axis=1).min()
    if wide:
        # Rows that do not count, and the intercept's direction, get an eigenvalue above all others.
        system = features.mT @ features
        size = np.trace(system, axis1=1, axis2=2)[:, None, None] + 1
        system += size * (np.sqrt(level.mT * level) + np.eye(n_rows) * (root == 0))
        spectrum, basis = np.linalg.eigh(system)
        basis = basis.mT
    else:
        spectrum, basis = np.linalg.eigh(features @ features.mT)
        basis = basis.mT @ features
    gains = 1 / (spectrum[:, None] + penalties)
    slopes = gains[:, :, None] * (targets @ basis.mT)[:, None]
    errors = (slopes.reshape(count, -1, basis.shape[1]) @ basis).reshape(*slopes.shape[:3], -1)
    margins = gains @ np.square(basis, out=basis)
    condition = (spectrum[:, -1] * abs(gains).max(axis=(1, 2))).clip(1)
    if wide:
        margins -= level / (size + penalties)
    else:
        errors, margins = targets[:, None] - errors, 1 - level - margins
        condition /= abs(margins).min(axis=(1, 2))
    errors /= (margins * np.where(root > 0, root, np.inf))[:, :, None]
    return errors, EPS * condition

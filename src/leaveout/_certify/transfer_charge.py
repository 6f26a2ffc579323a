"""What one row costs a bet that is placed on a blurred linear model.

The target and all predictions are in units in which the target's range is [0, 1]. The stand-in
loss and the bound on its charge are derived under "Transfer" in docs/theory.md.
"""

import math

import numpy as np
from scipy.special import ndtr

from leaveout._certify.bet import charges
from leaveout._types import Array, Floats

# The stand-in jumps to its top this many standard deviations of blur before the loss's cap.
_MARGIN = 1.5
_ODDS = float(ndtr(-_MARGIN) / ndtr(_MARGIN))
LARGEST_STAND_IN = 1 + (1 + _MARGIN**-2) * _ODDS
# Blur beyond this many standard deviations is charged as the top.
_REACH = 7.0


def stand_in(y: Floats, reference: Floats, blur: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """The loss g(u) = base + (u − centre)² where |u − centre| < width, and `top` elsewhere.

    For every f, the mean of g(f + blur × a standard normal) is at least (y − clip(f))². Of the
    two models, g may depend only on the reference one.

    Returns
    -------
    centre, base, width, top
    """
    clipped = np.clip(reference, 0, 1)
    inside = clipped == reference
    least = np.where(inside, 0, (y - clipped) ** 2)
    cap = np.maximum(y, 1 - y) ** 2
    room = np.maximum(cap - least, 0)
    width = np.maximum(np.sqrt(room) - _MARGIN * blur, 0)
    top = cap + np.where(width > 0, (room + blur**2) * _ODDS, 0)
    return np.where(inside, y, reference), least - blur**2, width, top


def _truncated_moments(low: Floats, high: Floats, mass: Floats) -> list[Floats]:
    """E[ε^j; low < ε < high] for a standard normal ε and j = 0, ..., 4."""
    at_low, at_high = (np.exp(-(end**2) / 2) / math.sqrt(2 * math.pi) for end in (low, high))
    moments = [mass, at_low - at_high]
    for j in range(2, 5):
        at_low, at_high = at_low * low, at_high * high
        moments.append((j - 1) * moments[j - 2] + at_low - at_high)
    return moments


def blurred_gains(y: Floats, prediction: Floats, blur: Floats, bankroll: Array) -> Floats:
    """Bound from below each row's mean gain over the blur, in the bet that the risk is large."""
    counts = blur**2 <= bankroll / 2
    blur = np.where(counts, blur, np.sqrt(bankroll / 2))
    # Beyond this reach the normal law has no mass in float64.
    low, high = (np.clip((end - prediction) / blur, -40, 40) for end in (0, 1))
    m0, m1, m2, *_ = _truncated_moments(low, high, ndtr(high) - ndtr(low))
    error = np.where(low < high, prediction - y, 0)
    loss = ndtr(low) * y**2 + ndtr(-high) * (1 - y) ** 2
    loss = np.maximum(loss + error**2 * m0 + 2 * error * blur * m1 + blur**2 * m2, 0)
    least = bankroll - blur**2
    mean = least + loss
    fall = np.maximum(loss / mean, 1e-3)
    curvature = -(fall + np.log1p(-fall)) / fall**2
    gain = np.log(mean) - curvature * 4 * blur**2 * loss / mean**2
    return np.where(counts, np.maximum(gain, np.log(least)) - np.log(bankroll), 0)


def blurred_charges(
    y: Floats, reference: Floats, prediction: Floats, blur: Floats, bankroll: Array
) -> Floats:
    """Bound each row's mean charge over the blur, in closed form. Arguments broadcast."""
    # More blur than this leaves no width, so the stand-in is the cap whatever the prediction.
    blur = np.minimum(blur, 1 / _MARGIN)
    centre, base, width, top = stand_in(y, reference, blur)
    offset = np.minimum(np.abs(prediction - centre), width + _REACH * blur)
    low = np.maximum((-width - offset) / blur, -_REACH)
    high = np.clip((width - offset) / blur, low, _REACH)
    outside = ndtr(low) + ndtr(-high)
    m0, m1, m2, m3, m4 = _truncated_moments(low, high, 1 - outside)

    # Between low and high, g = tangent + a + b ε + c ε², and g is at most `peak`.
    peak = base + np.minimum(offset + blur * high, width) ** 2
    tangent = np.minimum(base + blur**2 + offset**2, peak)
    a, b, c = base + offset**2 - tangent, 2 * offset * blur, blur**2
    first = a * m0 + b * m1 + c * m2
    second = a * a * m0 + 2 * a * b * m1 + (b * b + 2 * a * c) * m2 + 2 * b * c * m3 + c * c * m4
    slack = bankroll - tangent
    curvature = 0.5 + (peak - tangent) / (3 * (bankroll - peak))
    within = m0 * charges(tangent, bankroll) + first / slack + curvature * second / slack**2
    at_top = charges(top, bankroll)
    return np.fmin(within + outside * at_top, at_top)

"""An upper confidence bound on a mean loss, by betting against it.

Losses here lie in [0, 1]. A bet is named by its bankroll P > 1, fixed before the losses are seen:
each loss multiplies the stake by (P − loss) / (P − mean), so a larger bankroll is a more timid bet.
The proof is under "The bet" in docs/theory.md.
"""

import numpy as np

from leaveout._types import Array, Floats

_BANKROLLS = 1 + np.geomspace(0.005, 5000, 49)


def charges(losses: Array, bankroll: Array) -> Array:
    """What each loss costs the bet. Sums over blocks of rows simply add."""
    return -np.log1p(-losses / bankroll)


def upper_bound(total_charge: Array, count: int, bankroll: Array, budget: Array) -> Array:
    """The bound on the mean of `count` losses; it fails with probability exp(-budget) at most."""
    return -bankroll * np.expm1(-(total_charge + budget) / count)


def lower_bound(total_gain: Array, count: int, bankroll: Array, budget: Array) -> Array:
    """The same for the opposite bet, in which a loss gains ln(1 + loss / bankroll)."""
    return bankroll * np.expm1((total_gain - budget) / count)


def choose_bankroll(pilot_losses: Floats, count: int, budget: float, above: float = 1.0) -> float:
    """The best bankroll over `above`, if `count` later losses were to look like the pilot's."""
    bankrolls = _BANKROLLS * above
    total = count * charges(pilot_losses, bankrolls[:, None]).mean(axis=1)
    # A small chance of a loss of 1 keeps a pilot that met no large loss from staking everything.
    total += 0.1 * charges(1.0, bankrolls)
    return float(bankrolls[np.argmin(upper_bound(total, count, bankrolls, budget))])


def bet(losses: Floats, pilot_losses: Floats, budget: float) -> float:
    """Bound the average of E[loss | earlier rows], except with probability exp(-budget).

    The pilot's losses only size the bet. They must not depend on the rows behind `losses`.
    """
    count = len(losses)
    bankroll = choose_bankroll(pilot_losses, count, budget)
    return min(1.0, float(upper_bound(charges(losses, bankroll).sum(), count, bankroll, budget)))

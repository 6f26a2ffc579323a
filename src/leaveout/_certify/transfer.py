"""The method "transfer": two passes over the rows, after the model's own fit."""

from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np

from leaveout._certify.affine import AffineFit, keeps_span
from leaveout._certify.question import Answer, Question
from leaveout._certify.transfer_bound import Ledger, Pilot
from leaveout._certify.transfer_pilot import Lottery, PilotRows
from leaveout._data.arrays import take_rows, to_host
from leaveout._data.blocks import Block
from leaveout._data.dataset import Dataset
from leaveout._types import Floats, Ints, Mask
from leaveout.predictors import LinearPredictor, Range


def transfer(question: Question, fit: AffineFit) -> Answer:
    question = question.paying_for_columns(keeps_span)
    data, design, y_range = question.data, fit.encoding.design, question.y_range
    assert y_range is not None
    predictor = linear_predictor(fit, data, y_range)
    imputed, gaps = ~np.isnan(predictor.fill), design.steps.gaps
    lottery = Lottery.of(data.n_rows, int(data.random("pilot").integers(2**63)))
    features = _Features(lottery, y_range, gaps, np.zeros(len(gaps)), bool(imputed.any()))
    # Only a fifth of a block is worked on here, so blocks can be longer.
    width = design.n_columns // 4 + 1
    if len(gaps):
        sums, counts = design.blocks.reduce(features.pilot_sums, add, width)
        features = replace(features, means=sums / np.maximum(counts, 1))
    rows = design.blocks.reduce(features.pilot_rows, add, width)

    coef = fit.coef
    if features.spare:
        marks = np.where(imputed, coef * (predictor.fill - rows.mean[: len(coef)]), 0.0)
        # Marks that no row has are alike to the prior, so one column can stand for them all.
        coef = np.r_[coef, marks[gaps], np.linalg.norm(np.delete(marks, gaps))]
    count, span = data.n_rows - rows.size, y_range[1] - y_range[0]
    pilot = Pilot(rows, count, question.side_budget)
    ledger = pilot.ledger(coef / span, (fit.intercept - y_range[0]) / span, question.two_sided)
    totals = design.blocks.reduce(partial(features.charges, ledger), add, width)
    high = ledger.settle(totals, count)
    low = min(ledger.settle_below(totals, count), high)
    return Answer(
        "transfer",
        low * question.largest_loss,
        high * question.largest_loss,
        predictor,
        "the model fitted on all rows, with its predictions clipped to the target's range,",
        (
            "The candidate columns, and any products of them, were fixed without looking at these "
            "rows. Tuning, scaling and selection inside the model may have used every row.",
        ),
    )


def linear_predictor(fit: AffineFit, data: Dataset, y_range: Range) -> LinearPredictor:
    return LinearPredictor._of(fit.encoding, fit.coef, fit.intercept, y_range)._expecting(data)


@dataclass(frozen=True)
class _Features:
    """The rows as the bound sees them, in which a model with a mean imputer is affine too.

    Each of the columns `gaps` is filled with the pilot's mean, and gains a column that marks where.
    A `spare` column of zeros follows.
    """

    lottery: Lottery
    y_range: Range
    gaps: Ints
    means: Floats
    spare: bool

    def pilot_sums(self, block: Block) -> Floats:
        X = self._rows(block, self._draw(block)[0])[:, self.gaps]
        return np.stack([np.nansum(X, axis=0, dtype=float), (~np.isnan(X)).sum(axis=0)])

    def pilot_rows(self, block: Block) -> PilotRows:
        pilot, kept = self._draw(block)
        return PilotRows.of(np.column_stack(self._marked(block, pilot)), kept[pilot])

    def charges(self, ledger: Ledger, block: Block) -> Floats:
        return ledger.charge(*self._marked(block, ~self._draw(block)[0]))

    def _draw(self, block: Block) -> tuple[Mask, Mask]:
        return self.lottery.draw(int(block.positions[0]), len(block))

    def _rows(self, block: Block, which: Mask) -> Floats:
        return to_host(take_rows(block.X, np.flatnonzero(which)))

    def _marked(self, block: Block, which: Mask) -> tuple[Floats, Floats]:
        X, (low, high) = self._rows(block, which), self.y_range
        if self.spare:
            marks = np.isnan(X[:, self.gaps])
            X = np.column_stack([X, marks, np.zeros(len(X))])
            X[:, self.gaps] = np.where(marks, self.means, X[:, self.gaps])
        return X, (to_host(block.y)[which, 0] - low) / (high - low)

"""The method "transfer": two passes over the rows, after the model's own fit."""

from functools import partial
from operator import add

import numpy as np

from leaveout._certify.affine import AffineFit, fit_affine
from leaveout._certify.predictors import LinearPredictor
from leaveout._certify.question import Answer, Question
from leaveout._certify.transfer_bound import Ledger, Pilot
from leaveout._certify.transfer_pilot import Lottery, PilotRows
from leaveout._data.arrays import take_rows, to_host
from leaveout._data.blocks import Block
from leaveout._data.dataset import Dataset
from leaveout._dispatch.reader import Unsupported
from leaveout._types import Floats

Range = tuple[float, float]


def fitted_for_transfer(question: Question, *, imputer_allowed: bool) -> AffineFit:
    """The model fitted on all rows, or `Unsupported` if the proof does not cover it."""
    if question.loss.name != "squared":
        raise Unsupported("it is proved only for regression under the squared loss")
    if question.unit == "group":
        raise Unsupported("it is not proved for groups")
    if question.data.labels.y.shape[1] > 1:
        raise Unsupported("it is proved only for a single target")
    question.require_enough()
    return fit_affine(question.model, question.data, imputer_allowed=imputer_allowed)


def transfer(question: Question, fit: AffineFit) -> Answer:
    data, design, y_range = question.data, fit.encoding.design, question.y_range
    assert y_range is not None
    if len(gaps := design.steps.gaps):
        raise ValueError(
            f'method="transfer" does not cover imputed values, and column '
            f"{design.columns[gaps[0]].name} has some. Drop the rows with gaps, or use "
            'method="averaged" with X in memory.'
        )
    lottery = Lottery.of(data.n_rows, int(data.random("pilot").integers(2**63)))
    # Only a fifth of a block is worked on here, so blocks can be longer.
    rows = design.blocks.reduce(
        partial(_pilot_rows, lottery, y_range), add, design.n_columns // 4 + 1
    )
    count, span = data.n_rows - rows.size, y_range[1] - y_range[0]
    ledger = Pilot(rows, count, question.delta).ledger(
        fit.coef / span, (fit.intercept - y_range[0]) / span
    )
    totals = design.blocks.reduce(
        partial(_charges, lottery, y_range, ledger), add, design.n_columns // 4 + 1
    )
    return Answer(
        "transfer",
        0.0,
        ledger.settle(totals, count) * question.largest_loss,
        linear_predictor(fit, data, y_range),
        "the model fitted on all rows, with its predictions clipped to the target's range,",
        (
            "The columns, and any products of them, were fixed without looking at these rows. "
            "Tuning, scaling and selection inside the model may have used every row.",
        ),
    )


def linear_predictor(fit: AffineFit, data: Dataset, y_range: Range) -> LinearPredictor:
    design = fit.encoding.design
    imputed = design.steps.where(lambda column: column.impute is not None)
    fill = np.where(imputed, design.steps.full.fill, np.nan)
    names = [column.name for column in design.columns]
    predictor = LinearPredictor(fit.encoding.encode, names, fit.coef, fit.intercept, fill, y_range)
    return predictor._expecting(data)


def _scaled_target(block: Block, y_range: Range) -> Floats:
    return (to_host(block.y)[:, 0] - y_range[0]) / (y_range[1] - y_range[0])


def _pilot_rows(lottery: Lottery, y_range: Range, block: Block) -> PilotRows:
    pilot, kept = lottery.draw(int(block.positions[0]), len(block))
    X = to_host(take_rows(block.X, np.flatnonzero(pilot)))
    return PilotRows.of(np.column_stack([X, _scaled_target(block, y_range)[pilot]]), kept[pilot])


def _charges(lottery: Lottery, y_range: Range, ledger: Ledger, block: Block) -> Floats:
    pilot, _ = lottery.draw(int(block.positions[0]), len(block))
    X = to_host(take_rows(block.X, np.flatnonzero(~pilot)))
    return ledger.charge(X, _scaled_target(block, y_range)[~pilot])

"""Builds an approximate engine straight from arrays, beside the real refits that it must match."""

import warnings

import numpy as np
from oracle import marked_columns
from sklearn.base import clone, is_classifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from leaveout._data.blocks import ArrayBlocks, Block
from leaveout._data.row_sets import RowSets, complement
from leaveout._dispatch.models.glm import READERS
from leaveout._steps.design import Design


def read(model):
    reader = next(reader for reader in READERS if reader.estimator is type(model))
    return reader.read(reader.params(model))


class Case:
    """`steps` is None or (imputer's strategy, "standard" or "range")."""

    def __init__(self, model, X, y, weight=None, steps=None, threads=1, values=None):
        self.model, self.X, self.y, self.weight = model, X, y, weight
        self.impute, self.scale = steps or (None, None)
        self.n_rows = len(y)
        classes = np.arange(int(y.max()) + 1) if is_classifier(model) else None
        self.whole = Block(
            slice(0, len(y)), X, y.reshape(len(y), -1) if classes is None else y, weight
        )
        columns = marked_columns(X.shape[1], self.impute, self.scale)
        design = Design(ArrayBlocks(self.whole, threads), columns, self.whole, classes)
        reading = read(model)
        spec = reading.check(reading.spec, design, False)
        self.engine = reading.engine(design, spec, values or [reading.value], 0)

    def refit(self, left_out, at):
        steps = [SimpleImputer(strategy=self.impute)] if self.impute else []
        steps += {None: [], "standard": [StandardScaler()], "range": [MinMaxScaler()]}[self.scale]
        pipeline = make_pipeline(*steps, clone(self.model))
        kept = complement(np.asarray(left_out, dtype=int), self.n_rows)
        weight = None if self.weight is None else self.weight[kept]
        with warnings.catch_warnings(action="ignore"):
            pipeline.fit(
                self.X[kept], self.y[kept], **{f"{pipeline.steps[-1][0]}__sample_weight": weight}
            )
        predict = pipeline.predict_proba if is_classifier(self.model) else pipeline.predict
        return predict(self.X[at]).reshape(len(at), -1)

    def quick(self):
        return next(self.engine.passes(None, [0])).on(self.whole)

    def converged(self, candidate=0):
        return self.engine.without(RowSets.singles(np.arange(self.n_rows)), candidate).held_out()

    def pairs_error(self):
        """The error of the quick leave-two-out, over the size of the second row's effect."""
        removed, rows = np.arange(4), np.arange(4, self.n_rows)
        quick = self.engine.pairs(removed, 0)(self.whole)[:, rows]
        table = np.stack(np.broadcast_arrays(rows, removed[:, None]), axis=-1).reshape(-1, 2)
        truth = self.engine.without(RowSets.uniform(table), 0).held_out()[::2].reshape(quick.shape)
        effect = truth - self.converged()[rows]
        return np.linalg.norm(quick - self.quick().outputs[0, rows] - effect) / np.linalg.norm(
            effect
        )


def check_sets(case, atol=1e-6):
    """Sets of every size, at their own rows and at others."""
    order = np.random.default_rng(0).permutation(case.n_rows)
    sets = RowSets.of([order[:1], order[:0], order[1:3], order[2 : case.n_rows // 4], order[-1:]])
    models = case.engine.without(sets, 0)
    everywhere = np.stack([case.refit(rows, np.arange(case.n_rows)) for rows in sets])
    np.testing.assert_allclose(models.predict(case.X), everywhere, atol=atol, rtol=atol)
    own = everywhere[sets.owners, sets.rows]
    np.testing.assert_allclose(models.held_out(), own, atol=atol, rtol=atol)


def check_limits(case, share=1.0):
    """The quick pass's limits hold the converged outputs, which are returned."""
    quick, truth = case.quick(), case.converged()
    slack = 1e-7 * np.abs(truth) + 1e-9
    inside = (quick.low[0] - slack <= truth) & (truth <= quick.high[0] + slack)
    assert inside.all(axis=1).mean() >= share
    return truth

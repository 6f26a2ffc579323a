"""How far each held-out row lies from the rows that its model of components was fitted on."""

from dataclasses import replace

import numpy as np

from leaveout._driver.evaluation import Evaluation
from leaveout._driver.study import Study
from leaveout._engines.stacked import StackedEngine
from leaveout._types import Floats


def held_out_distances(study: Study, result: Evaluation) -> dict[str, Floats]:
    """The leverage, T² and Q of each entry, or nothing if the model has no components."""
    splits = np.arange(len(study.data.splits))
    chosen, twin = result.candidates_of(splits), replace(study)
    found = np.full((3, study.data.splits.n_entries), np.nan)
    for candidate in np.unique(chosen).tolist():
        engine = study.engine(candidate)[0]
        if isinstance(engine, StackedEngine) and (diagnoser := engine.diagnoser):
            study.data.check_unchanged()
            # The same route with other outputs, so that hard folds are refitted in the usual way.
            route = study.route(candidate)
            twin.routes = [replace(route, reading=replace(route.reading, engine=diagnoser))]
            entries, outputs = twin.scored(splits[chosen == candidate], candidate)
            found[:, entries] = outputs.T
    return {} if np.isnan(found).all() else dict(zip(("leverage", "t2", "q"), found, strict=True))

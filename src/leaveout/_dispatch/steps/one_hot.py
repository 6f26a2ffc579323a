"""OneHotEncoder: applied once, with a watch on the levels that a fold may lose."""

from typing import Any

import numpy as np
from sklearn import preprocessing

from leaveout._dispatch.flow import Flow, giving_arrays
from leaveout._dispatch.levels import distinct_values, one_hot_of_distinct
from leaveout._dispatch.reader import Params, Reader
from leaveout._steps.columns import Column
from leaveout._steps.watch import Watch


def _one_hot(step: Any, params: Params, flow: Flow) -> Flow:
    flow = flow.settled(step).comparable(step)
    findings = flow.findings
    learnt = isinstance(params["categories"], str)
    findings.levels_mixed |= any(column.level for column in flow.columns)
    encoder = giving_arrays(type(step)(**params | {"sparse_output": True, "dtype": np.float64}))
    short, places = distinct_values(flow.table)
    table = one_hot_of_distinct(encoder.fit(short), short, places)
    if learnt:
        findings.categorical.append(flow.encode)
        every = table
        if params["drop"] is not None:
            undropped = giving_arrays(preprocessing.OneHotEncoder()).fit(short)
            every = one_hot_of_distinct(undropped, short, places)
        rows = np.repeat(findings.rows, np.diff(every.indptr))
        watch = Watch(rows, every.indices, np.bincount(every.indices))
        harmless = params["drop"] is None and params["handle_unknown"] != "error"
        (findings.level_watches if harmless else findings.watches).append(watch)
    dropped = encoder.drop_idx_ if encoder.drop_idx_ is not None else [None] * len(flow.columns)
    columns = tuple(
        Column(f"{name} = {level}", level=learnt)
        for name, levels, skipped in zip(flow.names, encoder.categories_, dropped, strict=True)
        for index, level in enumerate(levels)
        if index != skipped
    )
    held = {
        "is_sparse": bool(params["sparse_output"]),
        "dtypes": frozenset([np.dtype(params["dtype"])]),
    }
    return flow.then(("one_hot", encoder), table, columns=columns, **held)


READERS = [
    Reader(
        preprocessing.OneHotEncoder,
        _one_hot,
        {"categories", "drop", "handle_unknown", "sparse_output", "dtype"},
        {"feature_name_combiner"},
        {"min_frequency": (None,), "max_categories": (None,)},
    ),
]

"""OneHotEncoder: applied once, with a watch on the levels that a fold may lose."""

from math import ceil, floor
from numbers import Integral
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
    flow.mix_levels()
    encoder = giving_arrays(type(step)(**params | {"sparse_output": True, "dtype": np.float64}))
    held = {
        "is_sparse": bool(params["sparse_output"]),
        "dtypes": frozenset([np.dtype(params["dtype"])]),
    }
    if params["min_frequency"] is not None or params["max_categories"] is not None:
        flow.require_all_rows("an encoder that pools rare levels")
        _watch_pools(flow, encoder.fit(flow.table))
        names = tuple(Column(str(name)) for name in encoder.get_feature_names_out())
        return flow.then(("transform", encoder), columns=names, **held)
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
    return flow.then(("one_hot", encoder), table, columns=columns, **held)


def _watch_pools(flow: Flow, encoder: Any) -> None:
    """Watch for a fold in which a level joins or leaves the pool of infrequent ones, or is lost."""
    every = preprocessing.OneHotEncoder(categories=encoder.categories, handle_unknown="ignore")
    ones = giving_arrays(every).fit_transform(flow.table).tocsc()
    n_rows, least, start = ones.shape[0], encoder.min_frequency or 1, 0
    share, watches = 0 if isinstance(least, Integral) else least, flow.findings.watches
    needed = ceil(share * n_rows) or least
    for levels, pool in zip(every.categories_, encoder.infrequent_categories_, strict=True):
        own, start = ones[:, start : start + len(levels)].tocoo(), start + len(levels)
        counts = np.bincount(own.col, minlength=len(levels))
        # The pool holds the rarest, and of equal ones the first.
        pooled = np.argsort(np.argsort(counts, kind="stable")) < (0 if pool is None else len(pool))
        most = counts[pooled].max(initial=0)
        limits = np.where(pooled, counts, counts - max(needed - 1, most)).clip(1)
        if encoder.handle_unknown in ("infrequent_if_exist", "warn"):
            # A lost level of the pool is encoded as before, while the pool lasts.
            limits[pooled] = n_rows + 1
            rows = own.row[pooled[own.col]]
            watches.append(Watch(rows, 0 * rows, np.array([len(rows)])))
        watches.append(Watch(own.row, own.col, limits))
        if share and (rare := counts[counts < needed].max(initial=0)):
            # Among fewer rows, the same count is a larger share.
            limit = np.array([max(1, floor(n_rows - rare / share + 1 - 1e-9))])
            watches.append(Watch(np.arange(n_rows), np.zeros(n_rows, np.intp), limit))


READERS = [
    Reader(
        preprocessing.OneHotEncoder,
        _one_hot,
        {"categories", "drop", "handle_unknown", "sparse_output", "dtype"}
        | {"min_frequency", "max_categories"},
        {"feature_name_combiner"},
    ),
]

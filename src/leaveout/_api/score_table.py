"""All scores of a result in one frame, for all rows or for each level or target."""

from typing import Any

import numpy as np
import pandas as pd

from leaveout._api.risk import HeldOutRisk
from leaveout._api.scoring import Scorer
from leaveout._data.containers import as_column, is_pandas
from leaveout._inference.scores import CALL_SCORES, UndefinedScoreError

_MOST_LEVELS = 200


def score_table(
    result: HeldOutRisk,
    scorer: Scorer,
    by: Any,
    confidence_level: float,
    threshold: float | None = None,
    **options: Any,
) -> pd.DataFrame:
    if threshold is not None and result._labels.classes is None:
        raise ValueError("threshold= is for a classifier, and this model predicts numbers.")
    title, parts = ("", {None: {}}) if by is None else _parts(result, by)
    rows, undefined = {}, {}
    for level, part in parts.items():
        for name in scorer.names:
            cut = threshold if name in ("accuracy", *CALL_SCORES) else None
            try:
                found = scorer.estimate(name, cut, **(options | part))
                rows[level, name] = found.value, *found.interval(confidence_level)
            except UndefinedScoreError as error:
                rows[level, name] = np.nan, np.nan, np.nan
                undefined[name if by is None else (level, name)] = str(error)
    index = pd.MultiIndex.from_tuples(rows, names=[title, "score"])
    frame = pd.DataFrame(rows.values(), index, ["estimate", "low", "high"])
    frame.attrs["undefined"] = undefined
    return frame.droplevel(0) if by is None else frame


def _parts(result: HeldOutRisk, by: Any) -> tuple[str, dict[Any, dict[str, Any]]]:
    """The name of `by`, and the options of `Scorer.estimate` for each of its levels."""
    splits = result._splits
    if isinstance(by, str) and by == "target":
        return by, {name: {"target": name} for name in result._labels.targets}
    if isinstance(by, str):
        X = result._unchanged_study().data.X
        if not is_pandas(X) or by not in X.columns:
            raise ValueError(f"X has no column {by!r}. Pass `by` as one value for each row.")
        by = X[by]
    values = np.asarray(as_column(by, "by"))
    if values.shape != (splits.n_rows,):
        raise ValueError(
            f"by needs one value for each of {splits.n_rows} rows, not {values.shape}."
        )
    codes, levels = pd.factorize(by if is_pandas(by) else values, sort=True, use_na_sentinel=False)
    if len(levels) > _MOST_LEVELS:
        raise ValueError(
            f"by has {len(levels):,} levels, and at most {_MOST_LEVELS} are scored. Put numbers "
            "in bands first, as with pandas.cut."
        )
    codes = codes[splits.row_of(np.arange(splits.n_entries))]
    parts = {level: {"level": codes == code} for code, level in enumerate(levels)}
    return getattr(by, "name", None) or "level", parts

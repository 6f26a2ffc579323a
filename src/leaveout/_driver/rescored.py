"""A study under another loss, which makes no fit that was made for an earlier one."""

from leaveout._data.row_sets import RowSets
from leaveout._driver.fitted import FullFit
from leaveout._driver.study import Study
from leaveout._engines.base import Engine
from leaveout._losses import Loss
from leaveout._types import Floats

_MOST_KEPT = 2**16


class RescoredStudy(Study):
    """It shares the engines of `study`, and keeps small answers in `fits`."""

    def __init__(self, study: Study, loss: Loss, fits: dict[bytes, Floats]) -> None:
        super().__init__(study.model, study.grid, study.data, loss, study.method, study.n_jobs)
        self.routes, self.labels = study.routes, study.labels
        self._study, self._fits = study, fits

    def engine(self, candidate: int) -> tuple[Engine, int]:
        return self._study.engine(candidate)

    def release(self) -> None:
        self._study.release()

    def fitted(self, candidate: int) -> FullFit:
        return self._study.fitted(candidate)

    def held_out(self, sets: RowSets, candidate: int, scored: RowSets | None = None) -> Floats:
        if len(sets.rows) > _MOST_KEPT:
            return super().held_out(sets, candidate, scored)
        parts = [array for own in (sets, scored or sets) for array in (own.rows, own.bounds)]
        key = b"|".join([str(candidate).encode(), *(part.tobytes() for part in parts)])
        if key not in self._fits:
            self._fits[key] = super().held_out(sets, candidate, scored)
        return self._fits[key].copy()

"""Which engine serves each candidate of a grid."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.pipeline import Pipeline

from leaveout._data.blocks import ArrayBlocks, Block
from leaveout._data.dataset import Dataset
from leaveout._data.row_sets import RowSets
from leaveout._data.splits import Splits
from leaveout._data.stream import Stream
from leaveout._dispatch.flow import unchanged
from leaveout._dispatch.joining import with_last_step
from leaveout._dispatch.pipeline import (
    Encoding,
    SplitParams,
    chained,
    check_pipelines,
    encode,
    unpack,
)
from leaveout._dispatch.reader import Reading, Unsupported, Wrapping, read_model
from leaveout._dispatch.refitter import (
    Params,
    Refitter,
    check_refittable,
    configured,
    has_probabilities,
)
from leaveout._dispatch.shared_steps import SharingRefitter
from leaveout._dispatch.weights import check_routing
from leaveout._engines.composite import PerTargetEngine, StatesEngine, StatesSpec
from leaveout._engines.refit import RefitEngine, RefitSpec
from leaveout._engines.transformed import TransformedEngine, TransformedSpec
from leaveout._steps.design import Design
from leaveout._steps.targets import TargetTransform

if TYPE_CHECKING:
    from leaveout._dispatch.searches import InnerSearch

METHODS = ("auto", "exact", "approximate", "refit")
_TRIED_STATES = 16
# With more coefficients, solving to convergence outweighs the checks that an engine saves.
_MOST_ITERATED_FORWARD = 80
_PARAMETER_NAMES: dict[type, list[str]] = {}


@dataclass
class Route:
    """Candidates that share one engine.

    Attributes
    ----------
    model : estimator
        The model with the settings of its steps, for refitting those.
    candidates, values : list
        Positions in the grid, and each one's main setting.
    reason : str or None
        Why the candidates are refitted, if they are.
    """

    model: Any
    reading: Reading
    encoding: Encoding
    reason: str | None = None
    candidates: list[int] = field(default_factory=list)
    values: list[Any] = field(default_factory=list)


def find_routes(
    model: Any, grid: Sequence[Params], data: Dataset, method: str, n_jobs: int | None
) -> list[Route]:
    """Sort the candidates into routes, honouring a demand for one `method`."""
    if method not in METHODS:
        raise ValueError(f"method={method!r} is unknown. Choose from {', '.join(METHODS)}.")
    router = _Router(model, data, weighs_speed=method == "auto")
    routes: dict[Hashable, Route] = {}
    for candidate, params in enumerate(grid):
        try:
            if method == "refit":
                raise Unsupported('method="refit" was asked for')
            key, route = router.fast(params)
            value = route.reading.value
            if method != "auto" and route.reading.method == "out-of-bag":
                raise Unsupported("a forest's shared trees match refits only in law")
        except Unsupported as reason:
            check_refittable(configured(model, params) if params else model)
            _check_refits_allowed(method, data, str(reason))
            key, value = "refit", params
            route = routes.get(key) or _refit_route(model, data, n_jobs, str(reason))
        route = routes.setdefault(key, route)
        route.candidates.append(candidate)
        route.values.append(value)
    if method != "refit" and "refit" in routes:
        _share_steps(routes["refit"], SharingRefitter.of(model, data))
    return list(routes.values())


class _Router:
    """Reads the steps once for all candidates that share them."""

    def __init__(self, model: Any, data: Dataset, weighs_speed: bool) -> None:
        self._model, self._data, self._weighs_speed = model, data, weighs_speed
        self._prefix = unpack(model)[2]
        self._found: dict[Hashable, Any] = {}

    def fast(self, params: Params) -> tuple[Hashable, Route]:
        shared, own = split = SplitParams.at(self._prefix, params)
        base, settings = self._once(base_key := split.key, lambda: self._base(shared))
        steps, final, _ = unpack(base)
        # Cloning each candidate would cost more than a small fit.
        plain = own.keys() <= settings.keys()
        settings = settings | own if plain else configured(final, own).get_params(deep=False)
        reading = read_model(final, settings)
        if isinstance(reading, Wrapping):
            return self._wrapped(base_key, base, SplitParams.at(f"{reading.parameter}__", own))
        if not isinstance(reading, Reading):
            return object(), self._searched(reading, steps)
        if steps:
            base_key, base, reading = with_last_step(base, split, reading)
            steps = unpack(base)[0]
        key = (base_key, reading.name, reading.counts_columns, reading.takes_sparse)
        encoding = self._once(key, lambda: _encode(steps, reading, self._data))
        if not self._data.blocks.resident and not (reading.streams or reading.tiles):
            raise Unsupported(f"{type(final).__name__} has no engine for rows in blocks")
        splits = self._data.splits
        check = partial(_checked, reading, encoding.is_sparse, splits, self._weighs_speed)
        if encoding.varying is None:
            reading = check(encoding.design)
            return (key, reading.engine, reading.spec), Route(base, reading, encoding)
        unshared = splits.is_forward or encoding.varying.novelty() == 1
        if self._weighs_speed and reading.inverts and unshared:
            raise Unsupported("the steps give each fold other columns, and so another kernel")
        state, design = self._once((key, "state"), lambda: _usual_state(encoding))
        from leaveout._engines.small_fits import linear_fit

        inner = check(design)
        spec = StatesSpec(
            encoding.varying, state, partial(_engine_if_any, check), *linear_fit(inner.spec)
        )
        reading = replace(
            inner, engine=StatesEngine, spec=spec, whole_grid=False, on_features=inner
        )
        return (key, inner.engine, inner.spec), Route(base, reading, encoding)

    def _base(self, shared: Params) -> tuple[Any, Params]:
        """The model with the settings of its steps, and the settings that its last step has."""
        base = configured(self._model, shared) if shared else self._model
        check_pipelines(base)
        if self._data.labels.weight is not None:
            check_routing(base)
        return base, _settings(unpack(base)[1])

    def _wrapped(self, base_key: Hashable, base: Any, split: SplitParams) -> tuple[Hashable, Route]:
        """Route the model inside a wrapper as if it followed the steps, and wrap its engine."""
        key = (base_key, split.key)
        router, transform = self._once(key, lambda: self._inside(base, split.shared))
        inner_key, route = router.fast({f"model__{k}": v for k, v in split.own.items()})
        if any(key.endswith("score_func") for key in route.model[-1].get_params()):
            raise Unsupported("a selector inside the wrapper would see other targets")
        if transform is None:
            design, y = route.encoding.design, np.asarray(self._data.labels.y)
            design = design.showing(design.blocks.in_memory("This model").X, design.columns, y)
            route = replace(route, encoding=replace(route.encoding, design=design))
        return (key, inner_key), replace(route, reading=_round(route.reading, transform))

    def _inside(self, base: Any, params: Params) -> tuple["_Router", TargetTransform | None]:
        steps, final, _ = unpack(base)
        wrapping = read_model(configured(final, params))
        data, blocks = self._data, self._data.blocks
        if not isinstance(blocks, ArrayBlocks) or is_classifier(wrapping.model):
            raise Unsupported(f"{type(final).__name__} needs a regressor, and X in memory")
        whole = blocks.whole.to_host()
        if wrapping.transform is None:
            if data.labels.flat:
                raise Unsupported("y has only one dimension")
            whole = replace(whole, y=whole.y[:, :1])
        elif not wrapping.transform.suits(whole.y):
            raise Unsupported("the target's functions are not finite, or do not work row by row")
        whole = whole.mapped(np.asarray) if isinstance(whole.X, np.memmap) else whole
        native = whole.X if data.native is data.X else data.native
        data = replace(data, X=whole.X, native=native, blocks=ArrayBlocks(whole, blocks.threads))
        model = Pipeline([*chained(steps).steps, ("model", wrapping.model)])
        return _Router(model, data, self._weighs_speed), wrapping.transform

    def _searched(self, search: "InnerSearch", steps: Sequence[Any]) -> Route:
        """Route each candidate of a search over a pipeline, and choose among their engines."""
        if steps or self._data.splits.is_forward:
            raise Unsupported("a search over a pipeline has steps ahead of it, or forward splits")
        router = _Router(search.model, self._data, self._weighs_speed)
        routes = [router.fast(params)[1] for params in search.grid]
        options = [route.reading for route in routes]
        reading, encoding = search.around(options), routes[0].encoding
        if encoding.watches or encoding.varying or any(r.encoding is not encoding for r in routes):
            raise Unsupported("the search's candidates or folds differ in their steps' structure")
        spec = search.spec(options, encoding.design, steps_inside=True)
        return replace(routes[0], reading=replace(reading, spec=spec))

    def _once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self._found:
            try:
                self._found[key] = make()
            except Unsupported as reason:
                self._found[key] = reason
        if isinstance(self._found[key], Unsupported):
            raise self._found[key]
        return self._found[key]


def _settings(model: Any) -> Params:
    """`get_params` reads the signature each time, which is a twentieth of a small call."""
    if type(model).get_params is not BaseEstimator.get_params:
        return model.get_params(deep=False)
    if type(model) not in _PARAMETER_NAMES:
        _PARAMETER_NAMES[type(model)] = list(model.get_params(deep=False))
    return {name: getattr(model, name) for name in _PARAMETER_NAMES[type(model)]}


def _checked(
    reading: Reading, is_sparse: bool, splits: Splits, weighs_speed: bool, design: Design
) -> Reading:
    reading = reading.checked(design, is_sparse)
    if weighs_speed and splits.is_forward and reading.method == "approximate":
        scores = max((design.n_classes or 0) - 1, 1)
        if min(design.n_rows, design.n_columns) * scores > _MOST_ITERATED_FORWARD:
            raise Unsupported("each forward split is solved anew, which scikit-learn does sooner")
    if weighs_speed and reading.check_speed is not None:
        reading.check_speed(reading, design, splits)
    if reading.for_single_rows is not None and splits.by_row:
        return reading.for_single_rows(reading, design)
    return reading


def _engine_if_any(check: Callable[[Design], Reading], design: Design, *rest: Any) -> Any:
    with suppress(Unsupported):
        reading = check(design)
        return reading.engine(design, reading.spec, *rest)


def _usual_state(encoding: Encoding) -> tuple[Hashable, Design]:
    """The state of the steps on all rows or, if that is in doubt, without one; and its design."""
    varying, whole = encoding.varying, encoding.design
    assert varying is not None
    for sets in (RowSets.nothing(), RowSets.singles(whole.head.positions[:_TRIED_STATES])):
        for state in filter(None, varying.states(sets, whole.n_columns)):
            with suppress(ValueError):
                return state, varying.design(state, whole)
    raise Unsupported("a step leaves no columns, or some that are not finite or that tie")


def _round(inner: Reading, transform: TargetTransform | None) -> Reading:
    """The reading of a wrapper round the `inner` model."""
    last = inner.on_features and _round(inner.on_features, transform)
    if transform is None:
        parts = (inner.engine, inner.spec)
        return replace(
            inner, engine=PerTargetEngine, spec=parts, whole_grid=False, on_features=last
        )
    spec = TransformedSpec(transform, inner.engine, inner.spec)
    return replace(inner, engine=TransformedEngine, spec=spec, on_features=last)


def _encode(steps: Sequence[Any], reading: Reading, data: Dataset) -> Encoding:
    if reading.ignores_features:
        return _featureless(data, _no_columns)
    mapped = isinstance(data.X, np.memmap) and data.X.ndim == 2
    if mapped and reading.streams and (steps or data.splits.codes is not None):
        blocks = Stream.over(data.X).blocks(data.labels.y, data.labels.weight, data.blocks.threads)
        try:
            encoding = encode(steps, reading, data, blocks)
            if encoding.design.n_columns + 1 < data.n_rows // 2:
                return encoding
        except Unsupported:
            pass  # These steps need the rows in memory.
    return encode(steps, reading, data, data.blocks)


def _featureless(data: Dataset, encode: Callable[[Any], Any]) -> Encoding:
    """A design with no columns, for engines that do not read X from it."""
    labels = data.labels
    if isinstance(labels.y, np.ndarray):
        whole = Block(slice(0, data.n_rows), np.empty((data.n_rows, 0)), labels.y, labels.weight)
        return Encoding(Design.plain(whole, labels.classes, data.blocks.threads), (encode,))
    blocks, head = data.blocks.through(_no_columns), data.head.mapped(_no_columns)
    return Encoding(Design(blocks, [], head, labels.classes, data.draw_probe), (encode,))


def _no_columns(table: Any) -> np.ndarray:
    return np.empty((table.shape[0], 0))


def _refit_route(model: Any, data: Dataset, n_jobs: int | None, reason: str) -> Route:
    spec = RefitSpec(Refitter.of(model, data), n_jobs, has_probabilities(model), data.splits)
    reading = Reading("refit", RefitEngine, spec, None, "refit")
    return Route(model, reading, _featureless(data, unchanged), reason)


def _share_steps(route: Route, refitter: SharingRefitter) -> None:
    if len(refitter.groups(route.values)) < len(route.values):
        spec = replace(route.reading.spec, refitter=refitter)
        route.reading = replace(route.reading, spec=spec)
        route.reason = (
            f"{route.reason} (the candidates share each fold's fit of what they have in common)"
        )


def _check_refits_allowed(method: str, data: Dataset, reason: str) -> None:
    if method in ("exact", "approximate"):
        raise ValueError(
            f'method="{method}" is not available: {reason}. Use method="auto" to allow refits.'
        )
    data.blocks.in_memory(f"This model must be refitted ({reason}), which")

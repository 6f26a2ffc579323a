"""What the adapters of models that tune themselves share: their inner folds, scores and options."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

from scipy.sparse import issparse
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.model_selection import KFold, LeaveOneOut, StratifiedKFold

from leaveout._data.dataset import Labels
from leaveout._dispatch.reader import Params, Reading, Unsupported, read_model
from leaveout._engines.choosing.engine import ChoosingEngine, ChoosingSpec, Option
from leaveout._engines.choosing.rule import Form, Rule
from leaveout._losses import resolve_loss
from leaveout._steps.design import Design

_SCORINGS: dict[bool, dict[str | None, tuple[str, Form]]] = {
    False: {
        None: ("squared", "explained"),
        "r2": ("squared", "explained"),
        "neg_mean_squared_error": ("squared", "mean"),
        "neg_root_mean_squared_error": ("squared", "root"),
        "neg_mean_absolute_error": ("absolute", "mean"),
    },
    True: {
        None: ("zero_one", "share"),
        "accuracy": ("zero_one", "share"),
        "neg_log_loss": ("log", "of_all_classes"),
    },
}


@dataclass(frozen=True)
class InnerSearch:
    """`model` is fitted with those settings of `grid` that win by the `rule` for a design."""

    model: Any
    grid: Sequence[Params]
    rule: Callable[[Design], Rule]

    def reading(self) -> Reading:
        """For a model with no steps of its own."""
        settings = self.model.get_params(deep=False)
        options = [read_model(self.model, settings | params) for params in self.grid]

        def check(_: None, design: Design, is_sparse: bool) -> ChoosingSpec:
            checked = [one.checked(design, is_sparse) for one in options]
            return self.spec(checked, design, steps_inside=False)

        return replace(self.around(options), check=check)

    def around(self, options: Sequence[Any]) -> Reading:
        """The reading that chooses among the readings `options`, as yet without its spec."""
        if not options or not all(isinstance(one, Reading) for one in options):
            raise Unsupported("the search has no candidates, or searches over a wrapper")
        if any(one.method == "out-of-bag" for one in options):
            raise Unsupported("a search compares forests that are each grown anew")
        name, method = f"tuned {options[0].name}", options[0].method
        counts = any(one.counts_columns for one in options)
        return Reading(name, ChoosingEngine, None, None, method, counts_columns=counts)

    def spec(self, options: Sequence[Reading], design: Design, steps_inside: bool) -> ChoosingSpec:
        if issparse(design.head.X) or not design.blocks.resident:
            raise Unsupported("a search is redone only on dense rows in memory")
        choices = tuple(Option(one.engine, one.spec, one.value) for one in options)
        return ChoosingSpec(choices, self.rule(design), steps_inside)


def inner_splitter(cv: Any, classifier: bool) -> Any:
    """The splitter that `cv` stands for, or None for leave-one-out."""
    if cv is None or (isinstance(cv, Integral) and int(cv) > 1):
        return (StratifiedKFold if classifier else KFold)(cv or 5)
    if type(cv) is LeaveOneOut:
        return None
    if type(cv) not in (KFold, StratifiedKFold)[: 1 + classifier]:
        raise Unsupported("the inner cv is not LeaveOneOut, KFold or StratifiedKFold")
    if cv.shuffle and not isinstance(cv.random_state, Integral):
        raise Unsupported("the inner cv shuffles without a whole number as its random_state")
    return cv


def loss_rule(loss: Any, design: Design, weighted: bool = True) -> Rule:
    """Leave-one-out by one of this package's losses."""
    if callable(loss):
        raise Unsupported("the inner loss is a function")
    if design.head.weight is not None and get_config()["enable_metadata_routing"]:
        raise Unsupported("metadata routing decides which weights the inner score gets")
    return Rule(resolve_loss(loss, Labels(None, None, design.classes, True)), weighted)


def scoring_rule(scoring: Any, splitter: Any, design: Design, weighted: bool = True) -> Rule:
    """The rule for one of scikit-learn's scores."""
    known = _SCORINGS[design.classes is not None]
    if not (scoring is None or isinstance(scoring, str)) or scoring not in known:
        raise Unsupported(f"scoring={scoring!r} is not among {', '.join(filter(None, known))}")
    loss, form = known[scoring]
    if form in ("explained", "root") and design.head.y.shape[1] > 1:
        raise Unsupported(f"scoring={scoring!r} weighs several targets unequally")
    if splitter is None and weighted and not design.weights().all():
        raise Unsupported("a row of no weight has no inner score")
    return replace(loss_rule(loss, design, weighted), splitter=splitter, form=form)


def grid_search_rule(model: Any, cv: Any, scoring: Any, weighted: bool, design: Design) -> Rule:
    """As GridSearchCV scores: fold by fold, even where a fold is one row."""
    rule = scoring_rule(scoring, inner_splitter(cv, is_classifier(model)), design, weighted)
    if rule.form == "of_all_classes" and not (rule.splitter and hasattr(model, "predict_proba")):
        raise Unsupported(f"scoring={scoring!r} needs probabilities, and more than one row a fold")
    if rule.splitter is not None:
        return rule
    single = loss_rule("absolute", design) if rule.form == "root" else rule
    return replace(single, weighted=False)

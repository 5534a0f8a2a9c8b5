"""The scikit-learn estimators around LightGBM's and XGBoost's."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    MetaEstimatorMixin,
    RegressorMixin,
    clone,
    is_classifier,
)
from sklearn.utils import Tags, get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from .._core.arrays import FLOAT32, FLOAT64, Array, as_array, check_shape
from .._core.weights import sum_weights
from .._losses.base import Loss
from .._losses.binary import SoftMarginLoss
from .._losses.regression import MSELoss
from .._losses.sums import terms_of
from .links import inverse_link, link_of
from .objective import boosting_objective
from .training import Estimator, Library, Rows, Training

# These act inside the libraries' own objectives, and so would do nothing.
_IGNORED = "scale_pos_weight", "is_unbalance", "base_score"


def _library_of(estimator: Estimator) -> Library:
    packages = {kind.__module__.partition(".")[0] for kind in type(estimator).__mro__}
    for name in packages & {"lightgbm", "xgboost"}:
        return import_module(f".with_{name}", __package__)
    raise TypeError(f"estimator must be one of LightGBM's or XGBoost's, not {estimator!r}")


class _Booster(MetaEstimatorMixin, BaseEstimator):
    def __init__(self, estimator: Estimator, loss: Loss, *, link: str | None = None) -> None:
        self.estimator, self.loss, self.link = estimator, loss, link

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        eval_set: Sequence[tuple[Any, ...]] | None = None,
        **options: Any,
    ) -> Self:
        """Train a clone of the estimator, from the loss's best constant.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (rows, features)
        y : array of shape (rows,)
        sample_weight : array of shape (rows,), optional
        eval_set : list of (X, y) or of (X, y, sample_weight), optional
            Held-out rows. Training stops when their loss has not improved for the estimator's own
            number of early-stopping rounds, or else for 20.
        **options
            Passed on to the estimator's `fit`.
        """
        library, estimator = _library_of(self.estimator), clone(self.estimator)
        self._check_options(estimator)
        self.objective_ = boosting_objective(self.loss, link=self.link)
        self.objective_.inverse_link(np.zeros((1, 2)))  # raises now if the link is unclear
        rows = self._rows(X, y, sample_weight, reset=True)
        if isinstance(eval_set, tuple) and not isinstance(eval_set[0], tuple):
            eval_set = [eval_set]
        held_out = [self._rows(*each) for each in eval_set or ()]
        start = np.asarray(self._start(rows))
        training = Training(self.objective_.loss, self._terms, self._metric, start, rows, held_out)
        library.fit(estimator, training, options)
        # The fitted estimator gets back the options that it was given.
        replaced = {"objective", "eval_metric", "callbacks"} & self.estimator.get_params().keys()
        vars(estimator).update({name: self.estimator.get_params()[name] for name in replaced})
        self.estimator_, self.start_ = estimator, start
        return self

    @property
    def feature_importances_(self) -> Array:
        found: Array = self.estimator_.feature_importances_
        return found

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "estimator_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def _check_options(self, estimator: Estimator) -> None:
        if is_classifier(estimator) != is_classifier(self):
            kind = type(self).__name__
            raise TypeError(f"{kind} needs a {kind.lower()}, not {type(estimator).__name__}")
        for name in _IGNORED:
            if estimator.get_params().get(name):
                raise ValueError(
                    f"{name} does nothing with a custom loss. Weigh rows by sample_weight, or by "
                    "the loss's own weights; the starting score is found from the loss"
                )

    def _features(self, X: Any, reset: bool) -> Any:
        """A data frame stays one, so that its categorical columns do."""
        if hasattr(X, "columns"):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        formats = ["csr", "csc"]
        return validate_data(self, X, reset=reset, accept_sparse=formats, ensure_all_finite=False)

    def _rows(self, X: Any, y: Any, sample_weight: Any = None, *, reset: bool = False) -> Rows:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        features, labels = self._features(X, reset), self._labels(column_or_1d(y, warn=True), reset)
        check_consistent_length(features, labels)
        if sample_weight is None:
            return Rows(features, labels, None)
        weight = check_shape(
            "sample_weight", as_array("sample_weight", sample_weight), labels.shape
        )
        if not sum_weights("sample_weight", weight):
            raise ValueError("sample_weight must hold at least one weight that is not zero")
        return Rows(features, labels, weight.astype(FLOAT64))

    def _scores(self, X: Any) -> Array:
        check_is_fitted(self)
        library = _library_of(self.estimator_)
        return library.scores(self.estimator_, self._features(X, reset=False), self.start_)

    def _labels(self, y: Array, reset: bool) -> Array:
        raise NotImplementedError

    def _start(self, rows: Rows) -> float | Array:
        raise NotImplementedError

    def _terms(
        self, labels: Array, scores: Array, sample_weight: Any = None
    ) -> tuple[Array, Array]:
        raise NotImplementedError

    def _metric(self, labels: Array, scores: Array, sample_weight: Any = None) -> float:
        raise NotImplementedError


class Regressor(RegressorMixin, _Booster):
    """A LightGBM or XGBoost regressor, trained on any loss.

    It starts from the loss's best constant, stops early on the loss itself, and predicts on the
    targets' scale.

    Parameters
    ----------
    estimator : lightgbm.LGBMRegressor or xgboost.XGBRegressor
        Its objective and its metrics are replaced.
    loss : Loss
        A pointwise loss of input and target, a `CustomLoss`, or a sum of them.
    link : {"identity", "log", "logit"}, optional
        How a raw score relates to a prediction. It is found from the loss by default.

    Attributes
    ----------
    estimator_ : the fitted clone, whose raw scores lack `start_`
    start_ : the raw score that every row starts from
    objective_ : what `lossext.boosting_objective` made of the loss

    Examples
    --------
    >>> import lightgbm
    >>> x = numpy.linspace(0, 1, 200)[:, None]
    >>> model = lossext.boosting.Regressor(lightgbm.LGBMRegressor(verbose=-1), lossext.L1Loss())
    >>> print(model.fit(x, 3e5 * (x[:, 0] > 0.5)).predict([[0.9]]).round(-4))
    [300000.]
    """

    def predict(self, X: Any) -> Array:
        """The prediction of each row's target."""
        scores = self._scores(X)
        return self.objective_.inverse_link(scores)

    def _labels(self, y: Array, reset: bool) -> Array:
        if self.objective_._link == "softmax":
            raise TypeError(f"Regressor needs a pointwise loss; use Classifier for {self.loss!r}")
        labels: Array = check_array(
            y, ensure_2d=False, dtype=[np.float64, np.float32], input_name="y"
        )
        if (largest := max(labels.max(), -labels.min())) > np.finfo(FLOAT32).max:
            raise ValueError(f"the libraries keep y in float32, which cannot hold {largest:g}")
        return labels

    def _start(self, rows: Rows) -> float:
        return float(self.objective_.start(rows.labels, rows.weight))

    def _terms(
        self, labels: Array, scores: Array, sample_weight: Any = None
    ) -> tuple[Array, Array]:
        if isinstance(self.loss, MSELoss):  # the libraries' defaults are made for half of it
            sample_weight = 0.5 if sample_weight is None else sample_weight / 2
        batch = self.objective_._batch(labels, scores, sample_weight)
        # Both libraries keep float32.
        return self.objective_._terms(batch, FLOAT32, from_best_constant=True)

    def _metric(self, labels: Array, scores: Array, sample_weight: Any = None) -> float:
        return float(self.objective_.metric(labels, scores, sample_weight))


class Classifier(ClassifierMixin, _Booster):
    """A LightGBM or XGBoost classifier, trained on any loss.

    It starts from the loss's best constant, and stops early on the loss itself. The classes may be
    any values that sort, such as strings.

    Parameters
    ----------
    estimator : lightgbm.LGBMClassifier or xgboost.XGBClassifier
        Its objective and its metrics are replaced.
    loss : Loss
        A softmax loss, such as `SoftmaxFocalLoss`, for any number of classes. For two classes, also
        a pointwise loss, whose target is 0 for the first class and 1 for the second
        (`SoftMarginLoss` gets -1 and 1). Sums of either kind work too.
    link : {"identity", "logit"}, optional
        How a pointwise loss's raw score relates to the second class's probability. It is found from
        the loss by default.

    Attributes
    ----------
    classes_ : the classes, in the order of `predict_proba`'s columns
    estimator_ : the fitted clone, whose raw scores lack `start_`
    start_ : the raw scores that every row starts from
    objective_ : what `lossext.boosting_objective` made of the loss

    Examples
    --------
    >>> import xgboost
    >>> x, y = numpy.arange(90.0)[:, None], numpy.repeat(["low", "middle", "high"], 30)
    >>> model = lossext.boosting.Classifier(xgboost.XGBClassifier(), lossext.SoftmaxFocalLoss())
    >>> print(model.fit(x, y).predict([[5], [80]]))
    ['low' 'high']
    """

    def predict_proba(self, X: Any) -> Array:
        """Each row's probability of each class, in the order of `classes_`."""
        scores = self._scores(X)
        if scores.ndim == 2:
            return inverse_link("softmax", scores)
        if self.objective_._link in ("softmax", "logit"):
            return inverse_link("logit", np.stack([-scores, scores], 1))
        second = self.objective_.inverse_link(scores).clip(0, 1)
        return np.stack([1 - second, second], 1)

    def predict(self, X: Any) -> Array:
        """Each row's most probable class."""
        best = self.predict_proba(X).argmax(1)
        found: Array = self.classes_[best]
        return found

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = link_of(self.loss) == "softmax"
        return tags

    def _labels(self, y: Array, reset: bool) -> Array:
        check_classification_targets(check_array(y, ensure_2d=False, dtype=None, input_name="y"))
        if reset:
            self.classes_ = np.unique(y)
            if len(self.classes_) == 1:
                raise ValueError(f"y holds one class, {y[0]}, but a classifier needs two or more")
            if len(self.classes_) > 2 and not get_tags(self).classifier_tags.multi_class:
                raise ValueError(
                    f"Only binary classification is supported by {self.loss!r}, but y holds "
                    f"{len(self.classes_)} classes; use a softmax loss, such as CrossEntropyLoss()"
                )
        elif len(unknown := np.setdiff1d(y, self.classes_)):
            raise ValueError(f"eval_set holds the class {unknown[0]}, which y does not")
        return np.searchsorted(self.classes_, y)

    def _start(self, rows: Rows) -> float | Array:
        start = self.objective_.start(self._targets(rows.labels), rows.weight)
        return start[1] - start[0] if self._one_logit else start  # type: ignore[no-any-return]

    def _terms(
        self, labels: Array, scores: Array, sample_weight: Any = None
    ) -> tuple[Array, Array]:
        targets, logits = self._targets(labels), self._logits(scores)
        gradient, curvature = self.objective_(targets, logits, sample_weight)
        # With one tree for both classes, the objective's allowance for two is not needed.
        return (
            (gradient[:, 1].copy(), curvature[:, 1] / 2)
            if self._one_logit
            else (gradient, curvature)
        )

    def _metric(self, labels: Array, scores: Array, sample_weight: Any = None) -> float:
        targets, logits = self._targets(labels), self._logits(scores)
        return float(self.objective_.metric(targets, logits, sample_weight))

    @property
    def _one_logit(self) -> bool:
        """The libraries keep one score for two classes. The first class's logit is then 0."""
        return self.objective_._link == "softmax" and len(self.classes_) == 2

    def _logits(self, scores: Array) -> Array:
        return np.stack([np.zeros_like(scores), scores]).T if self._one_logit else scores

    def _targets(self, labels: Array) -> Array:
        signed = all(isinstance(part, SoftMarginLoss) for _, part in terms_of(self.loss))
        return 2 * labels - 1 if signed else labels

"""The scikit-learn estimators around LightGBM's and XGBoost's."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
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
from sklearn.metrics import r2_score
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
from .._core.elementwise import as_float64, combine
from .._core.weights import sum_weights
from .._losses.base import Loss
from . import migrations
from .data import check_data
from .formula import FormulaProblem
from .host import Estimator, Fit, library_of
from .objective import boosting_objective, check_offset, is_formula, summed
from .problem import Problem, Rows
from .traits import with_options


class _Booster(MetaEstimatorMixin, BaseEstimator):
    _columns = 0  # of a 2-D target
    _formula: tuple[Loss, str | None] | None = None  # a loss of named arrays, and its link

    def __init__(self, estimator: Estimator, loss: Loss, *, link: str | None = None) -> None:
        self.estimator, self.loss, self.link = estimator, loss, link

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
        data: Mapping[str, ArrayLike] | None = None,
        eval_set: Sequence[tuple[Any, ...]] | None = None,
        **options: Any,
    ) -> Self:
        """Train a clone of the estimator, from the loss's best constant.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (rows, features)
        y : array of shape (rows,), or (rows, columns) for a regressor with several outputs
        sample_weight : array of shape (rows,), optional
        offset : array of shape (rows,), or (rows, outputs) for several outputs or classes, optional
            Added to the raw score, as the logarithm of an exposure is for counts.
        data : dict of arrays, or a data frame, optional
            The arrays that follow `target` in a `CustomLoss`'s formula, by name. Each has an entry
            for each row, or y's shape, or is one number.
        eval_set : list of (X, y), optional
            Held-out rows. Each entry may end in its sample weights, or in a dict of its own
            `sample_weight`, `offset` and `data`. Training stops when their loss has not improved
            for the estimator's own number of early-stopping rounds, or else for 20.
        **options
            For LightGBM's `fit`: `eval_metric`, `eval_names`, `feature_name`,
            `categorical_feature`, `callbacks` and `init_model`. For XGBoost's: `verbose`,
            `xgb_model` and `feature_weights`.
        """
        library, estimator = library_of(self.estimator), clone(self.estimator)
        if is_classifier(estimator) != is_classifier(self):
            kind = type(self).__name__
            raise TypeError(f"{kind} needs a {kind.lower()}, not {type(estimator).__name__}")
        new = copy.copy(self)  # so that a fit that fails changes nothing
        if is_formula(self.loss):
            new._formula = summed(self.loss, self.link), self.link
            new.__dict__.pop("objective_", None)
        else:
            new._formula, new.objective_ = None, boosting_objective(self.loss, link=self.link)
        sets = [new._rows(X, y, sample_weight, offset, data, reset=True)]
        if isinstance(eval_set, tuple) and not isinstance(eval_set[0], tuple):
            eval_set = [eval_set]
        sets += [new._held_out(entry, X, y, sets[0]) for entry in eval_set or ()]
        problem = new._problem()
        problem.check_labels(sets[0].labels)
        new._calibrated = problem.needs_calibration()
        classes = getattr(new, "classes_", None)
        new.estimator_ = library.fit(
            estimator, Fit(problem, new._calibrated, sets, classes, options)
        )
        self.__dict__ = new.__dict__
        return self

    def set_params(self, **params: Any) -> Self:
        """As in scikit-learn. `loss__gamma` makes a new loss, since a loss never changes."""
        of_loss = {name[6:]: params.pop(name) for name in list(params) if name[:6] == "loss__"}
        loss = params.get("loss", self.loss)
        for name in of_loss:
            if not any(name in part._options() for _, part in loss._terms):
                raise ValueError(f"{loss!r} has no option {name!r}")
        super().set_params(**params | ({"loss": with_options(loss, **of_loss)} if of_loss else {}))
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

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(migrations.from_0_2_0(state))

    _terms = None  # the objective that a LightGBM model in a pickle of 0.2.0 looks up

    def _problem(self) -> Problem:
        shape = len(getattr(self, "classes_", ())), self._columns
        if self._formula:
            return FormulaProblem(*self._formula, *shape)
        return Problem(self.objective_, *shape)

    def _features(self, X: Any, reset: bool) -> Any:
        """A data frame stays one, so that its categorical columns do."""
        if hasattr(X, "columns"):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        formats = ["csr", "csc"]
        return validate_data(self, X, reset=reset, accept_sparse=formats, ensure_all_finite=False)

    def _rows(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        data: Any = None,
        *,
        reset: bool = False,
    ) -> Rows:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        features, labels = self._features(X, reset), self._labels(y, reset)
        check_consistent_length(features, labels)
        weight = None
        if sample_weight is not None:
            weight = as_array("sample_weight", sample_weight)
            if not sum_weights(
                "sample_weight", check_shape("sample_weight", weight, labels.shape[:1])
            ):
                raise ValueError("sample_weight must hold at least one weight that is not zero")
            weight = as_float64(weight)
        problem = self._problem()
        offset = check_offset(offset, (len(labels), *problem.zero().shape))
        data = check_data(data, problem.data, labels.shape)
        return Rows(features, labels, weight, offset, data, is_training=reset)

    def _held_out(self, entry: tuple[Any, ...], X: Any, y: Any, training: Rows) -> Rows:
        if len(entry) not in (2, 3):
            raise ValueError(f"an entry of eval_set must have 2 or 3 parts, not {len(entry)}")
        features, labels, own = *entry[:2], entry[2] if len(entry) == 3 else {}
        own = own if isinstance(own, Mapping) else {"sample_weight": own}
        for name in own.keys() - {"sample_weight", "offset", "data"}:
            raise ValueError(f"eval_set takes sample_weight, offset and data, not {name!r}")
        if is_training := features is X and labels is y:
            own = {"data": dict(zip(self._problem().data, training.data, strict=True)), **own}
        try:
            rows = self._rows(features, labels, **own)
        except ValueError as error:
            raise ValueError(f"in eval_set: {error}") from None
        if is_training:
            weight = training.weight if rows.weight is None else rows.weight
            offset = training.offset if rows.offset is None else rows.offset
            return rows._replace(weight=weight, offset=offset, is_training=True)
        if training.offset is not None and rows.offset is None:
            raise ValueError(
                "with offset, each entry of eval_set needs one: (X, y, {'offset': ...})"
            )
        return rows

    def _scores(self, X: Any, offset: ArrayLike | None) -> Array:
        scores = library_of(self.estimator_).scores(self.estimator_, self._features(X, reset=False))
        if (added := check_offset(offset, scores.shape)) is not None:
            scores = combine((1, 1), (scores, added), np.empty_like(added))
        return scores

    def _predictions(self, X: Any, offset: ArrayLike | None) -> Array:
        check_is_fitted(self)
        return self._problem().predictions(self._scores(X, offset), self._calibrated)

    def _labels(self, y: Any, reset: bool) -> Array:
        raise NotImplementedError


class Regressor(RegressorMixin, _Booster):
    """A LightGBM or XGBoost regressor, trained on any loss.

    It starts from the loss's best constant, stops early on the loss itself, and predicts on the
    targets' scale.

    Parameters
    ----------
    estimator : lightgbm.LGBMRegressor or xgboost.XGBRegressor
        The loss takes the place of its objective, and of that objective's metric.
    loss : Loss
        A pointwise loss of input and target, a `CustomLoss`, or a sum of them. A formula with
        several arrays before `target` gives an output for each, and so does each column of a 2-D y.
    link : {"identity", "log", "logit"}, optional
        How a raw score relates to a prediction. It is needed only for a custom loss from whose
        formula it cannot be told. A formula of more than two arrays predicts its raw scores, unless
        it has one predicted array and is given a link.

    Attributes
    ----------
    estimator_ : the fitted clone, which gives the same predictions without lossext. LightGBM's
        gives raw scores for a 2-D y with the log link.
    objective_ : what `lossext.boosting_objective` made of a loss of input and target

    Examples
    --------
    >>> import lightgbm
    >>> x = numpy.linspace(0, 1, 200)[:, None]
    >>> model = lossext.boosting.Regressor(lightgbm.LGBMRegressor(verbose=-1), lossext.L1Loss())
    >>> print(model.fit(x, 3e5 * (x[:, 0] > 0.5)).predict([[0.9]]).round(-4))
    [300000.]
    """

    def predict(self, X: Any, offset: ArrayLike | None = None) -> Array:
        """The prediction of each row's target, or a column for each of a formula's predicted
        arrays. `offset` is added to the raw score."""
        return self._predictions(X, offset)

    def score(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
        data: Mapping[str, ArrayLike] | None = None,
    ) -> float:
        """R², or for a formula of more than two arrays, minus its mean loss. More is better."""
        check_is_fitted(self)
        rows = self._rows(X, y, sample_weight, offset, data)
        if self._formula:
            return -self._problem().mean_loss(self._scores(X, offset), rows)
        return float(r2_score(rows.labels, self.predict(X, offset), sample_weight=rows.weight))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _labels(self, y: Any, reset: bool) -> Array:
        if not self._formula:
            if self.objective_._link == "softmax":
                raise TypeError(
                    f"Regressor needs a pointwise loss; use Classifier for {self.loss!r}"
                )
            self.objective_.inverse_link(0.0)  # raises now if the link is unclear
        labels: Array = check_array(y, ensure_2d=False, dtype=FLOAT64, order="F", input_name="y")
        if labels.shape[1:] == (1,):
            labels = column_or_1d(labels, warn=True)
        columns = labels.shape[1] if labels.ndim == 2 else 0
        if reset:
            self._columns = columns
        elif columns != self._columns:
            raise ValueError(
                f"y has {columns or 1} columns here, but {self._columns or 1} in training"
            )
        if columns and len(predicted := self._problem().predicted) > 1:
            raise ValueError(
                f"a formula that predicts {', '.join(predicted)} needs a 1-D y, not one of shape "
                f"{labels.shape}; give the other columns as data="
            )
        if (largest := max(labels.max(), -labels.min())) > np.finfo(FLOAT32).max:
            raise ValueError(f"the libraries keep y in float32, which cannot hold {largest:g}")
        return labels


class Classifier(ClassifierMixin, _Booster):
    """A LightGBM or XGBoost classifier, trained on any loss.

    It starts from the loss's best constant, and stops early on the loss itself. The classes may be
    any values that sort, such as strings.

    Parameters
    ----------
    estimator : lightgbm.LGBMClassifier or xgboost.XGBClassifier
        The loss takes the place of its objective, and of that objective's metric.
    loss : Loss
        A softmax loss, such as `SoftmaxFocalLoss`, for any number of classes. For two classes, also
        a pointwise loss, whose target is 0 for the first class and 1 for the second
        (`SoftMarginLoss` gets -1 and 1). Sums of either kind work too.
    link : {"identity", "logit"}, optional
        How a pointwise loss's raw score relates to the second class's probability. It is needed
        only if neither that nor the probabilities can be told from the loss, as for a formula with
        data.

    Attributes
    ----------
    classes_ : the classes, in the order of `predict_proba`'s columns
    estimator_ : the fitted clone, which gives the same probabilities without lossext. Where the
        library has no link for them, as for the focal losses, it is a regressor of the raw scores.
    objective_ : what `lossext.boosting_objective` made of a loss of input and target

    Examples
    --------
    >>> import xgboost
    >>> x, y = numpy.arange(90.0)[:, None], numpy.repeat(["low", "middle", "high"], 30)
    >>> model = lossext.boosting.Classifier(xgboost.XGBClassifier(), lossext.SoftmaxFocalLoss())
    >>> print(model.fit(x, y).predict([[5], [80]]))
    ['low' 'high']
    """

    def predict_proba(self, X: Any, offset: ArrayLike | None = None) -> Array:
        """Each row's probability of each class, in the order of `classes_`.

        They are those for which the row's raw score is the best one, so that the focal losses are
        calibrated too. Class and sample weights shift them. `offset` is added to the raw score.
        """
        return self._predictions(X, offset)

    def predict(self, X: Any, offset: ArrayLike | None = None) -> Array:
        """Each row's most probable class."""
        best = self.predict_proba(X, offset).argmax(1)
        found: Array = self.classes_[best]
        return found

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self.loss._link == "softmax"
        return tags

    def _labels(self, y: Any, reset: bool) -> Array:
        if self._formula and self.link is None:
            raise ValueError(
                "Classifier needs a formula with one predicted array, and link='logit' or "
                "'identity' to say what probability that gives; or else use Regressor"
            )
        if np.asarray(y).shape[1:] > (1,):
            raise ValueError(
                "y should be a 1d array of classes; for several labels a row, use Regressor with "
                "BCEWithLogitsLoss(), which predicts each one's probability"
            )
        y = column_or_1d(y, warn=True)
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
            raise ValueError(f"y holds the class {unknown[0]}, which the training rows do not")
        labels: Array = np.searchsorted(self.classes_, y)
        return labels

"""Training LightGBM's estimators, and writing the result into their model."""

import inspect
import re
import warnings
from collections.abc import Mapping
from itertools import cycle
from typing import Any

import lightgbm
import numpy as np
from sklearn.utils.class_weight import compute_sample_weight

from .._core.arrays import Array
from .._core.elementwise import multiply
from . import continuing
from .host import (
    PATIENCE,
    Estimator,
    Fit,
    as_list,
    check_arguments,
    constrains,
    refuse,
    stops_early,
)
from .outputs import training_for
from .rounds import Host, Step, Steps, Training
from .search import Penalty

ARGUMENTS = "eval_metric eval_names feature_name categorical_feature callbacks init_model"
# The options that matter here, each with its aliases in LightGBM's order of precedence.
ALIASES = {
    "objective": "app loss application objective_type",
    "boosting": "boost boosting_type",
    "metric": "metrics metric_types",
    "early_stopping_round": "early_stopping n_iter_no_change early_stopping_rounds",
    "linear_tree": "linear_trees",
    "monotone_constraints": "mc monotonic_cst monotone_constraint",
    "lambda_l1": "reg_alpha l1_regularization",
    "lambda_l2": "lambda reg_lambda l2_regularization",
    "max_delta_step": "max_leaf_output max_tree_output",
    "is_unbalance": "unbalance unbalanced_sets",
    "pos_bagging_fraction": "pos_bagging pos_sub_row pos_subsample",
    "neg_bagging_fraction": "neg_bagging neg_sub_row neg_subsample",
    "num_class": "num_classes",
}
_OF_OBJECTIVES = "alpha fair_c tweedie_variance_power poisson_max_delta_step"
_OF_METRICS = f"{_OF_OBJECTIVES} multi_error_top_k auc_mu_weights num_threads"
_OBJECTIVES = {"identity": "regression", "log": "poisson", "softmax": "multiclass"}


def fit(estimator: Estimator, fit: Fit) -> Estimator:
    given, options = estimator.get_params(), dict(fit.options)
    _check(given, fit)
    if (earlier := options.pop("init_model", None)) is not None:
        earlier, fit = _continued(earlier, fit)
    rows, *held_out = fit.sets
    labels = [each.labels if fit.classes is None else fit.classes[each.labels] for each in fit.sets]
    if fit.several_outputs:  # LightGBM has them only as classes, and never reads these labels
        if estimator.class_weight is not None:
            raise ValueError("class_weight needs a single output; use sample_weight")
        labels = [np.zeros(len(each)) for each in labels]
        estimator.set_params(num_class=fit.problem.zero().size)
    if estimator.class_weight is not None:
        fit = _with_weight(fit, compute_sample_weight(estimator.class_weight, labels[0]))
    start = fit.start(given.get("boost_from_average")) if earlier is None else fit.problem.zero()
    host = _host(given, fit, earlier)
    training = training_for(fit.problem, fit.sets, start, host)

    callbacks = list(options.pop("callbacks", None) or ())
    rounds = _Rounds(fit, training, _metrics(given, options.pop("eval_metric", None)))
    # Closures, since LightGBM makes deep copies. With a custom objective, it fails on data from
    # which its filter has dropped every feature.
    changed = {"objective": lambda y, scores: training.objective(scores), "metric": "None"}
    changed |= {"class_weight": None, "feature_pre_filter": given.get("feature_pre_filter", False)}
    has_patience = _option(given, "early_stopping_round") is not None
    can_stop = host.adds_trees and not all(each.is_training for each in held_out)
    if can_stop and not (has_patience or any(map(stops_early, callbacks))):
        changed["early_stopping_round"] = PATIENCE
    if held_out:
        names = options.get("eval_names") or ()
        options["eval_names"] = rounds.name_sets([names] if isinstance(names, str) else names)
        # Copies, so that LightGBM takes none for its training set, and calls the metric on each.
        options["eval_set"] = [
            (each.features, y.copy()) for each, y in zip(held_out, labels[1:], strict=True)
        ]
        options["eval_metric"] = lambda y, scores: rounds.evaluate(scores)
    with warnings.catch_warnings():
        # With eval_X and eval_y, which take its place, LightGBM 4.7 does not encode the classes.
        warnings.filterwarnings("ignore", "The argument 'eval_set' is deprecated")
        estimator.set_params(**changed).fit(
            rows.features,
            labels[0],
            sample_weight=fit.sets[0].weight,
            init_model=earlier,
            callbacks=[*rounds.callbacks(), *callbacks],
            **options,
        )
    restored = {name: given.get(name) for name in changed}
    restored["metric"] = _option(given, "metric", "")
    if fit.several_outputs:  # with a metric of one output, LightGBM would refuse to predict
        restored |= dict.fromkeys(given.keys() & _spellings("metric").split(), "")
    estimator.set_params(**restored)
    return finish(estimator, fit.problem.native_link(fit.calibrated), start, training.steps)


def finish(estimator: Estimator, link: str | None, start: Array, steps: Steps) -> Estimator:
    booster, starts = estimator.booster_, np.ravel(start)
    model, _, rest = booster.model_to_string(num_iteration=-1).partition("end of trees")
    header, *trees = re.split(r"^(?=Tree=)", model, flags=re.MULTILINE)
    for index, tree in enumerate(trees):
        first = starts[index] if index < len(starts) else 0.0
        trees[index] = _rewrite(tree, steps.get(divmod(index, len(starts)), 1.0), first)

    if link is None:
        name = "custom" if len(starts) > 1 else "regression"
        regressor = lightgbm.LGBMRegressor()
        regressor.__dict__.update(vars(estimator))
        estimator = regressor
    elif len(starts) > 1 and link != "softmax":  # its other links reach only the first output
        name = "multiclassova" if link == "logit" else "custom"
    else:
        logit = "binary" if isinstance(estimator, lightgbm.LGBMClassifier) else "cross_entropy"
        name = _OBJECTIVES.get(link, logit)
    settings = f" num_class:{len(starts)}" * name.startswith("multiclass")
    settings += " sigmoid:1" * (name in ("binary", "multiclassova"))
    # The trees' sizes, which have changed, only let LightGBM read them in parallel.
    header = re.sub(r"^(objective|tree_sizes)=.*\n", "", header, flags=re.MULTILINE)
    header = header.replace("\nfeature_names=", f"\nobjective={name}{settings}\nfeature_names=", 1)
    rest = rest.replace("[objective: custom]", f"[objective: {name}]", 1)
    booster.model_from_string("".join([header, *trees, "end of trees", rest]))
    booster.params["objective"] = name
    return estimator.set_params(objective=name)


def scores(estimator: Estimator, features: Any) -> Array:
    return np.asarray(estimator.predict(features, raw_score=True))


def _option(given: Mapping[str, Any], name: str, default: Any = None) -> Any:
    values = (given.get(each) for each in _spellings(name).split())
    return next((value for value in values if value is not None), default)


def _spellings(*names: str) -> str:
    return " ".join(f"{name} {ALIASES.get(name, '')}" for name in names)


def _check(given: Mapping[str, Any], fit: Fit) -> None:
    check_arguments(fit.options, ARGUMENTS)
    for name in given.keys() & ALIASES["objective"].split():
        raise ValueError(
            f"the estimator's {name} would take the set_index of the loss; leave it out"
        )
    if _option(given, "boosting") in ("rf", "random_forest"):
        raise ValueError("LightGBM's random forests take neither a custom loss nor a start")
    by_weight = "use class_weight or sample_weight"
    refuse(given, _spellings("is_unbalance"), False, by_weight)
    by_class = _spellings("scale_pos_weight", "pos_bagging_fraction", "neg_bagging_fraction")
    refuse(given, by_class, 1, by_weight)
    refuse(given, "sigmoid", 1, "write it into a CustomLoss")
    refuse(given, "reg_sqrt", False, "transform y")
    refuse(given, _spellings("num_class"), fit.problem.zero().size, "it is found from y")
    # They are replaced with an objective that is named, and metrics read them too.
    if not (given["objective"] or _option(given, "metric") or fit.options.get("eval_metric")):
        refuse(given, _OF_OBJECTIVES, None, "give the loss its own option")


def _with_weight(fit: Fit, factor: Array) -> Fit:
    """On the training rows, also where they are among the held-out ones."""
    given = fit.sets[0].weight
    weight = factor if given is None else multiply(factor, given, np.empty_like(given))
    sets = [
        rows._replace(weight=weight) if rows.is_training and rows.weight is given else rows
        for rows in fit.sets
    ]
    return fit._replace(sets=sets)


def _host(given: Mapping[str, Any], fit: Fit, earlier: Any) -> Host:
    names = "lambda_l2", "lambda_l1", "max_delta_step"
    penalty = Penalty(*(max(0.0, float(_option(given, name, 0))) for name in names))
    bound = _option(given, "linear_tree") or given.get("path_smooth")
    first_scores = (
        fit.zeros()
        if earlier is None
        else [earlier.predict(rows.features, num_iteration=-1, raw_score=True) for rows in fit.sets]
    )
    return Host(
        "lightgbm",
        penalty,
        adds_trees=_option(given, "boosting") != "dart",
        free_leaves=not (bound or constrains(_option(given, "monotone_constraints"))),
        first_scores=first_scores,
    )


def _continued(model: Any, fit: Fit) -> tuple[Any, Fit]:
    """The earlier model's booster, and the fit with its features coded as that model's."""
    booster = getattr(model, "estimator_", model)
    booster = booster.booster_ if isinstance(booster, lightgbm.LGBMModel) else booster
    if not isinstance(booster, lightgbm.Booster):
        booster = lightgbm.Booster(model_file=booster)
    objective = "".join(re.findall(r"\nobjective=(\w+)", booster.model_to_string(1)))
    continuing.check_earlier(model, objective, fit.problem, fit.calibrated, fit.classes)
    continuing.check_outputs(booster.num_model_per_iteration(), fit.problem)
    if "feature_name" not in fit.options:
        continuing.check_columns(booster.feature_name(), fit.sets[0].features)
    features = continuing.with_categories(fit.sets[0].features, booster.pandas_categorical)
    return booster, fit._replace(sets=[fit.sets[0]._replace(features=features), *fit.sets[1:]])


def _metrics(given: Mapping[str, Any], eval_metric: Any) -> list[Any]:
    """In LightGBM's order. The loss stands where the objective's own metric would."""
    asked = as_list(eval_metric)
    own = as_list(_option(given, "metric") or None) or ["loss"]
    names = ",".join([*(each for each in asked if not callable(each)), *own]).split(",")
    nothing = "None", "none", "null", "custom", "na"
    return [*dict.fromkeys(each for each in names if each not in nothing), *filter(callable, asked)]


def _rewrite(tree: str, step: Step, start: float) -> str:
    """A linear tree has a constant and coefficients in each leaf, beside its value."""

    def replace(line: re.Match[str]) -> str:
        name, values = line[1], np.array(line[2].split(), float)
        if not isinstance(step, np.ndarray):
            values *= step
        elif name == "leaf_value":
            values = step
        values = values + (name != "leaf_coeff") * start
        return f"{name}={' '.join(map(repr, values.tolist()))}"

    if not start and np.array_equal(step, 1):
        return tree
    fields = r"^(leaf_value|internal_value|leaf_const|leaf_coeff)=(.*)$"
    return re.sub(fields, replace, tree, flags=re.MULTILINE)


class _Rounds:
    """In a round LightGBM grows its trees, calls the metric on each held-out set in turn, and then
    its callbacks. Whichever comes first chooses the step."""

    def __init__(self, fit: Fit, training: Training, metrics: list[Any]) -> None:
        self._fit, self._training, self._metrics = fit, training, metrics
        self._text = ""  # of the newest trees, once it is needed
        self._held_out, self._training_name = cycle(range(1, len(fit.sets))), "training"

    def name_sets(self, names: Any) -> list[str]:
        """Early stopping passes over the training set, which it knows by its name."""
        found = []
        for set_index, rows in enumerate(self._fit.sets[1:]):
            default = "training" if rows.is_training else f"valid_{set_index}"
            found.append(names[set_index] if set_index < len(names) else default)
            if rows.is_training:
                self._training_name = found[-1]
        return found

    def callbacks(self) -> list[Any]:
        def before(environment: Any) -> None:
            self._booster = environment.model.set_train_data_name(self._training_name)
            # It would set the objective to none again, and fail if no feature can be split.
            self._booster._Booster__set_objective_to_none = True
            self._index, self._has_stepped = self._booster.current_iteration(), False

        def after(environment: Any) -> None:
            self._step()

        vars(before).update(before_iteration=True)
        vars(after).update(order=-np.inf)
        return [before, after]

    def evaluate(self, library_scores: Array) -> list[tuple[str, float, bool]]:
        self._step()
        set_index = next(self._held_out)
        if self._has_stepped:
            self._training.follow(set_index, library_scores)
        rows, scores = self._fit.sets[set_index], self._training.scores(set_index)
        results = []
        for metric in self._metrics:
            if metric == "loss":
                results.append(("loss", self._fit.problem.mean_loss(scores, rows), False))
            elif callable(metric):
                arguments = rows.labels, self._fit.predictions(scores), rows.weight, None
                found = metric(*arguments[: len(inspect.signature(metric).parameters)])
                results += found if isinstance(found, list) else [found]
            else:
                results += self._built_in(metric, *self._fit.for_built_in(metric, rows, scores))
        return results

    def learning_rate(self, output: int) -> float:
        return float(self._field("shrinkage", output))

    def leaf_values(self, output: int) -> Array:
        return np.array(self._field("leaf_value", output).split(), float)

    def leaves_of(self, features: Any) -> Array:
        # A prediction's number of threads would outlast it.
        how = {"pred_leaf": True, "num_threads": self._booster.params["num_threads"]}
        found = self._booster.predict(features, start_iteration=self._index, num_iteration=1, **how)
        return np.reshape(found, (features.shape[0], -1))

    def _field(self, name: str, output: int) -> str:
        self._text = self._text or self._booster.model_to_string(1, self._index)
        return self._text.split(f"\n{name}=")[1 + output].partition("\n")[0]

    def _step(self) -> None:
        """A round that finds no split adds no tree."""
        if not self._has_stepped and self._booster.current_iteration() > self._index:
            self._has_stepped, self._text = True, ""
            self._training.add_round(self._index, self._training_scores, self)

    def _training_scores(self) -> Array:
        """LightGBM shows them only to a metric."""
        seen: list[Array] = []

        def metric(scores: Array, data: Any) -> list[Any]:
            seen.append(scores)
            return []

        self._booster.eval_train(metric)
        return seen[0]

    def _built_in(self, name: str, labels: Array, predictions: Array, weight: Any) -> list[Any]:
        """Of a model that has no objective and no trees, and starts from the predictions."""
        classes = self._fit.problem.classes
        if classes and re.fullmatch("(binary_|multi_)?(logloss|error)", name):
            name = ("multi_" if classes > 2 else "binary_") + name.rpartition("_")[2]
        if name == "auc_mu":  # the one that reads raw scores
            predictions = np.log(predictions.clip(1e-300))
        options = {k: v for k, v in self._booster.params.items() if k in _OF_METRICS.split()}
        options |= {"objective": "none", "metric": name, "force_col_wise": True, "verbose": -1}
        options["num_class"] = classes if classes > 2 else 1
        feature = np.arange(len(predictions))[:, None] % 2.0
        data = lightgbm.Dataset(feature, labels, weight=weight, init_score=predictions)
        options |= {"feature_pre_filter": False, "min_data_in_bin": 1}
        if not (results := lightgbm.Booster(options, data).eval_train()):
            raise ValueError(f"LightGBM has no metric {name!r}")
        return [tuple(result)[1:4] for result in results]

"""Training XGBoost's estimators, and writing the result into their model."""

import json
from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np
import xgboost
from sklearn.base import is_classifier
from sklearn.utils import _safe_indexing, get_tags

from .._core.arrays import Array
from . import continuing
from .hessians import POISSON_STEP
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
from .objective import is_formula
from .outputs import training_for
from .problem import Rows
from .rounds import Host, Steps, Training
from .search import Penalty

ARGUMENTS = "verbose xgb_model feature_weights"
_OF_OBJECTIVES = "quantile_alpha expectile_alpha huber_slope tweedie_variance_power"
# Each with the base_score that adds nothing to a raw score.
_OBJECTIVES = {
    None: ("reg:squarederror", 0),
    "identity": ("reg:squarederror", 0),
    "log": ("count:poisson", 1),
    "logit": ("reg:logistic", 0.5),
    "softmax": ("multi:softprob", 0),
}


def fit(estimator: Estimator, fit: Fit) -> Estimator:
    options, given = dict(fit.options), estimator.get_params()
    _check(given, fit)
    if (earlier := options.get("xgb_model")) is not None:
        earlier = options["xgb_model"] = _continued(earlier, fit)
        start = _base_margin(estimator, earlier, fit.sets[0])
        continuing.check_outputs(start.size, fit.problem)
    elif given["n_estimators"] == 0:
        raise ValueError("n_estimators must be at least 1, since the first tree holds the start")
    else:
        start = fit.start(given.get("boost_from_average"))
    working = _with_callbacks(estimator)
    is_poisson = not is_formula(fit.problem.loss) and fit.problem.traits.poisson
    if is_poisson and given["max_delta_step"] is None and given["booster"] != "gblinear":
        working.set_params(max_delta_step=POISSON_STEP)
    host = _host(working, fit, earlier)
    training = training_for(fit.problem, fit.sets, start, host)
    can_stop = len(fit.sets) > 1 and host.adds_trees
    callbacks = _callbacks(given, options.pop("verbose", False), can_stop)
    rounds = _Rounds(fit, training, estimator, callbacks)
    working.set_params(
        objective=rounds.objective,
        eval_metric=rounds.seen,
        disable_default_eval_metric=True,
        early_stopping_rounds=None,
        callbacks=[rounds],
    )
    working.set_params(**dict.fromkeys(given.keys() & _OF_OBJECTIVES.split()))  # or it would warn
    # Older versions look this up for a metric, and scikit-learn 1.8 no longer sets it.
    working._estimator_type = get_tags(estimator).estimator_type
    # XGBoost shows the training rows' scores only to a metric. It knows those rows by identity.
    fit = fit._replace(sets=[*fit.sets[1:], fit.sets[0]])
    sets, margins = fit.sets, fit.zeros()
    if fit.several_outputs:  # which XGBoost counts in the labels
        sets = [rows._replace(labels=zeros) for rows, zeros in zip(sets, margins, strict=True)]
    working.fit(
        sets[-1].features,
        sets[-1].labels,
        sample_weight=sets[-1].weight,
        base_margin=margins[-1],
        eval_set=[(rows.features, rows.labels) for rows in sets],
        sample_weight_eval_set=[rows.weight for rows in sets],
        base_margin_eval_set=margins,
        verbose=False,
        **options,
    )
    _copy_fit(working, estimator)
    return finish(estimator, fit.problem.native_link(fit.calibrated), start, training.steps)


def finish(estimator: Estimator, link: str | None, start: Array, steps: Steps) -> Estimator:
    booster, given = estimator.get_booster(), estimator.get_params()
    whole = json.loads(booster.save_raw("json"))
    _rewrite(whole["learner"]["gradient_booster"], np.ravel(start), steps)
    name, base_score = _OBJECTIVES[link]
    name = "binary:logistic" if link == "logit" and is_classifier(estimator) else name
    whole["learner"]["learner_model_param"]["base_score"] = str(base_score)
    if link is None:
        given.pop("num_class", None)

    native = (type(estimator) if link else xgboost.XGBRegressor)(**given)
    _copy_fit(estimator, native)
    native._estimator_type = get_tags(native).estimator_type
    native.objective = name
    native._Booster = _with_objective(whole, name, start.size, native.n_jobs)
    native.get_booster().feature_names = booster.feature_names
    return native


def _with_objective(whole: dict[str, Any], name: str, outputs: int, n_jobs: int | None) -> Any:
    """A booster from this JSON. A softmax calls its outputs classes, and the others targets."""
    learner, classes = whole["learner"], outputs * name.startswith("multi:")
    example = xgboost.Booster({"objective": name, "num_feature": 1, "num_class": classes})
    learner["objective"] = json.loads(example.save_config())["learner"]["objective"]
    counts = {"num_class": str(classes), "num_target": str(1 if classes else outputs)}
    learner["learner_model_param"] |= counts
    # XGBoost's reader does not decode \u, which JSON must use for control characters.
    text = bytearray(json.dumps(whole, ensure_ascii=False), "utf-8")
    return xgboost.Booster({"n_jobs": n_jobs}, model_file=text)


def scores(estimator: Estimator, features: Any) -> Array:
    return np.asarray(estimator.predict(features, output_margin=True), np.float64)


def _check(given: Mapping[str, Any], fit: Fit) -> None:
    check_arguments(fit.options, ARGUMENTS)
    refuse(given, "scale_pos_weight", 1, "use sample_weight")
    refuse(given, "base_score", None, "the start is found from the loss, and offset= adds to it")
    classes = fit.problem.classes
    refuse(given, "num_class", classes if classes > 2 else 0, "it is found from y")
    refuse(given, "process_type", "default", "continue a model with xgb_model alone")
    # They are replaced with an objective that is named, and metrics read them too.
    is_named = given["objective"] not in (None, "reg:squarederror", "binary:logistic")
    if not (is_named or given["eval_metric"]):
        refuse(given, _OF_OBJECTIVES, None, "give the loss its own option")
    callbacks = given["callbacks"] or ()
    if any(isinstance(each, xgboost.callback.TrainingCheckPoint) for each in callbacks):
        raise ValueError(
            "a TrainingCheckPoint would lack the start and the steps, which are written when "
            "training ends; fit in parts with xgb_model=, and save estimator_ after each"
        )


def _callbacks(given: Mapping[str, Any], verbose: int, can_stop: bool) -> list[Any]:
    """With those that XGBoost would add, in its order."""
    callbacks, patience = list(given["callbacks"] or ()), given["early_stopping_rounds"]
    if patience is None and can_stop and not any(map(stops_early, callbacks)):
        patience = PATIENCE
    if verbose:
        callbacks.append(xgboost.callback.EvaluationMonitor(period=int(verbose)))
    if patience:
        callbacks.append(xgboost.callback.EarlyStopping(rounds=patience))
    return callbacks


def _copy_fit(fitted: Estimator, other: Estimator) -> None:
    """All that it holds but its options."""
    for name in vars(fitted).keys() - {*fitted.get_params(), "kwargs"}:
        setattr(other, name, vars(fitted)[name])


def _with_callbacks(estimator: Estimator) -> Estimator:
    """A copy. A forest is one round of many trees, but its own class takes no callbacks."""
    given = estimator.get_params()
    if not isinstance(estimator, xgboost.XGBRFRegressor | xgboost.XGBRFClassifier):
        return type(estimator)(**given)
    given |= {
        "n_estimators": 1,
        "num_parallel_tree": estimator.get_xgb_params()["num_parallel_tree"],
    }
    return (xgboost.XGBClassifier if is_classifier(estimator) else xgboost.XGBRegressor)(**given)


def _host(estimator: Estimator, fit: Fit, earlier: Any) -> Host:
    given = {name: value for name, value in estimator.get_params().items() if value is not None}
    l2 = given.get("lambda", given.get("reg_lambda", 1))
    l1 = given.get("alpha", given.get("reg_alpha", 0))
    is_monotone = constrains(given.get("monotone_constraints"))
    drops = given.get("rate_drop") or given.get("one_drop")

    one_tree = given.get("num_parallel_tree", 1) == 1
    shares_trees = fit.several_outputs and given.get("multi_strategy") == "multi_output_tree"

    def first_scores(rows: Rows, zeros: Array) -> Array:
        if earlier is None:
            return zeros
        matrix = _matrix(estimator, rows.features, base_margin=zeros)
        return np.asarray(earlier.predict(matrix, output_margin=True))

    return Host(
        "xgboost",
        Penalty(float(l2), float(l1), float(given.get("max_delta_step", 0))),
        adds_trees=given.get("booster") != "gblinear" and not drops,
        free_leaves=one_tree and not (is_monotone or shares_trees),
        first_scores=list(map(first_scores, fit.sets, fit.zeros())),
    )


def _continued(model: Any, fit: Fit) -> Any:
    """A copy that ends at its best round, as its predictions do, and forgets that round."""
    own = getattr(model, "estimator_", model)
    own = own.get_booster() if isinstance(own, xgboost.XGBModel) else own
    booster = xgboost.Booster(model_file=own.save_raw() if hasattr(own, "save_raw") else own)
    learner = json.loads(booster.save_config())["learner"]
    objective = learner["objective"]["name"]
    continuing.check_earlier(model, objective, fit.problem, fit.calibrated, fit.classes)
    if fit.problem.classes > 2 and not objective.startswith("multi:"):  # a regressor of the logits
        outputs, names = int(learner["learner_model_param"]["num_target"]), booster.feature_names
        continuing.check_outputs(outputs, fit.problem)
        whole = json.loads(booster.save_raw("json"))
        booster = _with_objective(whole, "multi:softprob", outputs, None)
        booster.feature_names = names
    if booster.attr("best_iteration") and "gblinear" not in booster.save_config():
        booster = booster[: booster.best_iteration + 1]
    booster.set_attr(best_iteration=None, best_score=None)
    return booster


def _base_margin(estimator: Estimator, booster: Any, rows: Rows) -> Array:
    """What the model's base_score adds to a raw score. A base_margin takes its place."""
    row = _safe_indexing(rows.features, [0])
    with_it = booster.predict(_matrix(estimator, row), output_margin=True)
    matrix = _matrix(estimator, row, base_margin=np.zeros_like(with_it))
    return np.asarray((with_it - booster.predict(matrix, output_margin=True))[0], np.float64)


def _matrix(estimator: Estimator, features: Any, **more: Any) -> Any:
    """The features as the estimator would read them."""
    names = "missing", "enable_categorical", "feature_types"
    how = {name: getattr(estimator, name) for name in names}
    return xgboost.DMatrix(features, nthread=estimator.n_jobs, **(how | more))


def _trees_of(booster: dict[str, Any]) -> Any:
    return booster.get("gbtree", booster)["model"]


def _rewrite(booster: dict[str, Any], start: Array, steps: Steps) -> None:
    model = _trees_of(booster)
    if "trees" not in model:  # a linear model, whose last weights are its intercepts
        model["weights"][-len(start) :] = (model["weights"][-len(start) :] + start).tolist()
        return
    rounds = np.searchsorted(model["iteration_indptr"], np.arange(len(model["trees"])), "right") - 1
    dropout = booster.get("weight_drop") or model.get("weight_drop") or [1.0] * len(rounds)
    missing = dict(enumerate(start))  # by output, until its first tree has it
    trees = zip(model["trees"], model["tree_info"], rounds, dropout, strict=True)
    for tree, output, index, weight in trees:
        if int(tree["tree_param"]["size_leaf_vector"]) > 1:  # each leaf has all the outputs
            added = np.array([missing.pop(k, 0.0) for k in range(len(start))]) / weight
            factors = [steps.get((index, k), 1.0) for k in range(len(start))]
            for name in tree.keys() & {"base_weights", "leaf_weights"}:
                vectors = np.reshape(tree[name], (-1, len(start)))
                tree[name] = np.ravel(vectors * factors + added).tolist()
            continue
        # A leaf keeps its value where a split keeps its threshold.
        is_leaf, first = np.less(tree["left_children"], 0), np.array(tree["split_conditions"])
        step = steps.get((index, output), 1.0)
        values = step if isinstance(step, np.ndarray) else step * first
        values = values + missing.pop(output, 0.0) / weight
        for name in ("split_conditions", "base_weights"):
            tree[name] = np.where(is_leaf, values, tree[name]).tolist()


class _Rounds(xgboost.callback.TrainingCallback):
    """In a round XGBoost grows its trees, calls the metric on each set in turn, and then its
    callbacks. The metric only collects the scores, since XGBoost would round its value to six
    decimals. This callback chooses the step and writes the log. It then calls those that read the
    log, which older versions of XGBoost would call in any order."""

    def __init__(
        self, fit: Fit, training: Training, estimator: Estimator, callbacks: list[Any]
    ) -> None:
        self._callbacks = callbacks
        self._fit, self._training, self._estimator = fit, training, estimator
        self._seen: list[Array] = []
        asked = as_list(estimator.eval_metric)
        names = [each for each in asked if not callable(each)]
        # In XGBoost's order. The loss stands where the objective's own metric would.
        has_own = not (names or estimator.get_params().get("disable_default_eval_metric"))
        self._metrics = [*names, *["loss"] * has_own, *filter(callable, asked)]
        # Made now, since a new model reseeds the generator that training draws from.
        self._judges = {name: _judge(estimator, name, fit.problem.classes) for name in names}

    def objective(self, labels: Array, scores: Array, sample_weight: Any = None) -> Any:
        return self._training.objective(scores)

    def seen(self, labels: Array, scores: Array, sample_weight: Any = None) -> float:
        self._seen.append(scores)
        return 0.0

    def before_training(self, model: Any) -> Any:
        return reduce(lambda model, each: each.before_training(model), self._callbacks, model)

    def after_training(self, model: Any) -> Any:
        return reduce(lambda model, each: each.after_training(model), self._callbacks, model)

    def before_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        return any(each.before_iteration(model, epoch, evals_log) for each in self._callbacks)

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        (*held_out, of_training), self._seen = self._seen, []
        self._booster, self._index = model, model.num_boosted_rounds() - 1
        self._latest: Any = None  # a model of the round's trees, once it is needed
        self._training.add_round(self._index, lambda: of_training, self)
        evals_log.popitem()
        for set_index, log in enumerate(evals_log.values(), 1):
            self._training.follow(set_index, held_out[set_index - 1])
            rows, scores = self._fit.sets[set_index], self._training.scores(set_index)
            del log[self.seen.__name__]
            for name, value in (self._evaluate(each, rows, scores) for each in self._metrics):
                log.setdefault(name, []).append(value)
        return any(each.after_iteration(model, epoch, evals_log) for each in self._callbacks)

    def learning_rate(self, output: int) -> float:
        booster = json.loads(self._booster.save_config())["learner"]["gradient_booster"]
        return float(booster.get("gbtree", booster)["tree_train_param"]["eta"])

    def leaf_values(self, output: int) -> Array:
        """By node. A split's is NaN."""
        if self._latest is None:
            self._latest = self._booster[self._index]
            learner = json.loads(self._latest.save_raw("json"))["learner"]
            self._trees = _trees_of(learner["gradient_booster"])["trees"]
        tree = self._trees[output]
        values = np.array(tree["split_conditions"], np.float32).astype(np.float64)
        return np.where(np.less(tree["left_children"], 0), values, np.nan)

    def leaves_of(self, features: Any) -> Array:
        # From XGBoost 3.1 a model recodes a frame's categories as in training. One tree does not.
        known = self._booster.get_categories() if hasattr(self._booster, "get_categories") else None
        coding = {} if known is None or known.empty() else {"feature_types": known}
        matrix = _matrix(self._estimator, features, **coding)
        return np.reshape(self._latest.predict(matrix, pred_leaf=True), (features.shape[0], -1))

    def _evaluate(self, metric: Any, rows: Rows, scores: Array) -> tuple[str, float]:
        if metric == "loss":
            return "loss", self._fit.problem.mean_loss(scores, rows)
        if callable(metric):
            weight = {} if rows.weight is None else {"sample_weight": rows.weight}
            return metric.__name__, float(
                metric(rows.labels, self._fit.predictions(scores), **weight)
            )
        labels, predictions, weights = self._fit.for_built_in(metric, rows, scores)
        how = {"weight": weights, "base_margin": predictions, "nthread": self._estimator.n_jobs}
        data = xgboost.DMatrix(np.zeros((len(labels), 1)), labels, **how)
        name, _, value = self._judges[metric].eval(data, "x").partition("x-")[2].rpartition(":")
        return name, float(value)


def _judge(estimator: Estimator, metric: str, classes: int) -> Any:
    """A model with no link and no trees, whose metric is that of the base_margin."""
    given = estimator.get_xgb_params()
    options = {name: given[name] for name in [*_OF_OBJECTIVES.split(), "n_jobs"] if name in given}
    options |= {"eval_metric": metric, "num_class": classes * (classes > 2), "num_feature": 1}
    options |= {"objective": "reg:squarederror", "base_score": 0.0, "validate_parameters": False}
    judge = xgboost.Booster(options)
    judge.save_config()  # which sets it up
    return judge

"""JAX with optax, scikit-learn's compiled losses, and plain NumPy, on the losses that each has."""

from collections.abc import Callable
from typing import Any

import numpy as np
from benchmarks.embedding_workloads import EmbeddingWorkload
from benchmarks.loss_workloads import LossWorkload

import lossext

Call = Callable[[], Any]
Arrays = list[np.ndarray]


def _has_defaults(workload: LossWorkload) -> bool:
    return not (workload.options or workload.second or workload.weights or workload.wrt)


def jax_loss(workload: LossWorkload, arrays: Arrays) -> Call | None:
    import jax
    import jax.numpy as jnp
    from optax import losses

    axis = 1
    if arrays[0].ndim == 4 and not arrays[0].flags.c_contiguous:  # JAX has only C order
        arrays, axis = [np.moveaxis(arrays[0], 1, -1), arrays[1]], -1
    items = {
        "L1Loss": lambda x, t: jnp.abs(x - t),
        "MSELoss": losses.squared_error,
        "SmoothL1Loss": losses.huber_loss,
        "HuberLoss": losses.huber_loss,
        "LogCoshLoss": losses.log_cosh,
        "BCEWithLogitsLoss": losses.sigmoid_binary_cross_entropy,
        "SigmoidFocalLoss": lambda x, t: losses.sigmoid_focal_loss(x, t, alpha=0.25),
        "NLLLoss": lambda x, t: -jnp.take_along_axis(x, jnp.expand_dims(t, axis), axis),
        "CrossEntropyLoss": lambda x, t: losses.softmax_cross_entropy_with_integer_labels(
            x, t, axis
        ),
    }.get(workload.loss)
    if items is None or not _has_defaults(workload):
        return None
    compiled = jax.jit(jax.value_and_grad(lambda x, t: items(x, t).mean()))
    given = [jnp.array(array) for array in arrays]

    def call() -> tuple[Any, Any]:
        value, gradient = jax.block_until_ready(compiled(*given))
        return value, gradient if axis == 1 else np.moveaxis(np.asarray(gradient), -1, 1)

    return call


def sklearn_loss(workload: LossWorkload, arrays: Arrays) -> tuple[Call, Call] | None:
    """The call to time, and one that turns its values into a mean like ours, which is not timed."""
    from sklearn._loss import loss as losses

    kind, factor = {
        "L1Loss": (losses.AbsoluteError, 1),
        "MSELoss": (losses.HalfSquaredError, 2),
        "HuberLoss": (lambda: losses.HuberLoss(delta=1.0), 1),
        "PinballLoss": (losses.PinballLoss, 1),
        "BCEWithLogitsLoss": (losses.HalfBinomialLoss, 1),
        "PoissonNLLLoss": (losses.HalfPoissonLoss, 1),
        "CrossEntropyLoss": (losses.HalfMultinomialLoss, 1),
    }.get(workload.loss, (None, 0))
    if kind is None or not _has_defaults(workload) or arrays[0].ndim > 2:
        return None
    loss, x, t, threads = kind(), arrays[0], arrays[1].astype(np.float32), lossext.get_num_threads()

    def call() -> Any:
        return loss.loss_gradient(t, x, n_threads=threads)

    def as_mean() -> tuple[Any, Any]:
        values, gradient = call()
        return factor * values.mean(dtype=np.float64), gradient * (factor / len(x))

    return call, as_mean


def _mse(x: np.ndarray, t: np.ndarray) -> tuple[Any, Any]:
    difference = x - t
    value = difference @ difference / x.size
    difference *= 2 / x.size
    return value, difference


def _logistic(x: np.ndarray, t: np.ndarray) -> tuple[Any, Any]:
    small = np.exp(-np.abs(x))
    value = (np.maximum(x, 0).sum() - x @ t + np.log1p(small).sum()) / x.size
    return value, (0.5 * np.tanh(0.5 * x) + (0.5 - t)) / x.size


def _nll(x: np.ndarray, t: np.ndarray) -> tuple[Any, Any]:
    gradient = np.zeros(x.shape, x.dtype)
    np.put_along_axis(gradient, t[:, None], -1 / t.size, 1)
    return -np.take_along_axis(x, t[:, None], 1).mean(), gradient


def _cross_entropy(x: np.ndarray, t: np.ndarray) -> tuple[Any, Any]:
    p, at = x - x.max(1, keepdims=True), t[:, None]
    chosen = np.take_along_axis(p, at, 1)
    total = np.exp(p, out=p).sum(1, keepdims=True)
    p *= 1 / (total * t.size)
    np.put_along_axis(p, at, np.take_along_axis(p, at, 1) - 1 / t.size, 1)
    return (np.log(total) - chosen).mean(), p


def _cauchy(x: np.ndarray, t: np.ndarray) -> tuple[Any, np.ndarray]:
    square = np.square(d := x - t)
    return np.log1p(square).mean(), d / (1 + square) * np.float32(2 / d.size)


def _asymmetric_huber(x: np.ndarray, t: np.ndarray) -> tuple[Any, np.ndarray]:
    clipped = (d := x - t).clip(-1, 1)
    gradient = clipped + 2 * np.maximum(clipped, 0)
    return (gradient * (d - clipped / 2)).mean(), gradient / np.float32(d.size)


def _negative_binomial(x: np.ndarray, t: np.ndarray) -> tuple[Any, np.ndarray]:
    total, count = (mean := np.exp(x)) + 2, t + 2
    return (count * np.log(total) - t * x).mean(), (count * mean / total - t) / np.float32(x.size)


def numpy_loss(workload: LossWorkload, arrays: Arrays) -> Call | None:
    if formula := workload.options.get("formula"):
        by_hand = {
            "cauchy": _cauchy,
            "asymmetric_huber": _asymmetric_huber,
            "negative_binomial": _negative_binomial,
        }[formula.__name__]
        return lambda: by_hand(*arrays)
    function = {
        "MSELoss": _mse,
        "BCEWithLogitsLoss": _logistic,
        "NLLLoss": _nll,
        "CrossEntropyLoss": _cross_entropy,
    }.get(workload.loss)
    return (lambda: function(*arrays)) if function and _has_defaults(workload) else None


def numpy_embedding(workload: EmbeddingWorkload, arrays: Arrays) -> Call | None:
    batches, (upstream, table) = workload.fresh(arrays[0]), arrays[1:]

    def backward() -> list[np.ndarray]:
        order = (indices := next(batches)).argsort()
        starts = np.flatnonzero(np.diff(indices[order], prepend=-1))
        return [np.add.reduceat(upstream.take(order, 0), starts)]

    jobs = {"backward": backward, "bag": lambda: [table.take(next(batches).T, 0).sum(0)]}
    return jobs.get(workload.job) if workload.dtype == "float32" else None

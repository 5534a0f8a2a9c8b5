"""Time the demo's three kinds of work in lossext and in plain NumPy."""

import timeit
from collections.abc import Callable

import numpy as np

import lossext

Pair = tuple[Callable[[], np.ndarray], Callable[[], np.ndarray]]
rng = np.random.default_rng(0)


def cross_entropy() -> Pair:
    logits = rng.standard_normal((8, 11, 256, 256), np.float32)
    labels = rng.integers(0, 11, (8, 256, 256))

    def in_numpy() -> np.ndarray:
        p = np.exp(logits - logits.max(1, keepdims=True))
        p /= p.sum(1, keepdims=True)
        np.put_along_axis(p, labels[:, None], np.take_along_axis(p, labels[:, None], 1) - 1, 1)
        return p

    return lambda: lossext.CrossEntropyLoss(reduction="sum").grad(logits, labels), in_numpy


def embedding_backward() -> Pair:
    indices, upstream = rng.zipf(1.1, 65536) % 10**6, rng.random((65536, 64), np.float32)

    def in_numpy() -> np.ndarray:
        order = indices.argsort()
        starts = np.flatnonzero(np.diff(indices[order], prepend=-1))
        return np.add.reduceat(upstream[order], starts)

    return lambda: lossext.embedding_backward(upstream, indices, 10**6).values, in_numpy


def log_cosh() -> Pair:
    x, t = rng.standard_normal((2, 2**22))
    loss = lossext.LogCoshLoss(reduction="sum")
    return lambda: loss.hessian_diagonal(x, t), lambda: 1 - np.tanh(x - t) ** 2


def measure() -> dict[str, float]:
    """NumPy's time over lossext's."""
    ratios = {}
    for name, (ours, in_numpy) in {
        "cross-entropy gradient, 8x11x256x256": cross_entropy(),
        "sparse backward, 65,536 rows of 64": embedding_backward(),
        "log-cosh Hessian, 4 million items": log_cosh(),
    }.items():
        np.testing.assert_allclose(ours(), in_numpy(), rtol=1e-4, atol=1e-6)
        mine, theirs = (np.median(timeit.repeat(f, number=1, repeat=9)) for f in (ours, in_numpy))
        ratios[name] = theirs / mine
        print(f"  {name}: {mine * 1e3:.1f} ms, NumPy {theirs * 1e3:.1f} ms ({theirs / mine:.1f}x)")
    return ratios


if __name__ == "__main__":
    measure()

"""A set of tables with every kind of feature, and what it should compute, in float64."""

from functools import partial

import numpy as np

import lossext as lx

SHAPES = {"user": (500, 24), "item": (90, 17), "flag": (2, 3), "tag": (40, 64), "top": (30, 5)}
SHARED = {"history": "item", "best": "item"}
MODES = {"tag": "mean", "top": "max", "best": "max", "history": "mean"}
OPTIMIZERS = {
    "SGD": partial(lx.optim.SGD, lr=0.1),
    "momentum": partial(lx.optim.SGD, lr=0.1, momentum=0.5, nesterov=True, weight_decay=0.1),
    "Adagrad": partial(lx.optim.Adagrad, lr=0.1, lr_decay=0.1, initial_accumulator_value=0.1),
    "RowwiseAdagrad": partial(lx.optim.RowwiseAdagrad, lr=0.1, eps=1e-3),
    "SparseAdam": partial(lx.optim.SparseAdam, lr=0.1, eps=0.1, maximize=True),
}
WIDTH = sum(SHAPES[SHARED.get(name, name)][1] for name in [*SHAPES, *SHARED])


def make(kind=lx.Tables, optimizer="RowwiseAdagrad", **options):
    return kind(SHAPES, optimizer=OPTIMIZERS[optimizer], shared=SHARED, mode=MODES, **options)


def ragged(rng, rows, batch):
    lengths = rng.integers(0, 6, batch)
    return rng.integers(0, rows, lengths.sum()), lengths.cumsum() - lengths


def draw(rng, batch=33):
    """Features, in another order than the columns', and an upstream gradient."""
    history = ragged(rng, 90, batch)
    features = {
        "history": (*history, rng.random(len(history[0]), np.float32) + 0.1),
        "best": ragged(rng, 90, batch),
        "top": rng.integers(0, 30, (batch, 3)),
        "tag": ragged(rng, 40, batch),
        "flag": rng.integers(0, 2, batch).astype(np.int32),
        "item": (rng.integers(0, 90, batch), None, rng.standard_normal(batch)),
        "user": rng.integers(0, 500, (batch, 4)),
    }
    return features, rng.standard_normal((batch, WIDTH), np.float32)


def bags_of(feature):
    """Each sample's ids and weights."""
    ids, offsets, weights = (
        (*feature, None)[:3] if isinstance(feature, tuple) else (feature, None, None)
    )
    weights = np.ones(ids.shape) if weights is None else weights
    if offsets is None:
        return list(zip(map(np.atleast_1d, ids), map(np.atleast_1d, weights), strict=True))
    ends = [*offsets[1:], len(ids)]
    return [(ids[a:b], weights[a:b]) for a, b in zip(offsets, ends, strict=False)]


def joined(batches):
    """Several results of `draw` as one."""
    features = {}
    for name in batches[0][0]:
        bags = [bag for batch, _ in batches for bag in bags_of(batch[name])]
        lengths = np.array([len(ids) for ids, _ in bags], int)
        ids, weights = map(np.concatenate, zip((np.zeros(0, int), []), *bags, strict=True))
        parts = ids, lengths.cumsum() - lengths, weights
        features[name] = parts[:2] if MODES.get(name) == "max" else parts
    return features, np.concatenate([upstream for _, upstream in batches])


def plain_pass(weights, features, upstream):
    """The pooled rows, and each table's gradient as SparseRows."""
    pooled, column = np.zeros(upstream.shape), 0
    dense = {name: np.zeros(table.shape) for name, table in weights.items()}
    touched = {name: set() for name in weights}
    for name in [*SHAPES, *SHARED]:
        key, mode = SHARED.get(name, name), MODES.get(name, "sum")
        table = weights[key].astype(np.float64)
        columns = slice(column, column := column + table.shape[1])
        for sample, (ids, shares) in enumerate(bags_of(features[name])):
            if not len(ids):
                continue
            if mode == "max":
                shares = np.arange(len(ids))[:, None] == table[ids].argmax(0)
            else:
                shares = shares[:, None].astype(np.float64)
                shares = shares / shares.sum() if mode == "mean" else shares
            pooled[sample, columns] = (shares * table[ids]).sum(0)
            np.add.at(dense[key], ids, shares * upstream[sample, columns])
            touched[key].update(ids)
    rows = {name: np.array(sorted(each), int) for name, each in touched.items()}
    return pooled, {
        name: lx.SparseRows(rows[name], each[rows[name]], each.shape)
        for name, each in dense.items()
    }


def everything(tables):
    """The arrays, counts and options, for `assert_same_bits`."""
    states = [list(each.state_dict().values()) for each in tables.optimizers.values()]
    return [[table.copy() for table in tables.weights.values()], states]


def as_tensors(features):
    import torch

    def convert(part):
        return None if part is None else torch.tensor(part)

    return {
        name: tuple(map(convert, each)) if isinstance(each, tuple) else convert(each)
        for name, each in features.items()
    }

"""What a release promised: its signatures, and the objects that users stored with it.

Run this file as a script to record a new release. The files of earlier ones never change.
"""

import inspect
import json
import pickle
import pkgutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import special
from support.cases import CASES
from support.helpers import assert_close, flatten

import lossext as lx
import lossext.boosting
import lossext.models
import lossext.torch
import lossext.torch.distributed

STORED = Path(__file__).parent / "stored"
MODULES = [
    *(lx, lx.optim, lx.boosting, lx.models),
    *(lx.torch, lx.torch.functional, lx.torch.nn, lx.torch.optim, lx.torch.distributed),
]
ARRAYS_IN_0_1_0 = {
    "CTCLoss": "log_probs targets input_lengths target_lengths",
    "CosineEmbeddingLoss": "input1 input2 target",
    "GaussianNLLLoss": "input target var",
    "LinearCrossEntropyLoss": "input linear_weight target linear_bias=None",
    "MarginRankingLoss": "input1 input2 target",
    "TripletMarginLoss": "anchor positive negative",
}


def parameters(function):
    listed = inspect.signature(function).parameters.values()
    return [
        f"{p.kind.name} {p.name}" + f"={p.default!r}" * (p.default is not p.empty) for p in listed
    ]


def is_ours(thing):
    return callable(thing) and str(getattr(thing, "__module__", "")).startswith("lossext")


def signatures():
    found = {}
    for module in MODULES:
        for name in module.__all__:
            if is_ours(thing := getattr(module, name)):
                found[path := f"{module.__name__}.{name}"] = parameters(thing)
                for part, member in inspect.getmembers(thing, inspect.isfunction):
                    if is_ours(member) and (part[0] != "_" or part == "__call__"):
                        found[f"{path}.{part}"] = parameters(member)
    return found


def with_array_names(name, released):
    """0.1.0 took `*arrays`, and checked their number against the loss's names."""
    if "VAR_POSITIONAL arrays" not in released or name.startswith("lossext.Loss."):
        return released
    arrays = ARRAYS_IN_0_1_0.get(name.split(".")[1], "input target").split()
    named = ["POSITIONAL_OR_KEYWORD " + each for each in ("self", *arrays)]
    # linear_bias was also a keyword, which the named array still is. LinearCrossEntropyLoss passed
    # its other keywords on to the methods of `Loss`, which are recorded themselves.
    gone = "KEYWORD_ONLY linear_bias=None", "VAR_KEYWORD arguments"
    return named + [each for each in released[2:] if each not in gone]


# The changelog says why each of these has changed.
NEW_DEFAULTS = {
    ("lossext.sampled_step", "KEYWORD_ONLY batch_size=256"): "KEYWORD_ONLY batch_size=None"
}


@pytest.mark.parametrize("file", sorted(STORED.glob("signatures-*.json")), ids=lambda f: f.stem)
def test_every_released_call_still_works(file):
    now = signatures()
    for name, recorded in json.loads(file.read_text()).items():
        released = [
            NEW_DEFAULTS.get((name, each), each) for each in with_array_names(name, recorded)
        ]
        if recorded == ["VAR_POSITIONAL args", "VAR_KEYWORD kwargs"]:
            assert name in now  # Python 3.11 could not see through its deprecation to its signature
            continue
        if name not in now:  # a method that is now inherited
            now[name] = parameters(pkgutil.resolve_name(name))
        assert set(released) <= set(now[name]), name
        positional = [each for each in released if each.startswith("POSITIONAL")]
        assert now[name][: len(positional)] == positional, name
        added = set(now[name]) - set(released)
        if "VAR_KEYWORD arguments" not in recorded:
            assert all("=" in each or each.startswith("VAR_") for each in added), name


FEATURES = {"user": [0, 3], "item": ([1, 2, 2], [0, 1]), "history": [[0, 1], [2, 2]]}


def trained_tables():
    tables = lx.Tables(
        {"user": (4, 3), "item": (3, 2)},
        optimizer={"user": lx.optim.SparseAdam, "item": partial(lx.optim.Adagrad, lr=0.1)},
        shared={"history": "item"},
        dtype={"user": np.float32, "item": np.float16},
    )
    return stepped(tables)


def stepped(tables):
    tables.step(np.arange(14.0).reshape(2, 7), FEATURES)
    return tables


def count_loss(log_mean, log_size, target):
    return special.gammaln(target + np.exp(log_size)) - target * log_mean


def objects():
    """Callable things that users store, each with its arguments."""
    rng, nn = np.random.default_rng(0), lx.torch.nn
    x, labels = rng.normal(size=(5, 3)), np.array([0, 2, 1, 1, 2])
    rows, tensors = lx.embedding_backward(x, labels, 4), (torch.tensor(x), torch.tensor(labels))
    yield from ((case.loss((5, 3), reduction="sum"), case.arrays(rng, (5, 3))) for case in CASES)
    yield lx.CTCLoss(blank=1, zero_infinity=True), (x, [2, 0], 5, 2)
    yield lx.LinearCrossEntropyLoss(weight=[1, 2, 3], z_loss=0.1), (x, x[:3], labels)
    yield lx.boosting_objective(lx.HuberLoss(delta=0.5)), (x[:, 0], x[:, 1])
    yield rows.to_dense, ()
    for loss in (
        lx.BPRLoss(),
        lx.NegativeSamplingLoss(),
        lx.SampledSoftmaxLoss(log_q=-(x[:, 0] ** 2)),
    ):
        yield loss, (x, x, labels, [0, 4])
    yield lx.DiceLoss() + 0.5 * lx.CrossEntropyLoss(), (x, labels)
    yield lx.CustomLoss(count_loss), (x, x[::-1], labels[:, None])
    yield lx.Tables({"a": x}, padding_idx=1).lookup, ({"a": labels[None]},)
    yield lx.torch.as_module(lx.SoftmaxFocalLoss(gamma=1)), tensors
    yield lx.Sampler([1, 2, 3, 4], seed=5).draw, (20,)
    yield trained_tables().lookup, (FEATURES,)
    for name in lx.optim.__all__:
        optimizer = getattr(lx.optim, name)(np.ones((4, 3)), lr=0.3)
        optimizer.step(rows)
        yield optimizer, (rows,)
    yield nn.CrossEntropyLoss(tensors[0][0].abs(), z_loss=0.1), tensors
    yield nn.DiceLoss(smooth=0.5), tensors
    yield nn.EmbeddingBag.from_pretrained(tensors[0], mode="max"), (tensors[1][None],)


def use(thing, arguments):
    if callable(thing):
        return flatten(thing(*arguments))
    thing.step(*arguments)
    return [thing.weight]


@pytest.mark.parametrize("file", sorted(STORED.glob("objects-*.pickle")), ids=lambda f: f.stem)
def test_every_stored_object_opens_and_gives_its_result(file):
    for stored, expected in pickle.loads(file.read_bytes()):
        for found, before in zip(use(*pickle.loads(stored)), expected, strict=True):
            if np.asarray(before).dtype.kind == "i":
                np.testing.assert_array_equal(found, before)
            else:
                assert_close(found, before)


@pytest.mark.parametrize("file", sorted(STORED.glob("tables-*.lossext")), ids=lambda f: f.stem)
@pytest.mark.parametrize("mmap", [False, True])
def test_stored_tables_open_and_resume(file, mmap):
    found = stepped(lx.Tables.load(file, mmap=mmap)).lookup(FEATURES)
    assert_close(found, np.load(file.with_suffix(".npy")))


def test_every_loss_is_among_the_objects_that_a_release_stores():
    kinds = {type(thing).__name__ for thing, _ in objects()}
    assert {name for name in lx.__all__ if name.endswith("Loss")} - kinds == {"Loss"}


if __name__ == "__main__":
    lines = [f"{json.dumps(name)}: {json.dumps(each)}" for name, each in signatures().items()]
    with open(STORED / f"signatures-{sys.argv[1]}.json", "x") as file:
        file.write("{\n" + ",\n".join(lines) + "\n}\n")
    with open(STORED / f"objects-{sys.argv[1]}.pickle", "xb") as file:
        pickle.dump([(pickle.dumps(pair), use(*pair)) for pair in objects()], file)
    trained_tables().save(STORED / f"tables-{sys.argv[1]}.lossext")
    np.save(STORED / f"tables-{sys.argv[1]}.npy", stepped(trained_tables()).lookup(FEATURES))

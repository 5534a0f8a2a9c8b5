"""Padding, frozen tables, the forms of a feature, and what a step remembers of its lookup."""

import pickle

import numpy as np
import pytest
import torch
from support.helpers import assert_close, assert_same_bits
from support.tables import MODES, OPTIMIZERS, SHAPES, SHARED, bags_of, draw, everything, make

import lossext as lx

SGD = OPTIMIZERS["SGD"]


def padded(feature, padding, rng):
    """The same bags, each filled up with padding in random places. Its weights are large."""
    bags = bags_of(feature)
    ids, weights = np.full((len(bags), 7), padding), np.full((len(bags), 7), 1e30)
    for sample, (own, shares) in enumerate(bags):
        at = np.sort(rng.permutation(7)[: len(own)])
        ids[sample, at], weights[sample, at] = own, shares
    return (ids, None, weights) if isinstance(feature, tuple) and len(feature) == 3 else ids


@pytest.mark.parametrize("padding", [-1, 500, -(2**63) + 1, 2**32 - 1, 2**63 - 1])
def test_padding_is_as_if_it_were_not_there(padding, rng):
    clean, tables = make(optimizer="momentum"), make(optimizer="momentum", padding_idx=padding)
    for batch in (33, 700):
        features, upstream = draw(rng, batch)
        filled = {name: padded(each, padding, rng) for name, each in features.items()}
        assert_close(tables.lookup(filled), clean.lookup(features))
        tables.step(upstream, filled)
        clean.step(upstream, features)
        for name, table in clean.weights.items():
            assert_close(tables.weights[name], table)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_a_row_as_padding_follows_torch(mode, rng):
    table, ids = rng.standard_normal((4, 3)), rng.integers(0, 4, (50, 2))
    twin = torch.nn.EmbeddingBag.from_pretrained(
        torch.tensor(table), freeze=False, mode=mode, padding_idx=2
    )
    tables = lx.Tables({"a": table}, optimizer=SGD, mode=mode, padding_idx=2)
    expected, upstream = twin(torch.tensor(ids)), rng.standard_normal((50, 3))
    assert_close(tables.lookup({"a": ids}), expected.detach())
    expected.backward(torch.tensor(upstream))
    tables.step(upstream, {"a": ids})
    assert_close(table, (twin.weight - 0.1 * twin.weight.grad).detach())


def test_each_feature_has_its_own_padding(tmp_path):
    tables = lx.Tables(
        {"a": np.float32([[1], [10]]), "b": np.float32([[100], [1000]])},
        shared={"like a": "a", "own": "a", "none": "a"},
        padding_idx={"a": 0, "own": -1, "none": None},
    )
    tables.save(tmp_path / "file")
    features = {name: [[0, 1]] for name in tables.columns} | {"own": [[0, -1]]}
    for each in (tables, lx.Tables.load(tmp_path / "file"), pickle.loads(pickle.dumps(tables))):
        assert each.lookup(features).tolist() == [[10, 1100, 10, 1, 11]]
        with pytest.raises(IndexError, match=r"'own': Index -2 .* indices\[0, 1\]"):
            each.lookup(features | {"own": [[-1, -2]]})
        with pytest.raises(IndexError, match="'none': Index -1"):
            each.lookup(features | {"none": [-1]})
        with pytest.raises(ValueError, match=r"'b': .*whole numbers"):
            each.lookup(features | {"b": [np.nan]})
    for error, padding_idx in [(TypeError, 0.5), (ValueError, {"c": 0}), (ValueError, 2**63)]:
        with pytest.raises(error, match="padding_idx"):
            lx.Tables({"a": (2, 1)}, padding_idx=padding_idx)


def test_frozen_tables_stay_and_the_others_train_alike(rng, tmp_path):
    frozen, all_trained = {"item", "flag"}, make()
    start = {name: table.copy() for name, table in all_trained.weights.items()}
    given = {name: table.copy() for name, table in start.items()}
    given["item"].flags.writeable = False
    makers = {name: None if name in frozen else OPTIMIZERS["RowwiseAdagrad"] for name in SHAPES}
    tables = lx.Tables(given, optimizer=makers, shared=SHARED, mode=MODES)
    tables.save(tmp_path / "file")
    copies = lx.Tables.load(tmp_path / "file"), pickle.loads(pickle.dumps(tables))
    features, upstream = draw(rng)
    all_trained.step(upstream, features)
    for each in (tables, *copies):
        each.step(upstream, features)
        assert each.optimizers.keys() == SHAPES.keys() - frozen
        for name, table in each.weights.items():
            assert_same_bits(table, (start if name in frozen else all_trained.weights)[name])


def test_only_frozen_tables_may_overlap():
    table = np.ones((4, 2))
    lx.Tables({"a": table, "b": table, "c": (1, 1)}, optimizer={"a": None, "b": None, "c": SGD})
    lx.Tables({"a": table[:, :1], "b": table[:, 1:]}, optimizer=SGD)
    with pytest.raises(ValueError, match="'b' is written in place, but overlaps table 'a'"):
        lx.Tables({"a": table, "b": table[3:]}, optimizer={"a": None, "b": SGD})
    with pytest.raises(TypeError, match=r"'b'.*None to freeze it, but it is missing"):
        lx.Tables({"a": (1, 1), "b": (1, 1)}, optimizer={"a": SGD})


def test_a_list_of_arrays_is_a_tuple():
    tables = lx.Tables({"a": np.arange(6.0)[:, None]})
    parts = np.array([4, 5]), np.array([0, 1]), np.array([1.0, 2.0])
    [batch] = torch.utils.data.DataLoader([{"a": parts[:2]}], batch_size=None)
    for feature, expected in [
        (batch["a"], [4, 5]),
        (list(parts), [4, 10]),
        ([parts[0], None, parts[2]], [4, 10]),
        ([[4, 5], parts[1]], [4, 5]),
        ([[4, 5], [0, 1]], [9, 1]),
        (list(parts[0]), [4, 5]),
    ]:
        assert tables.lookup({"a": feature}).ravel().tolist() == expected
    with pytest.raises(TypeError, match="stack the rows"):
        tables.lookup({"a": [parts[0]] * 4})


def test_a_step_trains_the_rows_that_won_in_its_lookup():
    """The first step makes row 1 the larger."""
    table = np.array([[1.0], [0.95], [0.0]])
    tables = lx.Tables({"a": table}, optimizer=SGD, mode="max")
    first, second = {"a": [[0, 2]]}, {"a": [[1, 0]]}
    assert [tables.lookup(each).item() for each in (first, second)] == [1, 1]
    tables.step([[1]], first)
    with pytest.raises(ValueError, match="grad_output"):
        tables.step([[1, 1]], second)
    tables.step([[2]], second)
    assert_close(table.ravel(), [0.7, 0.95, 0])
    tables.lookup(second)
    tables.step([[1]], second)
    assert_close(table.ravel(), [0.7, 0.85, 0])


def test_a_step_whose_maxima_are_forgotten_is_refused():
    tables = lx.Tables({"a": (40, 2)}, optimizer=SGD, mode="max")
    batches = [{"a": [[k, k + 1]]} for k in range(34)]
    for features in batches:
        tables.lookup(features)
    tables.step([[1, 1]], batches[0])  # no row has moved since its lookup
    before = everything(tables)
    with pytest.raises(ValueError, match="within 32 lookups"):
        tables.step([[1, 1]], batches[1])
    assert_same_bits(everything(tables), before)
    tables.step([[1, 1]], batches[2])

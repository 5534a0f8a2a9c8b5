"""Many tables in one call, against plain float64 pooling and the optimizers one by one."""

import copy
import pickle

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from support.helpers import LAYOUTS, assert_close, assert_same_bits, scratch_bytes
from support.tables import (
    MODES,
    OPTIMIZERS,
    SHAPES,
    SHARED,
    WIDTH,
    draw,
    everything,
    make,
    plain_pass,
)

import lossext as lx

SGD = OPTIMIZERS["SGD"]


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_equals_each_table_on_its_own(optimizer, dtype, rng):
    tables = make(optimizer=optimizer, dtype=dtype)
    alone = {name: OPTIMIZERS[optimizer](w.astype(float)) for name, w in tables.weights.items()}
    for batch in (33, 1, 0, 300):
        features, upstream = draw(rng, batch)
        pooled, gradients = plain_pass(tables.weights, features, upstream)
        assert_close(found := tables.lookup(features), pooled)
        assert found.dtype == dtype
        tables.step(upstream, features)
        for name, gradient in gradients.items():
            alone[name].step(gradient)
            assert_close(tables.weights[name], alone[name].weight)


def test_tables_of_mixed_types_and_optimizers(rng):
    dtypes = {"user": np.float16, "item": ml_dtypes.bfloat16, "tag": np.float64}
    makers = dict(zip(SHAPES, OPTIMIZERS.values(), strict=True))
    tables = lx.Tables(SHAPES, optimizer=makers, shared=SHARED, mode=MODES, dtype=dtypes)
    features, upstream = draw(rng)
    pooled, gradients = plain_pass(tables.weights, features, upstream)
    assert_close(tables.lookup(features), pooled, 2e-6)
    alone = {name: makers[name](table.astype(float)) for name, table in tables.weights.items()}
    tables.step(upstream, features)
    for name, gradient in gradients.items():
        alone[name].step(gradient)
        assert tables.weights[name].dtype == dtypes.get(name, np.float32)
        assert_close(tables.weights[name], alone[name].weight)


def test_columns_follow_the_constructor():
    edges = [0, 24, 41, 44, 108, 113, 130, 147]
    expected = dict(zip([*SHAPES, *SHARED], map(slice, edges, edges[1:]), strict=True))
    assert list(make().columns.items()) == list(expected.items())


def test_a_shared_feature_pools_as_its_table_does():
    tables = lx.Tables({"a": np.float32([[2], [4]])}, shared={"b": "a"}, mode={"a": "mean"})
    assert tables.lookup({"a": [[0, 0]], "b": [[0, 1]]}).tolist() == [[2, 3]]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_same_bits_on_any_number_of_threads(dtype, rng, on_threads):
    features, upstream = draw(rng, 9000)
    features["user"][rng.random((9000, 4)) < 0.5] = 7  # one very hot row

    def train():
        tables = make(dtype=dtype)
        tables.step(upstream, features)
        return tables.lookup(features), everything(tables)

    assert_same_bits(*on_threads(train))


def test_many_tables_step_as_each_would_alone(rng, on_threads):
    """Each is then one task on one or two threads, and is shared by seven."""
    shapes = {f"t{k}": (2 + 7 * k**3, 8 + k) for k in range(12)}
    modes, optimizer = {"t3": "mean"}, OPTIMIZERS["RowwiseAdagrad"]
    features = {name: rng.integers(0, rows, (3000, 2)) for name, (rows, _) in shapes.items()}
    features["t5"] = features["t5"], None, rng.random((3000, 2))
    features["again"] = rng.integers(0, 9, 3000)
    upstream = rng.standard_normal((3000, 171), np.float32)

    def train():
        tables = lx.Tables(shapes, optimizer=optimizer, shared={"again": "t1"}, mode=modes)
        before = everything(tables)
        with pytest.raises(IndexError, match="feature 't0'"):
            tables.step(upstream, features | {"t0": features["t0"] + 1})
        assert_same_bits(everything(tables), before)
        tables.step(upstream, features)
        return tables

    trained = on_threads(train)
    assert_same_bits(*map(everything, trained))
    for name in shapes.keys() - {"t1"}:
        alone = lx.Tables({name: shapes[name]}, optimizer=optimizer, mode=modes.get(name, "sum"))
        alone.step(upstream[:, trained[0].columns[name]], {name: features[name]})
        assert_same_bits(alone.weights[name], trained[0].weights[name])


def test_first_values_depend_on_the_seed_the_name_and_the_row():
    table = lx.Tables({"a": (4000, 50)}).weights["a"]
    others = lx.Tables({"b": (4000, 50), "a": (100, 50)}).weights
    assert_same_bits(others["a"], table[:100])
    for other in (others["b"], lx.Tables({"a": (4000, 50)}, seed=1).weights["a"], table[::-1]):
        assert abs(np.corrcoef(table.ravel(), other.ravel())[0, 1]) < 0.01
    assert np.abs(table).max() <= 0.05
    assert table.std() == pytest.approx(0.05 / 3**0.5, rel=0.01)
    assert table.ctypes.data % 64 == 0


@pytest.mark.parametrize("layout", LAYOUTS)
def test_arrays_as_users_hold_them(layout, rng):
    features, upstream = draw(rng)
    clean, hold = make(), LAYOUTS[layout]
    given = {
        name: table.copy() if layout == "read-only" else hold(table)
        for name, table in clean.weights.items()
    }
    tables = lx.Tables(given, optimizer=OPTIMIZERS["RowwiseAdagrad"], shared=SHARED, mode=MODES)
    awkward = {
        name: tuple(part if part is None else hold(part) for part in each)
        if isinstance(each, tuple)
        else each.tolist()
        for name, each in features.items()
    }
    assert_same_bits(tables.lookup(awkward), clean.lookup(features))
    tables.step(hold(upstream.astype(float)), awkward)
    clean.step(upstream, features)
    for name, table in given.items():
        assert tables.weights[name] is table
        np.testing.assert_array_equal(table, clean.weights[name])


def test_a_data_frame_of_features():
    tables, ids = lx.Tables({"a": (3, 2), "b": (3, 1)}), {"b": [2, 0], "a": [1, 1]}
    assert_same_bits(tables.lookup(pd.DataFrame(ids)), tables.lookup(ids))


@pytest.mark.parametrize("layout", ["fortran", "strided", "reversed"])
def test_lookups_fill_out(layout, rng):
    tables, (features, _) = make(), draw(rng)
    table, ids = tables.weights["user"], features["user"]
    for call in (
        lambda **out: tables.lookup(features, **out),
        lambda **out: lx.embedding(ids, table, **out),
        lambda **out: lx.embedding_bag(ids, table, **out),
    ):
        expected = call()
        out = LAYOUTS[layout](np.full_like(expected, 9))
        assert call(out=out) is out
        assert_same_bits(out, expected)
        with pytest.raises(ValueError, match="out must have type float32"):
            call(out=out.astype(float))
        ids[-1, -1], out[...] = 500, 9
        with pytest.raises(IndexError, match=r"indices\[32, 3\]"):
            call(out=out)
        assert (out == 9).all()
        ids[-1, -1] = 0
    with pytest.raises(ValueError, match="overlaps weight"):
        lx.embedding([1, 0], table, out=table[:2])
    with pytest.raises(ValueError, match=r"feature 'a'.*overlaps weight"):
        lx.Tables({"a": table}).lookup({"a": [1, 0]}, out=table[:2])


def test_bad_features_are_named_and_change_nothing(rng):
    tables, (good, upstream) = make(), draw(rng)
    before, (ids, offsets) = everything(tables), good["best"]
    for error, words, features in [
        (IndexError, "'best': Index 90 is out", good | {"best": (np.append(ids[1:], 90), offsets)}),
        (IndexError, r"'flag': Index -1 .* indices\[0\]", good | {"flag": np.full(33, -1)}),
        (IndexError, r"'flag': Index 2 .* indices\[0\]", good | {"flag": [2] * 33}),
        (ValueError, "'flag': .*whole numbers", good | {"flag": np.full(33, 0.5)}),
        (ValueError, "'top' has 32 samples", good | {"top": good["top"][1:]}),
        (ValueError, "'tag' is missing", {k: v for k, v in good.items() if k != "tag"}),
        (ValueError, "'tags' is none of", good | {"tags": good["tag"]}),
        (ValueError, "'best': offsets", good | {"best": (ids, offsets[::-1])}),
        (ValueError, "'best': per_sample_weights need", good | {"best": (ids, offsets, ids * 1.0)}),
        (ValueError, "'tag': .*non-negative", good | {"tag": (ids % 40, offsets, -1.0 - ids)}),
        (TypeError, "'user': a tuple, or", good | {"user": (ids,)}),
        (TypeError, "'user': .*real numbers", good | {"user": ["a"] * 33}),
        (TypeError, "map names", list(good.values())),
    ]:
        with pytest.raises(error, match=words):
            tables.lookup(features)
        with pytest.raises(error, match=words):
            tables.step(upstream, features)
    with pytest.raises(ValueError, match=rf"grad_output must have shape \(33, {WIDTH}\)"):
        tables.step(upstream[1:], good)
    with pytest.raises(ValueError, match="overlaps grad_output"):
        tables.step(tables.weights["user"].ravel()[: upstream.size].reshape(33, -1), good)
    tables.weights["top"].flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        tables.step(upstream, good)
    assert_same_bits(everything(tables), before)


def test_bad_constructions():
    class Clipped(lx.optim.SGD):
        def step(self, grad):
            super().step(grad * 0.5)

    table, one = np.zeros((4, 2)), {"a": (4, 2)}
    for error, words, tables, options in [
        (TypeError, "one or more", {}, {}),
        (TypeError, "'a': it must be", {"a": 4}, {}),
        (ValueError, "'a': rows", {"a": (-1, 2)}, {}),
        (TypeError, "'a': its type", one, {"dtype": int}),
        (ValueError, "dtype names 'b'", one, {"dtype": {"b": float}}),
        (ValueError, "mode must be", one, {"mode": "min"}),
        (ValueError, r"shared\['b'\] is 'c'", one, {"shared": {"b": "c"}}),
        (ValueError, "new features", one, {"shared": {"a": "a"}}),
        (ValueError, "use shared=", {"a": table, "b": table[1:]}, {"optimizer": SGD}),
        (TypeError, "function of the table", one, {"optimizer": {}}),
        (ValueError, "must train the array", one, {"optimizer": lambda _: SGD(table)}),
        (TypeError, "overrides step", one, {"optimizer": Clipped}),
        (MemoryError, "limit", {"a": (2**30, 2**30)}, {}),
    ]:
        with pytest.raises(error, match=words):
            lx.Tables(tables, **options)
    with pytest.raises(ValueError, match="without an optimizer"):
        lx.Tables(one).step(table[:1], {"a": [0]})


def test_a_table_whose_shape_was_changed_is_refused():
    tables = lx.Tables({"a": (4, 2)}, optimizer=SGD)
    tables.weights["a"].resize((2, 4))
    with pytest.raises(ValueError, match="changed its shape"):
        tables.lookup({"a": np.array([0])})
    with pytest.raises(ValueError, match="changed its shape"):
        tables.step(np.ones((1, 2)), {"a": np.array([0])})


def test_a_table_grows_through_its_optimizer():
    tables = lx.Tables({"a": np.zeros((2, 1))}, optimizer=SGD)
    tables.optimizers["a"].grow(larger := np.zeros((5, 1)))
    tables.step([[10]], {"a": [4]})
    assert tables.weights["a"] is larger
    assert tables.lookup({"a": [4]}) == -1


def test_scratch_follows_the_ids_and_not_the_tables(rng):
    ids, upstream = rng.integers(0, 10**7, (500, 4)), np.ones((500, 2), np.float32)
    tables = lx.Tables({"a": np.zeros((10**7, 2), np.float32)}, optimizer=SGD)
    assert scratch_bytes(lambda: tables.step(upstream, {"a": ids})) < 400_000


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_trains_alike(duplicate, rng):
    tables, (features, upstream) = make(), draw(rng)
    tables.step(upstream, features)
    twin = duplicate(tables)
    for each in (tables, twin):
        each.step(upstream, features)
    assert_same_bits(everything(twin), everything(tables))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, ml_dtypes.bfloat16])
def test_every_width_in_sums_and_updates(dtype, rng):
    """Each has its own mix of groups of columns. Small whole numbers add up exactly in any type."""
    given = {str(width): rng.integers(-3, 4, (9, width)).astype(dtype) for width in range(131)}
    start = {name: table.astype(float) for name, table in given.items()}
    tables = lx.Tables(given, optimizer=lambda table: lx.optim.SGD(table, lr=1), padding_idx=8)
    ids = rng.integers(0, 9, (12, 5))
    counts = (ids[..., None] == np.arange(9)).sum(1) * (np.arange(9) != 8)
    features = dict.fromkeys(given, ids)
    pooled = tables.lookup(features)
    tables.step(upstream := rng.integers(-3, 4, pooled.shape), features)
    for name, columns in tables.columns.items():
        np.testing.assert_array_equal(pooled[:, columns], counts @ start[name])
        expected = start[name] - counts.T @ upstream[:, columns]
        np.testing.assert_array_equal(given[name].astype(float), expected)

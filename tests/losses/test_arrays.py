"""Every loss on arrays as users hold them: layouts, types, masks, empty ones, and `out`."""

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from support.cases import (
    CASES,
    CLASSWISE,
    POINTWISE,
    REDUCTIONS,
    SEPARABLE,
    SHAPES,
    each,
    everything,
    vectors_for,
)
from support.helpers import (
    INTEGER_TYPES,
    LAYOUTS,
    assert_close,
    assert_same_bits,
    flatten,
    scratch_bytes,
)

import lossext as lx

HALVES = [np.float16, ml_dtypes.bfloat16]


@each(CASES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_of_any_array(case, layout, rng):
    for shape in SHAPES:
        arrays = case.arrays(rng, shape, np.float32)
        weight, upstream = rng.random((2, *case.item_shape(shape)))
        clean = [*arrays, *vectors_for(case, rng, arrays), weight, upstream]
        loss, count = case.loss(shape, reduction="none"), len(arrays)

        def run(given, loss=loss, count=count):
            arguments = {"sample_weight": given[-2], "grad_output": given[-1]}
            return everything(case, loss, given[:count], tuple(given[count:-2]), **arguments)

        expected = flatten(run(clean))
        for changed in ([0], range(1, len(clean)), range(len(clean))):
            given = [LAYOUTS[layout](a) if k in changed else a for k, a in enumerate(clean)]
            for actual, wanted in zip(flatten(run(given)), expected, strict=True):
                assert actual.dtype == wanted.dtype
                assert_close(actual, wanted)
            for after, before in zip(given, clean, strict=True):
                np.testing.assert_array_equal(after, before)


@each(CASES)
@pytest.mark.parametrize("layout", ["fortran", "channels-last"])
def test_a_gradient_has_its_arrays_order(case, layout, rng):
    arrays = case.arrays(rng, SHAPES[2])
    arrays[0] = LAYOUTS[layout](arrays[0])
    gradients = case.loss(SHAPES[2]).grad(*arrays, wrt=case.wrt)
    assert [g.strides for g in gradients] == [a.strides for a in arrays[: len(gradients)]]


@each(CASES)
@pytest.mark.parametrize("half", HALVES)
def test_half_types_are_computed_in_float32(case, half, rng):
    for shape in SHAPES:
        arrays = case.arrays(rng, shape, half)
        vectors = vectors_for(case, rng, arrays)
        single = [a if a.dtype.kind == "i" else a.astype(np.float32) for a in (*arrays, *vectors)]
        loss, count = case.loss(shape, reduction="sum"), len(arrays)
        expected = everything(case, loss, single[:count], tuple(single[count:]))
        for actual, wanted in zip(
            flatten(everything(case, loss, arrays, vectors)), flatten(expected), strict=True
        ):
            assert_same_bits(actual, wanted.astype(half) if wanted.ndim else wanted)
        assert_close(loss(*arrays), case.reference(arrays, "sum"))


@pytest.mark.parametrize("half", HALVES)
def test_every_half_value_converts_both_ways(half, rng):
    every = np.arange(2**16, dtype=np.uint16).view(half)
    zeros = np.zeros(2**16, np.float32)
    with np.errstate(all="ignore"):
        single = every.astype(np.float32)
        read = lx.KLDivLoss(reduction="none")(every, zeros + 1)
        np.testing.assert_array_equal(-read, single)
        bits = single.view(np.uint32)
        tie = 0x1000 if half is np.float16 else 0x8000
        for wide in (bits, bits + tie - 1, bits + tie, bits + tie + 1, rng.permutation(bits) // 3):
            upstream = wide.view(np.float32)
            loss = lx.L1Loss(reduction="none")
            written = loss.grad(zeros.astype(half), zeros - 1, grad_output=upstream)
            expected = upstream.astype(half)
            np.testing.assert_array_equal(written.astype(np.float32), expected.astype(np.float32))


@pytest.mark.parametrize("half", HALVES)
def test_a_long_half_mean_keeps_its_digits(half):
    x = np.tile(np.array([1, 0], half), (1_000_000, 1))
    assert_close(lx.CrossEntropyLoss()(x, np.zeros(len(x), np.uint8)), np.log1p(np.exp(-1)))


@pytest.mark.parametrize("dtype", [*INTEGER_TYPES, bool, float, "f4", np.longdouble, *HALVES])
def test_labels_and_targets_of_any_type(dtype, rng):
    x = rng.standard_normal((2, 3, 20, 30), np.float32)
    labels = rng.integers(0, 2, (2, 20, 30))
    for loss, scores in [
        (lx.NLLLoss(), x),
        (lx.CrossEntropyLoss(), x),
        (lx.BCEWithLogitsLoss(), x[:, 0]),
    ]:
        expected = loss.value_and_grad(scores, labels)
        assert_same_bits(loss.value_and_grad(scores, labels.astype(dtype)), expected)


def test_the_first_array_sets_the_precision_and_each_gradient_has_its_own_type():
    loss, both = lx.MSELoss(reduction="sum"), ("input", "target")
    for first, second, types in [
        ("float32", "float64", ["float32", "float32", "float64"]),
        ("float64", "float16", ["float64", "float64", "float16"]),
        ("int16", "float32", ["float64", "float64", "float32"]),
        ("float16", "bool", ["float32", "float16", "float64"]),
        ("longdouble", "float32", ["float64", "longdouble", "float32"]),
    ]:
        results = flatten(loss.value_and_grad(np.full(2, 3, first), np.ones(2, second), wrt=both))
        assert [result.dtype for result in results] == types
        assert [result.tolist() for result in results] == [8, [4, 4], [-4, -4]]


def test_lists_pandas_and_other_holders(tmp_path):
    loss, x, t = lx.MSELoss(), [[1.0, 2], [3, 4]], [[0, 1], [1, 0]]
    np.save(tmp_path / "x.npy", x)
    mixed = pd.DataFrame({"a": [False, True], "b": [1.0, 0.0]})
    for given in [
        (x, t),
        (pd.DataFrame(x), pd.DataFrame(t, dtype="Int64")),
        (np.load(tmp_path / "x.npy", mmap_mode="r"), mixed),
        (np.array(x, ml_dtypes.float8_e4m3fn), np.array(t, ml_dtypes.float8_e5m2)),
    ]:
        value, gradient = loss.value_and_grad(*given)
        assert value == 5.5
        assert type(gradient) is np.ndarray
        assert gradient.tolist() == [[0.5, 0.5], [1, 2]]
    assert lx.NLLLoss()(x, pd.Series([1, 0], dtype="category")) == -2.5


@each(POINTWISE)
def test_zero_dimensional_arrays(case, rng):
    arrays = [array[1, ...] for array in case.arrays(rng, (2,))]
    for reduction in REDUCTIONS:
        value, gradient = case.loss((), reduction=reduction).value_and_grad(*arrays)
        assert_close(value, case.reference(arrays, reduction))
        assert_close(gradient, case.loss(()).grad(*(array[None] for array in arrays))[0])


@each(SEPARABLE)
@pytest.mark.parametrize("shape", [(0, 3), (2, 3, 0, 2)], ids=str)
def test_empty_arrays(case, shape, rng):
    arrays = case.arrays(rng, shape)
    assert np.isnan(case.loss(shape)(*arrays))
    assert case.loss(shape, empty_mean=7)(*arrays) == 7
    assert case.loss(shape, reduction="sum")(*arrays) == 0
    assert case.loss(shape, reduction="none")(*arrays).shape == case.item_shape(shape)
    results = flatten(everything(case, case.loss(shape), arrays, vectors_for(case, rng, arrays)))
    assert {result.shape for result in results} == {(), shape}


def test_an_array_broadcast_to_nothing_has_a_zero_gradient():
    assert lx.MSELoss().grad(np.ones((0, 2)), [1.0, 2.0], wrt="target").tolist() == [0, 0]


def spoil(case, arrays, where, value):
    """Put a value in every float array, at the chosen items."""
    masks = [where if a.ndim == where.ndim else np.expand_dims(where, case.axis) for a in arrays]
    return [
        a if a.dtype.kind == "i" else np.where(mask, a.dtype.type(value), a)
        for a, mask in zip(arrays, masks, strict=True)
    ]


@each(SEPARABLE)
@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_an_item_of_weight_zero_adds_exactly_zero(case, poison, reduction, rng):
    for shape in SHAPES:
        arrays = case.arrays(rng, shape, np.float32)
        vectors = vectors_for(case, rng, arrays)
        kept = rng.random(case.item_shape(shape)) < 0.6
        loss = case.loss(shape, reduction=reduction)
        spoiled = spoil(case, arrays, ~kept, poison), tuple(spoil(case, vectors, ~kept, poison))
        results = flatten(everything(case, loss, *spoiled, sample_weight=kept))
        expected = flatten(everything(case, loss, arrays, vectors, sample_weight=kept))
        for actual, wanted in zip(results, expected, strict=True):
            np.testing.assert_array_equal(actual, wanted)
            if actual.shape == shape:
                assert not np.moveaxis(actual, case.axis or -1, -1)[~kept].any()


@each(SEPARABLE)
def test_a_mean_over_no_weight(case, rng):
    arrays = spoil(case, case.arrays(rng, (9, 3)), np.ones(case.item_shape((9, 3)), bool), np.nan)
    vectors = vectors_for(case, rng, arrays)
    results = everything(case, case.loss((9, 3), empty_mean=0), arrays, vectors, sample_weight=0)
    assert not any(result.any() for result in flatten(results))
    assert np.isnan(case.loss((9, 3))(*arrays, sample_weight=False))


@each(SEPARABLE)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_nan_reaches_the_value_and_its_own_gradient(case, dtype, rng):
    for shape in SHAPES:
        for place in range(1 if case.labelled else len(case.names)):
            arrays = case.arrays(rng, shape, dtype)
            first = (0,) * len(shape)
            if case.labelled:
                arrays[1].flat[0] = 0
            arrays[place].flat[0] = np.nan
            loss = case.loss(shape)
            value, gradients = loss.value_and_grad(*arrays, wrt=case.wrt)
            assert np.isnan(value)
            diagonals = [loss.hessian_diagonal(*arrays)] if case.has_diagonal else []
            for result in (*gradients, loss.grad(*arrays), *diagonals):
                assert np.isnan(result[first])
                assert np.isfinite(result[1:]).all()


@each(CASES)
@pytest.mark.parametrize("layout", ["fortran", "strided", "reversed", "unaligned", None])
def test_out_is_filled_and_returned(case, layout, rng):
    for shape in SHAPES:
        arrays = case.arrays(rng, shape, np.float32)
        loss, blank = case.loss(shape), LAYOUTS.get(layout, np.copy)
        outs = tuple(blank(np.full(shape, np.nan, np.float32)) for _ in case.wrt)
        assert loss.grad(*arrays, wrt=case.wrt, out=outs) is outs
        assert_same_bits(outs, loss.grad(*arrays, wrt=case.wrt))
        out = blank(np.full(shape, np.nan, np.float32))
        assert loss.value_and_grad(*arrays, out=out)[1] is out
        assert_same_bits(out, outs[0])


@each(CLASSWISE)
def test_a_block_that_ends_one_item_into_the_next_image(case, rng):
    for shape in [(3, 3, 2**power - 1) for power in range(7, 13)]:
        arrays, loss = case.arrays(rng, shape, np.float32), case.loss(shape)
        out = loss.grad(*arrays, out=np.full(shape, np.nan, np.float32))
        assert_close(out, loss.grad(LAYOUTS["channels-last"](arrays[0]), *arrays[1:]))


@each(CLASSWISE)
def test_samples_that_are_tiles_give_what_other_layouts_do(case, rng):
    for shape in [(3, 250, 16), (1, 5, 40)]:
        arrays, loss = case.arrays(rng, shape, np.float32), case.loss(shape)
        vectors = vectors_for(case, rng, arrays)
        moved = [LAYOUTS["strided"](array) for array in arrays]
        found = (flatten(everything(case, loss, given, vectors)) for given in (arrays, moved))
        for actual, wanted in zip(*found, strict=True):
            assert_close(actual, wanted)


@each([case for case in CLASSWISE if case.kind is lx.CrossEntropyLoss])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_cross_entropy_overwrites_its_logits(case, dtype, rng):
    for shape in SHAPES:
        x, t = case.arrays(rng, shape, dtype)
        loss = case.loss(shape)
        expected = loss.value_and_grad(x, t, wrt=case.wrt)
        outs = (x, np.empty_like(t))[: len(case.wrt)]
        assert_same_bits(loss.value_and_grad(x, t, wrt=case.wrt, out=outs), expected)


@pytest.mark.parametrize("shape", [(70, 999, 3), (2, 5, 2500), (9, 1000, 1000), (9000, 1000)])
@pytest.mark.parametrize("order", "CF")
def test_nll_clears_the_rest_of_its_gradient(shape, order, rng):
    x, labels = np.zeros(shape, np.float32, order), rng.integers(0, 5, (shape[0], *shape[2:]))
    expected, loss = np.zeros_like(x), lx.NLLLoss(reduction="sum")
    np.put_along_axis(expected, labels[:, None], -1, 1)
    for out in (None, np.full_like(x, np.nan), np.full(shape, np.nan, np.float32)):
        assert np.array_equal(loss.grad(x, labels, out=out), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("layout", ["channels-last", "fortran", "read-only"])
def test_no_full_size_scratch(dtype, layout, rng, on_threads):
    shape = (8, 21, 256, 256)
    x = LAYOUTS[layout](rng.random(shape, np.float32).astype(dtype))
    labels = rng.integers(0, 21, (8, 256, 256), np.uint8)
    mask, per_class = labels > 2, np.ones((21, 1, 1))
    allowed = 0.02 * x.nbytes + 4 * labels.size  # and one number per row of classes
    for call in [
        lambda: lx.MSELoss().value_and_grad(x, per_class, wrt=("input", "target")),
        lambda: lx.BCEWithLogitsLoss().double_backward(x, mask[:, None], vector=x),
        lambda: lx.NLLLoss().value_and_grad(x, labels, sample_weight=mask),
        lambda: lx.CrossEntropyLoss().value_and_grad(x, labels),
        lambda: lx.CrossEntropyLoss(label_smoothing=0.1).hvp(x, labels, vector=x),
    ]:
        assert max(on_threads(lambda call=call: scratch_bytes(call))) < allowed

"""The manual's promises for what test_arrays.py leaves out: losses whose items share their
elements, resized losses and sums."""

import ml_dtypes
import numpy as np
import pytest
from support.cases import CASES, DICE, SHAPES, each, everything, vectors_for
from support.helpers import assert_close, assert_same_bits, flatten

import lossext as lx

RESIZABLE = [case for case in CASES if "resize" in case.kind.__dataclass_fields__]
POISONS = [np.nan, np.inf, -np.inf, -7]


def resizing(case, rng, dtype, large=(3, 4, 9, 7)):
    small = (*large[:2], 5, 4)
    return case.makers[0](rng, small).astype(dtype), case.arrays(rng, large, dtype)[1]


@each(DICE)
@pytest.mark.parametrize("poison", POISONS)
def test_a_dice_item_of_weight_zero_adds_exactly_zero(case, poison, rng):
    """A softmax ties a pixel's logits together, so they drop out only with the whole sample."""
    for shape in SHAPES[1:]:
        arrays = case.arrays(rng, shape, np.float32)
        loss = case.kind(**case.options | {"per_sample": True})
        kept = rng.random(shape[:2]) < 0.6
        kept[0], kept[1, 0] = False, True
        dropped = np.broadcast_to(~kept.reshape(kept.shape + (1,) * (len(shape) - 2)), shape)
        x, t = (array.copy() for array in arrays)
        x[dropped if loss.sigmoid else 0] = poison
        t[0 if case.labelled else dropped] = 999 if case.labelled else poison
        vectors = vectors_for(case, rng, arrays)
        results = flatten(everything(case, loss, (x, t), vectors, sample_weight=kept))
        expected = flatten(everything(case, loss, arrays, vectors, sample_weight=kept))
        for actual, wanted in zip(results, expected, strict=True):
            assert np.isfinite(actual).all()
            np.testing.assert_array_equal(actual, wanted)
            if actual.shape == shape:
                assert not actual[dropped if loss.sigmoid else 0].any()


@each([case for case in RESIZABLE if not case.labelled])
@pytest.mark.parametrize("poison", POISONS)
def test_a_resized_item_of_weight_zero_adds_exactly_zero(case, poison, rng):
    x, t = resizing(case, rng, np.float32)
    loss = case.loss(t.shape, resize=True)
    kept = rng.random(case.item_shape(t.shape)) < 0.5
    kept.flat[:2] = False, True
    if case.kind is lx.DiceLoss:
        where = kept[..., None, None]
    else:
        where = kept if case.axis is None else kept[:, None]
    spoiled = np.where(where, t, np.float32(poison))
    assert_same_bits(*(loss.value_and_grad(x, each, sample_weight=kept) for each in (spoiled, t)))


@each(CASES)
@pytest.mark.parametrize("poison", POISONS[:2])
def test_a_sum_over_no_weight_is_zero(case, poison, rng):
    shape = 9, 3
    arrays = case.arrays(rng, shape)
    vectors = vectors_for(case, rng, arrays)
    arrays[0][...] = poison
    loss = case.loss(shape, empty_mean=0) + 2 * case.loss(shape, reduction="sum")
    results = flatten(everything(case, loss, arrays, vectors, sample_weight=0))
    assert not any(result.any() for result in results)


@each(DICE)
@pytest.mark.parametrize("shape", [(0, 3), (2, 3, 0, 2)], ids=str)
def test_dice_of_an_empty_batch(case, shape, rng):
    arrays, items = case.arrays(rng, shape), case.item_shape(shape)
    loss = case.loss(shape, empty_mean=7)
    assert loss(*arrays) == (0 if all(items) else 7)
    assert np.array_equal(case.loss(shape, reduction="none")(*arrays), np.zeros(items))
    results = flatten(everything(case, loss, arrays, vectors_for(case, rng, arrays)))
    assert {result.shape for result in results} == {(), shape}


@each(RESIZABLE)
@pytest.mark.parametrize("large", [(0, 4, 9, 7), (3, 4, 0, 7)], ids=str)
def test_a_resized_loss_of_an_empty_batch(case, large, rng):
    x, t = resizing(case, rng, np.float32, large)
    loss = case.loss(large, resize=True, reduction="sum")
    value, gradient = loss.value_and_grad(x, t, out=np.full_like(x, np.nan))
    assert value == 0 and not gradient.any()


@each(RESIZABLE)
@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_resized_half_types_are_rounded_once(case, half, rng):
    x, t = resizing(case, rng, half)
    loss = case.loss(t.shape if not case.labelled else x.shape, resize=True)
    value, gradient = loss.value_and_grad(x, t, grad_output=100)
    single = loss.value_and_grad(x.astype(np.float32), t, grad_output=100)
    assert_same_bits((value, gradient), (single[0], single[1].astype(half)))


@each(CASES)
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_a_factor_is_applied_before_a_half_gradient_is_rounded(case, reduction, rng):
    """Without the factor, every element of this gradient would round to 0."""
    shape = 9, 5
    arrays, loss = case.arrays(rng, shape, np.float16), case.loss(shape, reduction=reduction)
    tiny = np.full(case.item_shape(shape) if reduction == "none" else (), 2.0**-32)
    assert not loss.grad(*arrays, grad_output=tiny).any()
    wide = [array.astype(float) if array.dtype.kind == "f" else array for array in arrays]
    assert_close((2.0**32 * loss).grad(*arrays, grad_output=tiny), loss.grad(*wide))

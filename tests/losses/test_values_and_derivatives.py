"""Every loss against its float64 formula, finite differences and torch."""

import numpy as np
import pytest
import torch
from support.cases import (
    CASES,
    CLASSWISE,
    DICE,
    POINTWISE,
    REDUCTIONS,
    ROWWISE,
    SHAPES,
    each,
    everything,
    vectors_for,
)
from support.helpers import assert_close, assert_same_bits

import lossext as lx

STEP = 1e-6


def test_every_loss_has_a_record():
    public = {getattr(lx, name) for name in lx.__all__ if name.endswith("Loss")}
    first_order = {lx.CTCLoss, lx.LinearCrossEntropyLoss}  # which have files of their own
    first_order |= {lx.NegativeSamplingLoss, lx.BPRLoss, lx.SampledSoftmaxLoss}
    assert public - {lx.Loss} - first_order == {case.kind for case in CASES}


def draw_arguments(case, rng, shape, reduction, weighted=True):
    items = case.item_shape(shape)
    arguments = {"grad_output": rng.uniform(0.5, 2, items if reduction == "none" else ())}
    arguments["sample_weight"] = rng.integers(0, 5, items) / 2
    return arguments if weighted else {}


def moved(case, arrays, vectors, step):
    by_name = dict(zip(case.wrt, vectors, strict=True))
    return [
        array + step * by_name[name] if name in by_name else array
        for name, array in zip(case.names, arrays, strict=True)
    ]


def torch_results(case, arrays, vectors, reduction, sample_weight=None, grad_output=None):
    """Value, gradients and Hessian products, in float64."""
    tensors = [torch.tensor(a if a.dtype.kind == "i" else a.astype(np.float64)) for a in arrays]
    leaves = [tensors[case.names.index(name)].requires_grad_() for name in case.wrt]
    items = case.torch_items(*tensors)
    if sample_weight is not None:
        items = items * torch.tensor(sample_weight)
    value = case.reduce(items, arrays, reduction, sample_weight)
    upstream = torch.ones_like(value) if grad_output is None else torch.tensor(grad_output)
    gradients = torch.autograd.grad(value, leaves, upstream.requires_grad_(), create_graph=True)
    along = sum((g * torch.tensor(v)).sum() for g, v in zip(gradients, vectors, strict=True))
    products = torch.autograd.grad(along, leaves, materialize_grads=True)
    # Without `clone`, torch 2.9 gives uninitialised memory for a lazy tensor of zeros.
    gradients, products = (
        [t.clone().numpy(force=True) for t in part] for part in (gradients, products)
    )
    return value.detach(), gradients, products


def check_against_torch(case, rng, arrays, shape, reduction, weighted):
    arguments = draw_arguments(case, rng, shape, reduction, weighted)
    vectors = vectors_for(case, rng, arrays)
    loss = case.loss(shape, reduction=reduction)
    value, gradients, products = torch_results(case, arrays, vectors, reduction, **arguments)
    # torch's own BCE adds 1e-12 inside its second derivative.
    second = 1e-9 if case.kind is lx.BCELoss and arrays[0].itemsize == 8 else None
    ours = loss.grad(*arrays, wrt=case.wrt, **arguments)
    for actual, expected in zip(ours, gradients, strict=True):
        assert_close(actual, expected)
    ours = loss.hvp(*arrays, vector=vectors, wrt=case.wrt, **arguments)
    for actual, expected in zip(ours, products, strict=True):
        assert_close(actual, expected, second)
    if reduction == "none":
        assert_close(loss(*arrays, sample_weight=arguments.get("sample_weight")), value)


@each(CASES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_value_matches_the_formula(case, dtype, reduction, rng):
    for shape in SHAPES:
        arrays = case.arrays(rng, shape, dtype)
        items = case.item_shape(shape)
        per_row = rng.uniform(0, 2, items[:1] + (1,) * (len(items) - 1))
        for weight in (None, rng.uniform(0, 2, items), rng.random(items) < 0.7, per_row):
            loss = case.loss(shape, reduction=reduction)
            value = loss(*arrays, sample_weight=weight)
            assert value.dtype == dtype
            assert isinstance(value, np.ndarray if reduction == "none" else np.generic)
            assert_close(value, case.reference(arrays, reduction, weight))
            total = loss.total_weight(*arrays, sample_weight=weight)
            assert total == pytest.approx(case.divisor(arrays, weight), rel=1e-12)


@each(CASES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_derivatives_match_torch(case, dtype, reduction, rng):
    for shape in SHAPES:
        for weighted in (False, True):
            arrays = case.arrays(rng, shape, dtype)
            check_against_torch(case, rng, arrays, shape, reduction, weighted)


@each(CASES)
@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_derivatives_match_finite_differences(case, reduction, shape, rng):
    arrays = case.arrays(rng, shape)
    arguments = draw_arguments(case, rng, shape, reduction)
    loss = case.loss(shape, reduction=reduction)
    vectors = vectors_for(case, rng, arrays)
    ahead, behind = moved(case, arrays, vectors, STEP), moved(case, arrays, vectors, -STEP)
    values = [case.reference(at, reduction, arguments["sample_weight"]) for at in (ahead, behind)]
    slope = (values[0] - values[1]) / (2 * STEP)

    gradients = loss.grad(*arrays, wrt=case.wrt, **arguments)
    along = sum((g * v).sum() for g, v in zip(gradients, vectors, strict=True))
    assert along == pytest.approx((slope * arguments["grad_output"]).sum(), rel=1e-6)

    products, by_upstream = loss.double_backward(*arrays, vector=vectors, wrt=case.wrt, **arguments)
    assert_close(by_upstream, slope, 1e-6)
    after, before = (loss.grad(*at, wrt=case.wrt, **arguments) for at in (ahead, behind))
    for product, a, b in zip(products, after, before, strict=True):
        assert_close(product, (a - b) / (2 * STEP), 1e-6)


@each(CASES)
@pytest.mark.parametrize("shape", [(9, 3), (2, 5)], ids=str)
def test_diagonal_and_operator_match_torchs_whole_hessian(case, shape, rng):
    arrays = case.arrays(rng, shape)
    weight = rng.integers(1, 5, case.item_shape(shape)) / 2
    others = [torch.tensor(array) for array in arrays[1:]]
    hessian = torch.autograd.functional.hessian(
        lambda x: (case.torch_items(x, *others) * torch.tensor(weight)).sum(),
        torch.tensor(arrays[0]),
    )
    hessian = hessian.numpy().reshape(arrays[0].size, -1) / case.divisor(arrays, weight)
    loss = case.loss(shape)
    if case.has_diagonal:
        diagonal = loss.hessian_diagonal(*arrays, sample_weight=weight, grad_output=3)
        assert_close(diagonal, 3 * hessian.diagonal().reshape(shape), 1e-9)
    else:
        with pytest.raises(NotImplementedError, match="hessian_diagonal"):
            loss.hessian_diagonal(*arrays)

    operator = loss.hessian_operator(*arrays, sample_weight=weight)
    for array in (*arrays, weight):
        array[...] = 0
    vector = rng.standard_normal(shape)
    assert (operator.shape, operator.dtype) == (hessian.shape, np.float64)
    assert_close(operator @ vector, (hessian @ vector.ravel()).reshape(shape), 1e-9)
    assert_close(operator.matvec(vector.ravel()), hessian @ vector.ravel(), 1e-9)


@each(CASES)
def test_a_product_for_one_array_is_a_block_of_the_whole(case, rng):
    arrays = case.arrays(rng, SHAPES[2])
    loss, vectors = case.loss(SHAPES[2]), vectors_for(case, rng, arrays)
    for place, name in enumerate(case.wrt):
        alone = tuple(v * (k == place) for k, v in enumerate(vectors))
        expected = torch_results(case, arrays, alone, "mean")[2][place]
        assert_close(loss.hvp(*arrays, vector=vectors[place], wrt=name), expected, 1e-9)


@each(CASES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_asking_for_more_changes_no_bit(case, dtype, reduction, rng):
    for shape in SHAPES:
        arrays = case.arrays(rng, shape, dtype)
        loss = case.loss(shape, reduction=reduction)
        value, gradient = loss.value_and_grad(*arrays)
        with_all, gradients = loss.value_and_grad(*arrays, wrt=case.wrt)
        with_last, last = loss.value_and_grad(*arrays, wrt=case.wrt[-1])
        assert_same_bits(value, with_all, with_last, loss(*arrays))
        assert_same_bits(gradient, gradients[0], loss.grad(*arrays))
        assert_same_bits(last, gradients[-1])


@each(CASES)
@pytest.mark.parametrize("shape", [(90_001, 3), (61, 4099), (1, 5, 201, 307)], ids=str)
def test_same_bits_on_any_number_of_threads(case, shape, rng, on_threads):
    arrays = case.arrays(rng, shape, np.float32)
    vectors = vectors_for(case, rng, arrays)
    weight = rng.random(case.item_shape(shape))
    loss = case.loss(shape)
    results = on_threads(lambda: everything(case, loss, arrays, vectors, sample_weight=weight))
    assert_same_bits(*results)
    if case.kind is not lx.MultiLabelMarginLoss:  # whose reference is quadratic
        assert_close(results[0][0][0], case.reference(arrays, "mean", weight))


@each(POINTWISE)
@pytest.mark.parametrize("small", [(), (5,), (4, 1), (3, 1, 5), (1, 4, 1)], ids=str)
def test_each_array_broadcasts(case, small, rng):
    shape = (3, 4, 5)
    for place in range(len(case.names)):
        arrays = case.arrays(rng, shape)
        arrays[place] = np.asarray(case.makers[place](rng, small))
        for reduction in ("mean", "none"):
            check_against_torch(case, rng, arrays, shape, reduction, weighted=True)


@pytest.mark.parametrize(
    ("shape", "small"),
    [
        ((70_001, 3), (3,)),
        ((70_001, 3), (70_001, 1)),
        ((3, 70_001), (3, 1)),
        ((3, 70_001), (70_001,)),
        ((1100, 600), (600,)),
        ((1100, 300), ()),
        ((40, 3, 50, 41), (3, 1, 1)),
        ((40, 3, 50, 41), (40, 1, 50, 1)),
        ((40, 3, 50, 41), (3, 1, 41)),
    ],
    ids=str,
)
@pytest.mark.parametrize("order", "CF")
def test_large_gradients_are_summed_back(shape, small, order, rng, on_threads):
    x = rng.standard_normal(shape, np.float32).copy(order)
    t = np.asarray(rng.uniform(1, 2, small), np.float32)
    results = on_threads(lambda: lx.MSELoss(reduction="sum").grad(x, t, wrt="target"))
    assert_same_bits(*results)
    full = torch.tensor(2 * (t - x.astype(np.float64)))
    assert_close(results[0], full.sum_to_size(small) if small else full.sum())


@each(CLASSWISE + ROWWISE + DICE)
@pytest.mark.parametrize(
    "shape", [(40, 1), (700, 2), (70, 4), (70, 21), (70, 95), (3, 40, 3), (2, 150, 37)], ids=str
)
def test_every_number_of_classes(case, shape, rng):
    if case.refuses_one_class(shape):
        with pytest.raises(ValueError, match="softmax over one class"):
            case.loss(shape)(*case.arrays(rng, shape))
        return
    for dtype in (np.float32, np.float64):
        arrays = case.arrays(rng, shape, dtype)
        if shape[1] > 1:
            check_against_torch(case, rng, arrays, shape, "none", weighted=True)
        expected = case.reference(arrays, "none")
        tolerance = 4e-6 * max(1, expected.max())
        ours = case.loss(shape, reduction="none")(*arrays)
        np.testing.assert_allclose(ours, expected, atol=tolerance, rtol=0)


@each(CLASSWISE + DICE)
@pytest.mark.parametrize("axis", [0, 2, -1])
def test_any_class_axis(case, axis, rng):
    shape = SHAPES[2]
    arrays = case.arrays(rng, shape)
    turned = [np.moveaxis(a, 1, axis).copy() if a.shape == shape else a for a in arrays]
    loss = case.loss(shape, axis=axis, reduction="none")
    if axis == 0 and case.options.get("per_sample"):
        with pytest.raises(ValueError, match="per_sample needs samples along axis 0"):
            loss(*turned)
        return
    value, gradient = loss.value_and_grad(*turned)
    expected = torch_results(case, arrays, vectors_for(case, rng, arrays), "none")
    assert_close(value, expected[0])
    assert_close(np.moveaxis(gradient, axis, 1), expected[1][0])


@each(CLASSWISE + ROWWISE)
def test_a_vector_is_one_item(case, rng):
    arrays = case.arrays(rng, (1, 6))
    loss = case.loss((1, 6), reduction="none")
    value, gradient = loss.value_and_grad(*(array[0] for array in arrays))
    assert_close(value, case.reference(arrays, "none")[0])
    assert_close(gradient, loss.grad(*arrays)[0])


def test_batchmean_divides_by_the_broadcast_first_length(rng):
    x, t = rng.standard_normal(5), rng.uniform(0.1, 1, (4, 5))
    loss = lx.KLDivLoss(reduction="batchmean")
    value, gradient = loss.value_and_grad(x, t)
    assert_close(value, (t * (np.log(t) - x)).sum() / 4)
    assert_close(gradient, -t.sum(0) / 4)
    assert loss.total_weight(x, t) == 4
    assert loss(-1.0, 1.0) == 1


def test_pos_weight_broadcasts_over_the_classes(rng):
    x, t, weight = rng.standard_normal((700, 3)), rng.random((700, 3)), np.array([0, 1, 4.5])
    expected = torch.nn.BCEWithLogitsLoss(pos_weight=torch.tensor(weight))
    assert_close(
        lx.BCEWithLogitsLoss(pos_weight=weight)(x, t), expected(torch.tensor(x), torch.tensor(t))
    )

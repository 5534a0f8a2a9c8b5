"""Rows of classes so long that a tile holds only one, or a few."""

import numpy as np
import pytest
import torch
from support.cases import CLASSWISE, DICE, ROWWISE, each, everything, vectors_for
from support.helpers import LAYOUTS, assert_close, assert_same_bits, flatten, scratch_bytes

import lossext as lx

ON_TILES = [
    case
    for case in CLASSWISE + ROWWISE + DICE
    if case.kind not in (lx.NLLLoss, lx.MultiLabelMarginLoss)
]


@each(ON_TILES)
@pytest.mark.parametrize("items", [16, 37])
def test_long_rows_side_by_side_give_every_result_of_packed_rows(case, items, rng):
    shape = items, 4201
    arrays, loss = case.arrays(rng, shape), case.loss(shape, reduction="none")
    vectors, weight = vectors_for(case, rng, arrays), rng.integers(0, 4, case.item_shape(shape))
    moved = [LAYOUTS["fortran"](array) for array in arrays]
    found = (everything(case, loss, x, vectors, sample_weight=weight) for x in (moved, arrays))
    for actual, packed in zip(*map(flatten, found), strict=True):
        assert_close(actual, packed)


@each(ON_TILES)
@pytest.mark.parametrize("poison", [None, np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("layout", ["read-only", "fortran"])
def test_ties_and_values_that_are_not_finite_in_either_layout(case, poison, layout, rng):
    """Six rows lie by item, and the same rows among 18 lie by class."""
    shape = 6, 40
    arrays = case.arrays(rng, shape, np.float32)
    arrays[0][0, [3, 37]] = arrays[0].max()
    if poison is not None:
        arrays[0][2, 17] = arrays[0][3, :30] = poison
    thrice = [LAYOUTS[layout](np.concatenate([array] * 3)) for array in arrays]
    loss = case.loss(shape, reduction="none")
    share = 1
    if case.kind is lx.DiceLoss and not loss.per_sample:
        loss, share = lx.DiceLoss(**case.options | {"smooth": 0}, reduction="none"), 3
    few, many = (flatten(loss.value_and_grad(*x, wrt=case.wrt)) for x in (arrays, thrice))
    assert_close(many[0][: len(few[0])], few[0])
    for actual, expected in zip(many[1:], few[1:], strict=True):
        assert_close(actual[:6], expected / share)


def test_a_bad_value_in_a_long_row_is_named_by_its_position():
    x, target = (np.zeros((32, 20_000), order="F") for _ in range(2))
    target[1, 20] = target[0, 70] = -1
    with pytest.raises(ValueError, match=r"target\[0, 70\]"):
        lx.CrossEntropyLoss()(x, target)


@pytest.mark.parametrize("shape", [(1, 3_000_000), (1, 100_000, 24)])
def test_long_rows_match_torch_on_any_number_of_threads(shape, rng, on_threads):
    x, target = rng.standard_normal(shape, np.float32), rng.random(shape, np.float32)
    logits = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    expected = torch.nn.functional.cross_entropy(logits, torch.tensor(target).double())
    results = on_threads(lambda: lx.CrossEntropyLoss().value_and_grad(x, target))
    assert_same_bits(*results)
    assert_close(results[0][0], expected.detach())
    assert_close(results[0][1], torch.autograd.grad(expected, logits)[0])


def test_ctc_writes_a_long_row_in_blocks(rng):
    classes = 1_100_000
    scores = torch.tensor(rng.standard_normal((5, 1, classes)), requires_grad=True)
    others = [[3, 32768, classes - 1]], [4], [3]
    expected = torch.nn.functional.ctc_loss(
        scores.log_softmax(-1), *map(torch.tensor, others), blank=32767, reduction="sum"
    )
    log_p, loss = scores.detach().log_softmax(-1).numpy(), lx.CTCLoss(blank=32767, reduction="sum")
    by_log_p = loss.grad(log_p, *others)
    by_scores = by_log_p - np.exp(log_p) * by_log_p.sum(-1, keepdims=True)
    assert_close(by_scores, torch.autograd.grad(expected, scores)[0])
    assert scratch_bytes(lambda: loss.grad(log_p, *others)) < 500_000


def test_multilabel_margin_keeps_only_its_labels(rng):
    x, labels = rng.standard_normal((1, 2_100_000), np.float32), np.full((1, 2_100_000), -1)
    labels[0, :300] = rng.integers(0, x.size, 300)
    assert scratch_bytes(lambda: lx.MultiLabelMarginLoss().value_and_grad(x, labels)) < 100_000


@each([case for case in ON_TILES if not case.weighted and case.kind is not lx.DiceLoss])
@pytest.mark.parametrize("order", "CF")
def test_scratch_is_a_few_rows_a_thread_and_at_most_twice_the_input(case, order, rng, on_threads):
    shape = 32, 16_384
    arrays = [np.asarray(array, order=order) for array in case.arrays(rng, shape, np.float16)]
    loss, row = case.loss(shape), 4 * shape[1]
    size = sum(array.nbytes for array in arrays)
    for threads, used in on_threads(
        lambda: (lx.get_num_threads(), scratch_bytes(lambda: loss.value_and_grad(*arrays)))
    ):
        assert used < 20_000 + min(2 * size, threads * row * (8 if order == "C" else 32))

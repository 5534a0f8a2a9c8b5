"""Rows of classes so long that the driver takes them in sections."""

import numpy as np
import pytest
import torch
from support.cases import CLASSWISE, DICE, ROWWISE, each, everything, vectors_for
from support.helpers import LAYOUTS, assert_close, assert_same_bits, flatten, scratch_bytes

import lossext as lx
from lossext._kernels.rowwise import driver

OVER_CLASSES = [
    case
    for case in CLASSWISE + ROWWISE + DICE
    if case.kind not in (lx.NLLLoss, lx.MultiLabelMarginLoss)  # which never take sections
]


def in_sections(function):
    """Run it with sections of at most a few classes, however short the rows are."""
    before = driver.set_limits(scratch=-1, section=48)
    try:
        return function()
    finally:
        driver.set_limits(*before)


def assert_as_whole_rows(function):
    for ours, whole in zip(flatten(in_sections(function)), flatten(function()), strict=True):
        assert_close(ours, whole)


@each(OVER_CLASSES)
@pytest.mark.parametrize("layout", ["read-only", "fortran", "strided"])
@pytest.mark.parametrize("shape", [(3, 131), (2, 7, 5, 14)])
def test_sections_give_every_result_of_whole_rows(case, layout, shape, rng):
    arrays = [LAYOUTS[layout](array) for array in case.arrays(rng, shape)]
    loss, vectors = case.loss(shape, reduction="none"), vectors_for(case, rng, arrays)
    weight = rng.integers(0, 4, case.item_shape(shape))
    assert_as_whole_rows(lambda: loss(*arrays, sample_weight=weight))
    assert_as_whole_rows(lambda: everything(case, loss, arrays, vectors, sample_weight=weight))


@each(OVER_CLASSES)
@pytest.mark.parametrize("poison", [None, np.nan, np.inf, -np.inf])
def test_float32_ties_and_values_that_are_not_finite(case, poison, rng):
    shape = 6, 40
    arrays = case.arrays(rng, shape, np.float32)
    arrays[0][0, [3, 37]] = arrays[0].max()
    if poison is not None:
        arrays[0][2, 17] = arrays[0][3, :30] = poison
    loss = case.loss(shape, reduction="none")
    assert_as_whole_rows(lambda: loss.value_and_grad(*arrays, wrt=case.wrt))


@pytest.mark.parametrize("kind", [lx.NegativeSamplingLoss, lx.BPRLoss, lx.SampledSoftmaxLoss])
def test_shared_negatives(kind, rng):
    arrays = rng.normal(size=(5, 4)), rng.normal(size=(50, 4)), [7, 0, 7, 49, 3], np.arange(40)
    assert_as_whole_rows(lambda: kind().value_and_grad(*arrays))


def test_a_bad_value_is_named_by_its_first_position():
    x, target = np.zeros((2, 3, 100), order="F")
    target[1, 20] = target[0, 70] = -1
    with pytest.raises(ValueError, match=r"target\[0, 70\]"):
        in_sections(lambda: lx.CrossEntropyLoss()(x, target))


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


@each([case for case in OVER_CLASSES if not case.weighted and case.kind is not lx.DiceLoss])
def test_scratch_does_not_grow_with_the_row(case, rng):
    shape = 1, 2_100_000
    arrays, loss = case.arrays(rng, shape, np.float16), case.loss(shape)
    used = scratch_bytes(lambda: loss.value_and_grad(*arrays))
    assert used < 500_000 + 250_000 * lx.get_num_threads()

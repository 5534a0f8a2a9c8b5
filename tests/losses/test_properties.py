"""Random calls: each gives the reference's result or a documented error, and changes no input."""

import contextlib
from functools import partial

import numpy as np
import pytest
import scipy.special
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.bags import MODES, plain_bags
from support.cases import CASES, POINTWISE, REDUCTIONS, each, everything, vectors_for
from support.helpers import TOLERANCE, assert_close, flatten
from support.strategies import (
    DOCUMENTED,
    anything,
    contents,
    generators,
    held,
    lengths,
    seeded,
    shapes,
    spiked,
    typed,
)

import lossext as lx

pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered in cast")


def draw_call(data, case, empty=True):
    """A loss, well-formed arrays for it, and the keywords of a call."""
    rng, reduction = data.draw(generators), data.draw(st.sampled_from(REDUCTIONS))
    shape = data.draw(shapes(0 if case.axis is None else 2, 4, empty))
    if case.axis is not None:
        shape = tuple(n or (k == case.axis % len(shape)) * 2 for k, n in enumerate(shape))
    arrays = [np.asarray(make(rng, shape)) for make in case.makers]
    weight = np.asarray(rng.integers(0, 3, case.item_shape(shape)) / 2)
    keywords = data.draw(st.sampled_from([{}, {"sample_weight": weight}]))
    return case.loss(shape, reduction=reduction), arrays, keywords


def widened(array):
    return np.asarray(array).astype(np.float64)


@each(CASES)
@seeded(15)
@given(data=st.data())
def test_any_holder_and_type_gives_the_reference(case, data):
    loss, drawn, keywords = draw_call(data, case)
    arrays = [data.draw(typed(array)) for array in drawn]
    clean = [widened(a).astype(like.dtype) for a, like in zip(arrays, drawn, strict=True)]
    given = [data.draw(held(array)) for array in arrays]
    weights = {name: data.draw(held(data.draw(typed(w)))) for name, w in keywords.items()}
    if case.refuses_one_class(drawn[0].shape):
        with pytest.raises(ValueError, match="softmax over one class"):
            loss(*given, **weights)
        return
    before = contents(*given, *weights.values())
    value, gradient = loss.value_and_grad(*given, **weights)
    assert contents(*given, *weights.values()) == before

    if not clean[0].size or not case.divisor(clean, *keywords.values()):
        assert not widened(gradient).any()
        has_items = case.kind is lx.DiceLoss and case.divisor(clean, *keywords.values())
        assert loss.reduction != "mean" or (value == 0 if has_items else np.isnan(value))
        return
    tensors, weight = list(map(torch.tensor, clean)), keywords.get("sample_weight")
    items = case.torch_items(tensors[0].requires_grad_(), *tensors[1:])
    expected = case.reduce(
        items * torch.tensor(1 if weight is None else weight), clean, loss.reduction, weight
    )
    (slope,) = torch.autograd.grad(expected.sum(), tensors[0])
    # A sum can cancel, and a difference be small, so the error is relative to the terms.
    terms = case.reduce(items.abs() + 1, clean, loss.reduction, None).detach().max().item()
    single = TOLERANCE[value.dtype.name]
    np.testing.assert_allclose(value, expected.detach(), rtol=0, atol=4 * single * terms)
    rounding = max(TOLERANCE.get(gradient.dtype.name, 0), 4 * single)
    np.testing.assert_allclose(
        widened(gradient), slope, rtol=0, atol=rounding * (1 + slope.abs().max().item())
    )


@each(POINTWISE)
@seeded(15)
@given(data=st.data())
def test_extreme_float32_values_give_the_float64_result(case, data):
    rng, loss = data.draw(generators), case.loss((), reduction="none")
    arrays = [data.draw(spiked(array)) for array in case.arrays(rng, (4,), np.float32)]
    try:
        exact = loss(*map(widened, arrays))
    except ValueError:
        with pytest.raises(ValueError, match="needs"):
            loss(*arrays)
        return
    found, largest = loss(*arrays), np.abs(np.nan_to_num(arrays, posinf=0, neginf=0)).max(0)
    with np.errstate(all="ignore"):
        close = np.abs(found - exact) <= 1e-5 * (np.abs(exact) + largest + 1e-37)
        same = (found == exact.astype(np.float32)) | (np.isnan(found) & np.isnan(exact))
    assert (close | same).all(), (arrays, found, exact)


def outcome(function):
    try:
        return [widened(array) for array in flatten(function())]
    except DOCUMENTED as error:
        assert str(error)
        return type(error)


def cleaned(given):
    """The same numbers as a plain, C-ordered array, if they are numbers."""
    with contextlib.suppress(ValueError):
        if (array := np.asarray(given)).dtype.kind in "fiubV":
            return np.array(array, array.dtype.newbyteorder("="), order="C")
    return given


def is_moderate(given):
    """Numbers that every type holds about equally, and whose sums cannot overflow."""
    try:
        return given is None or np.abs(widened(given)).max(initial=0) < 50
    except (TypeError, ValueError):
        return False


def check_survives(function, *given):
    """The call returns or raises as it does for plain arrays, and leaves its arguments alone."""
    before = contents(*given)
    found = outcome(lambda: function(*given))
    assert contents(*given) == before
    expected = outcome(lambda: function(*map(cleaned, given)))
    if isinstance(found, type) or isinstance(expected, type):
        assert {found, expected} <= {IndexError, ValueError} or found is expected
        return
    assert [array.shape for array in found] == [array.shape for array in expected]
    # A layout changes the order of a sum, which extreme values can make matter.
    if all(map(is_moderate, given)):
        for ours, plain in zip(found, expected, strict=True):
            scale = 1 + np.abs(plain[np.isfinite(plain)]).max(initial=0)
            np.testing.assert_allclose(ours, plain, rtol=0, atol=1e-2 * scale)


def check_anything_like(data, function, arrays, expected):
    """Well-formed arrays give an independent result however they are held, and anything like them
    survives."""
    found = flatten(function(*(data.draw(held(array)) for array in arrays)))
    for ours, reference in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, reference, rtol=1e-9, atol=1e-11)
    check_survives(function, *(data.draw(anything(array)) for array in arrays))


@each(CASES)
@seeded(25)
@given(data=st.data())
def test_any_arguments_of_a_loss(case, data):
    loss, arrays, keywords = draw_call(data, case)
    vectors = vectors_for(case, data.draw(generators), arrays)
    weight = data.draw(anything(keywords["sample_weight"])) if keywords else None

    def call(weight, *given):
        results = everything(case, loss, given, vectors, sample_weight=weight)
        return results, loss.total_weight(*given, sample_weight=weight)

    given = [data.draw(anything(array)) for array in arrays]
    check_survives(call, weight, *given)
    check_against_the_formula(case, loss, weight, given, arrays)


def check_against_the_formula(case, loss, weight, given, drawn):
    """`check_survives` would pass a value that is wrong for plain arrays too."""
    found = outcome(lambda: loss(*given, sample_weight=weight))
    same_shapes = not isinstance(found, type) and all(
        np.shape(a) == b.shape for a, b in zip(given, drawn, strict=True)
    )
    if not (same_shapes and drawn[0].size and all(map(is_moderate, (weight, *given)))):
        return
    arrays = [widened(a).astype(b.dtype) for a, b in zip(given, drawn, strict=True)]
    with np.errstate(all="ignore"):
        expected = case.reference(
            arrays, loss.reduction, None if weight is None else widened(weight)
        )
    known = np.isfinite(expected)  # the textbook formulas have no limits at 0
    np.testing.assert_allclose(found[0][known], expected[known], rtol=1e-3, atol=1e-3)


@each(CASES)
@seeded(8)
@given(data=st.data())
def test_out_anywhere_near_the_input(case, data):
    loss, (x, *others), keywords = draw_call(data, case, empty=False)
    if case.refuses_one_class(x.shape):
        return
    memory, start = np.zeros(3 * x.size), data.draw(st.integers(0, 2 * x.size))
    inside = memory[x.size : 2 * x.size].reshape(x.shape)
    inside[...], out = x, memory[start : start + x.size].reshape(x.shape)
    out = np.flip(out) if x.ndim and data.draw(st.booleans()) else out
    itself = case.kind is lx.CrossEntropyLoss and out.ctypes.data == inside.ctypes.data
    if np.shares_memory(out, inside) and not itself:
        with pytest.raises(ValueError, match=f"overlaps {case.names[0]}"):
            loss.grad(inside, *others, out=out, **keywords)
        np.testing.assert_array_equal(inside, x)
    elif not itself or out.strides == inside.strides:
        out[...] = x if itself else np.nan
        assert loss.grad(inside, *others, out=out, **keywords) is out
        assert_close(out, loss.grad(x, *others, **keywords))


@seeded(150)
@given(data=st.data(), steps=st.integers(0, 9), batch=st.integers(0, 3), longest=st.integers(0, 4))
def test_any_arguments_of_ctc(data, steps, batch, longest):
    rng, loss = data.draw(generators), lx.CTCLoss(zero_infinity=data.draw(st.booleans()))
    arrays = rng.normal(size=(steps, batch, 3)), rng.integers(1, 3, (batch, longest))
    arrays += rng.integers(0, steps + 1, batch), rng.integers(0, longest + 1, batch)
    if steps and batch:  # torch refuses the others
        x, *others = map(torch.tensor, arrays)
        expected = torch.nn.functional.ctc_loss(x, *others, zero_infinity=loss.zero_infinity)
        check_anything_like(data, loss, arrays, [expected])
    check_survives(loss.value_and_grad, *(data.draw(anything(array)) for array in arrays))


@seeded(150)
@given(data=st.data(), items=shapes(0, 2), rivals=lengths, features=st.integers(0, 5))
def test_any_arguments_of_an_output_layer(data, items, rivals, features):
    classes = 1 + rivals  # a softmax over one class is refused
    rng, wrt = data.draw(generators), ("input", "linear_weight", "linear_bias")
    arrays = rng.normal(size=(*items, features)), rng.normal(size=(classes, features))
    arrays += np.asarray(rng.integers(0, classes, items)), rng.normal(size=classes)
    x, table, labels, bias = (torch.tensor(a, requires_grad=a.dtype.kind == "f") for a in arrays)
    logits = (x @ table.T + bias).reshape(labels.numel(), classes)
    value = torch.nn.functional.cross_entropy(logits, labels.ravel(), reduction="sum")
    expected = value.detach(), *torch.autograd.grad(value, (x, table, bias))
    loss = lx.LinearCrossEntropyLoss(reduction="sum")
    check_anything_like(data, partial(loss.value_and_grad, wrt=wrt), arrays, expected)


@st.composite
def bags(draw):
    """grad_output, indices, a table, offsets and weights, and the keywords of a call."""
    rng, rows, width = draw(generators), draw(lengths), draw(lengths)
    sizes = draw(st.lists(st.sampled_from([0, 1, 2, 31, 33, 70, 2100]), min_size=1, max_size=4))
    arrays = [rng.normal(size=(len(sizes), width)), rng.integers(0, rows, sum(sizes))]
    arrays += [rng.normal(size=(rows, width)), np.cumsum([0, *sizes[:-1]])]
    mode, padding = draw(st.sampled_from(MODES)), draw(st.sampled_from([None, 0]))
    arrays += [rng.uniform(0.1, 2, sum(sizes))] * (mode != "max" and draw(st.booleans()))
    return arrays, {"mode": mode, "padding_idx": padding}


def pool(upstream, indices, table, offsets, weights=None, **keywords):
    given, keywords["per_sample_weights"] = (indices, table, offsets), weights
    rows = lx.embedding_bag_backward(upstream, *given, **keywords)
    return lx.embedding_bag(*given, **keywords), rows.to_dense()


@seeded(100)
@given(data=st.data(), call=bags())
def test_bags_in_any_holder_give_the_reference(data, call):
    arrays, keywords = call
    given = [data.draw(held(a if a.dtype.kind == "f" else data.draw(typed(a)))) for a in arrays]
    weights, padding = [*arrays, None][4], -1 if keywords["padding_idx"] is None else 0
    expected = plain_bags(*arrays[:4], keywords["mode"], weights, padding)
    for found, plain in zip(pool(*given, **keywords), expected, strict=False):
        assert_close(found, plain)


@seeded(200)
@given(data=st.data(), call=bags())
def test_any_arguments_of_bags(data, call):
    arrays, keywords = call
    weights, padding = [*arrays, None][4], -1 if keywords["padding_idx"] is None else 0
    expected = plain_bags(*arrays[:4], keywords["mode"], weights, padding)[:2]
    check_anything_like(data, partial(pool, **keywords), arrays, expected)


@seeded(150)
@given(data=st.data(), shape=shapes(0, 3), rows=lengths, width=st.integers(0, 20))
def test_any_indices_are_looked_up_or_refused(data, shape, rows, width):
    rng = data.draw(generators)
    table, upstream = rng.normal(size=(rows, width)), rng.normal(size=(*shape, width))
    indices = data.draw(spiked(data.draw(typed(rng.integers(0, rows, shape)))))
    given, renormed, expected = data.draw(held(indices)), table.copy(), np.zeros_like(table)
    calls = [
        lambda: lx.embedding(given, data.draw(held(table))),
        lambda: lx.embedding_backward(data.draw(held(upstream)), given, rows).to_dense(),
        lambda: lx.embedding_renorm(renormed, given, 0.5),
    ]
    if not np.isin(indices, np.arange(rows)).all():
        for call in calls:
            with pytest.raises((IndexError, ValueError), match="indices"):
                call()
        np.testing.assert_array_equal(renormed, table)
        return
    indices, norms = indices.astype(int), np.linalg.norm(table, axis=1, keepdims=True)
    np.add.at(expected, indices, upstream)
    np.testing.assert_array_equal(calls[0](), table[indices])
    assert_close(calls[1](), expected)
    calls[2]()
    shrunk = np.isin(np.arange(rows), indices)[:, None] & (norms > 0.5)
    assert_close(renormed, np.where(shrunk, table * 0.5 / (norms + 1e-7), table))


@pytest.mark.parametrize("name", lx.optim.__all__)
@seeded(60)
@given(data=st.data(), rows=lengths, width=st.integers(0, 20))
def test_any_step_happens_on_its_rows_or_not_at_all(name, data, rows, width):
    rng = data.draw(generators)
    table, at = rng.normal(size=(rows, width)), np.flatnonzero(rng.random(rows) < 0.5)
    gradient = lx.SparseRows(at, rng.normal(size=(len(at), width)), table.shape)
    gradient.indices, gradient.values = (data.draw(anything(a)) for a in (at, gradient.values))
    optimizer, start = getattr(lx.optim, name)(table, lr=0.1), table.copy()
    before = contents(table, *optimizer.state_dict().values())
    if isinstance(outcome(lambda: [optimizer.step(gradient), table][1]), type):
        assert contents(table, *optimizer.state_dict().values()) == before
        return
    at = np.asarray(gradient.indices).astype(int)
    np.testing.assert_array_equal(np.delete(table, at, 0), np.delete(start, at, 0))
    values = widened(gradient.values)
    ordinary = ((np.abs(values) > 1e-3) & (np.abs(values) < 1e3)).all(1)
    moves = np.sign(start - table)[at][ordinary]
    np.testing.assert_array_equal(moves, np.sign(values[ordinary]))


@seeded(100)
@given(data=st.data(), rows=st.integers(0, 9), classes=st.sampled_from([0, 3]))
def test_any_arguments_of_a_boosting_objective(data, rows, classes):
    rng = data.draw(generators)
    objective = lx.boosting_objective(lx.CrossEntropyLoss() if classes else lx.PinballLoss())
    arrays = rng.integers(0, 3, rows), rng.normal(size=(rows, classes) if classes else rows)
    labels, scores, weight = arrays = *arrays, rng.random(rows)
    if rows:
        if classes:
            expected = scipy.special.softmax(scores, 1) - np.eye(classes)[labels]
        else:
            expected = np.sign(scores - labels) / 2
        gradient = objective(*(data.draw(held(array)) for array in arrays))[0]
        assert_close(gradient, (expected.T * weight).T)
    check_survives(objective, *(data.draw(anything(array)) for array in arrays))

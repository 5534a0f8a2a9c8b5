"""A loss as a value: immutable, comparable and picklable."""

import copy
import inspect
import pickle
import re

import numpy as np
import pytest
from scipy.sparse.linalg import aslinearoperator, cg
from support.cases import CASES, each
from support.helpers import assert_same_bits

import lossext as lx


@each(CASES)
def test_pickles_under_its_public_name(case, rng):
    loss, arrays = case.loss((5, 3), reduction="sum"), case.arrays(rng, (5, 3))
    value = loss(*arrays)
    stored = pickle.dumps(loss)
    assert b"lossext._" not in stored
    for twin in (pickle.loads(stored), copy.deepcopy(loss)):
        assert twin == loss
        assert hash(twin) == hash(loss)
        assert twin(*arrays) == value
    assert loss != case.loss((5, 3))


def test_a_pickle_from_a_later_format_is_refused():
    with pytest.raises(ValueError, match="format 2"):
        lx.MSELoss().__setstate__({"format_version": 2, "options": {}})


def test_options_are_keyword_only_and_fixed():
    with pytest.raises(TypeError):
        lx.HuberLoss(2.0)
    weight = np.array([1.0, 3.0])
    loss = lx.NLLLoss(weight=weight, reduction="sum")
    weight[1] = 0
    assert loss([[0.0, -1.0]], [1]) == 3
    with pytest.raises(AttributeError):
        loss.reduction = "mean"
    with pytest.raises(ValueError, match="read-only"):
        loss.weight[0] = 2


def test_repr_shows_the_options():
    assert repr(lx.HuberLoss(delta=2)) == "HuberLoss(reduction='mean', empty_mean=nan, delta=2.0)"


def test_scipy_solves_with_the_hessian_operator(rng):
    x, t = rng.standard_normal((2, 4, 3))
    operator = aslinearoperator(lx.PoissonNLLLoss().hessian_operator(x, t**2))
    solution, _ = cg(operator, np.ones(12), rtol=1e-12)
    np.testing.assert_allclose(solution, 12 * np.exp(-x).ravel(), rtol=1e-8)


@each(CASES)
def test_every_method_takes_its_arrays_by_name_and_shows_them(case, rng):
    loss, arrays = case.loss((5, 3)), case.arrays(rng, (5, 3))
    named = dict(reversed(list(zip(case.names, arrays, strict=True))))
    for method, keywords in [
        *((name, {}) for name in ("__call__", "grad", "value_and_grad", "total_weight")),
        *((name, {"vector": arrays[0]}) for name in ("hvp", "double_backward")),
    ]:
        call = getattr(loss, method)
        assert tuple(inspect.signature(call).parameters)[: len(arrays)] == case.names
        assert_same_bits(call(**named, **keywords), call(*arrays, **keywords))
    with pytest.raises(TypeError, match="unexpected argument 'labels'"):
        loss(*arrays, labels=0)
    with pytest.raises(TypeError, match=f"got {case.names[0]} twice"):
        loss(arrays[0], **named)


def test_the_version_is_a_release_number():
    assert re.fullmatch(r"\d+\.\d+\.\d+", lx.__version__)

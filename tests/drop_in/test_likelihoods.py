"""Formulas of several arrays, and the special functions, in torch."""

import numpy as np
import pytest
import torch
from scipy import special

import lossext as lx
from lossext.torch import as_module


def everything(a, b, c, d, e, f, target, flag):
    bounded = special.erf(a * b) + special.erfc(c) * special.ndtr(d) + special.expit(e * f)
    tails = np.where(flag, special.log_ndtr(a - f), special.log_expit(b * e))
    return bounded + tails + special.gammaln(target + np.exp(c)) + special.xlogy(target, d**2)


def everything_in_torch(a, b, c, d, e, f, target, flag):
    bounded = (a * b).erf() + c.erfc() * torch.special.ndtr(d) + (e * f).sigmoid()
    tails = torch.special.log_ndtr(a - f).where(flag, (b * e).sigmoid().log())
    return bounded + tails + (target + c.exp()).lgamma() + target * (d**2).log()


@pytest.fixture
def tensors(rng):
    shapes = (3, 2), (), (2,), (3, 1), (3, 2), ()
    leaves = [torch.tensor(rng.standard_normal(shape), requires_grad=True) for shape in shapes]
    return *leaves, torch.tensor([[0, 1], [4, 2], [7, 0]]), torch.tensor([True, False])


@pytest.mark.parametrize("way", ["eager", "compiled", "exported"])
def test_eight_arrays_and_weights(way, tensors):
    module, weight = as_module(lx.CustomLoss(everything)), torch.tensor([1.0, 3.0])
    named = {"flag": tensors[7], "sample_weight": weight}
    if way == "compiled":
        module = torch.compile(module, backend="aot_eager", fullgraph=True)
    elif way == "exported":
        program = torch.export.export(module, tensors[:7], named)
        assert "lossext" not in str(program.graph)
        module = program.module()
    found = module(*tensors[:7], **named)
    expected = (everything_in_torch(*tensors) * weight).sum() / 12
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(each, tensors[:6]) for each in (found, expected))
    )


def test_mixed_second_derivatives(tensors):
    assert torch.autograd.gradgradcheck(as_module(lx.CustomLoss(everything)), tensors)


def test_exported_functions_keep_their_tails_and_corners():
    loss = lx.CustomLoss(
        lambda x, mean, target: np.log(special.ndtr(x)) + special.xlogy(target, mean)
    )
    x, mean, target = torch.tensor([[-12.0], [0], [0]], dtype=torch.float64)
    given = x, mean.requires_grad_(), target
    value = torch.export.export(as_module(loss), given).module()(*given)
    assert value.item() == pytest.approx(special.log_ndtr(-12), rel=1e-13)
    assert torch.autograd.grad(value, mean)[0].item() == 0

"""Derivatives of every order and mode, and torch's other machinery."""

from functools import partial

import pytest
import torch
import torch.nn.functional as theirs
from support.calls import CALLS, EXTRA_CALLS, plain_call
from support.helpers import scratch_bytes
from torch.autograd import grad, gradcheck, gradgradcheck
from torch.testing import assert_close

from lossext.torch import functional as ours

NAMES = [*CALLS, *EXTRA_CALLS]
TWICE = [name for name in NAMES if name != "ctc_loss"]
pytestmark = pytest.mark.filterwarnings(
    "ignore:reduction. 'mean' divides", "ignore:.*torch.jit.script"
)


def smooth_calls(name, count=3):
    """Calls whose gradient is the true derivative, which a lookup's padding row's is not."""
    for seed in range(count):
        call, leaves = plain_call(name, seed)
        if name == "embedding":
            call = lambda f, w, s=seed: f.embedding(torch.tensor([1, s % 2, 0]), w)  # noqa: E731
        yield partial(call, ours), leaves


@pytest.mark.parametrize("name", NAMES)
def test_first_derivatives(name):
    for function, leaves in smooth_calls(name):
        assert gradcheck(function, leaves, check_forward_ad=name in TWICE, check_batched_grad=True)


@pytest.mark.parametrize("name", TWICE)
def test_second_derivatives(name):
    for function, leaves in smooth_calls(name):
        assert gradgradcheck(function, leaves, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("name", TWICE)
def test_each_block_of_the_hessian_alone(name):
    for function, leaves in smooth_calls(name):
        gradients = grad(function(*leaves).sum(), leaves, create_graph=True)
        for gradient in (each for each in gradients if each.requires_grad):
            blocks = partial(grad, gradient, retain_graph=True, materialize_grads=True)
            vector = gradient.detach().cos()
            assert_close([blocks(leaf, vector)[0] for leaf in leaves], blocks(leaves, vector))


@pytest.mark.parametrize("name", TWICE)
def test_torch_func(name):
    for function, (x, *others) in smooth_calls(name, 2):
        gradient = torch.func.grad(
            lambda x, f=function, others=others: f(x, *others).square().sum()
        )
        (expected,) = grad(function(x, *others).square().sum(), x, create_graph=True)
        assert_close(gradient(x), expected)
        points = torch.stack([x, 0.99 * x])
        assert_close(
            torch.func.vmap(gradient)(points), torch.stack([expected, gradient(points[1])])
        )
        vector = x.detach().cos()
        assert_close(torch.func.jvp(gradient, (x,), (vector,))[1], grad(expected, x, vector)[0])


@pytest.mark.parametrize("name", NAMES)
def test_compile_has_no_graph_break(name):
    call, leaves = plain_call(name, 1)
    torch.compiler.reset()
    function = partial(call, ours)
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    found, expected = ((v := f(*leaves), grad(v.sum(), leaves)) for f in (compiled, function))
    assert_close(found, expected)


def test_a_model_compiles_with_inductor_and_changing_sizes():
    def step(f, table, words, labels):
        return f.cross_entropy(f.embedding_bag(words, table, max_norm=2.0).tanh().T, labels)

    compiled = torch.compile(partial(step, ours), fullgraph=True, dynamic=True)
    for bags in (5, 7):
        words, labels = torch.arange(3 * bags).view(bags, 3) % 9, torch.tensor([0, 4, 2, 1])
        results = []
        for function in (compiled, partial(step, theirs)):
            table = torch.arange(36.0).view(9, 4).cos().mul(2).requires_grad_()
            results.append((value := function(table, words, labels), grad(value, table), table))
        assert_close(*results)


def test_sparse_gradients_compile():
    table, words = torch.rand(9, 4, requires_grad=True), torch.tensor([[1, 5, 1]])
    lookup = torch.compile(ours.embedding, fullgraph=True, backend="aot_eager")
    (found,) = grad(lookup(words, table, sparse=True).square().sum(), table)
    assert found.is_sparse
    assert_close(found.to_dense(), grad(table[words].square().sum(), table)[0])


def test_a_gradient_penalty_through_sparse_embeddings():
    def penalty(f, sparse):
        table = torch.arange(24.0).view(6, 4).cos().requires_grad_()
        rows = f.embedding(torch.tensor([1, 4, 1]), table, padding_idx=4, sparse=sparse)
        value = f.cross_entropy(rows, torch.tensor([0, 3, 2]))
        (gradient,) = grad(value, table, create_graph=True)
        return grad(gradient.to_dense().square().sum(), table)[0].to_dense()

    assert_close(penalty(ours, True), penalty(theirs, False))


def test_a_third_derivative_raises():
    x, t = torch.rand(3, requires_grad=True), torch.rand(3)
    value = ours.binary_cross_entropy_with_logits(x, t)
    (second,) = grad(grad(value, x, create_graph=True)[0].sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="third"):
        grad(second.sum(), x)
    function = partial(ours.binary_cross_entropy_with_logits, target=t)
    with pytest.raises(NotImplementedError, match="third"):
        torch.func.jacrev(torch.func.hessian(function))(x)
    with pytest.raises(NotImplementedError, match="forward-over-forward"):
        torch.func.jacfwd(torch.func.jacfwd(function))(x)


@pytest.mark.parametrize("name", ["ctc_loss", "linear_cross_entropy"])
def test_a_first_order_loss_raises_on_the_second(name):
    x, labels = torch.rand(3, 4, requires_grad=True), torch.tensor([1, 2, 1])
    if name == "ctc_loss":
        value = ours.ctc_loss(x, labels[:2], [3], [2])
    else:
        value = ours.linear_cross_entropy(x, torch.rand(5, 4), labels, options=True)
    with pytest.raises(NotImplementedError, match="second derivatives"):
        grad(grad(value, x, create_graph=True)[0].sum(), x)


@pytest.mark.parametrize("name", CALLS)
def test_autocast_gives_torchs_type(name):
    x = torch.rand(4, 4).add(0.1).div(1.2).bfloat16()
    labels = torch.tensor([1, 2, 1, 3])
    others = {
        "gaussian_nll_loss": (x, x),
        "margin_ranking_loss": (x, x),
        "triplet_margin_loss": (x, x),
        "cosine_embedding_loss": (x, torch.ones(4)),
        "linear_cross_entropy": (x.float(), labels),
        "multilabel_margin_loss": (labels.expand(4, 4),),
        "ctc_loss": (labels[:2], [4], [2]),
    }.get(name, (labels,) if name in ("nll_loss", "cross_entropy", "multi_margin_loss") else (x,))
    arguments = (labels[None], x) if name.startswith("embedding") else (x.flip(0), *others)
    with torch.autocast("cpu"):
        found, expected = (getattr(f, name)(*arguments) for f in (ours, theirs))
    assert_close(found, expected)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_no_graph_is_built(mode):
    x = torch.ones(3, 2, requires_grad=True)
    with mode():
        values = ours.mse_loss(x, 3 * x), ours.embedding(torch.tensor(1), x, max_norm=9.0).sum()
    assert [(value.requires_grad, value.item()) for value in values] == [(False, 4), (False, 2)]


def test_a_tensor_changed_in_place_is_an_error():
    x, t = torch.rand(3, requires_grad=True), torch.rand(3)
    value = ours.mse_loss(x, t)
    t += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        value.backward()
    table = torch.ones(3, 4, requires_grad=True)
    value = table.square().sum()
    ours.embedding(torch.tensor([1]), table, max_norm=1.0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        value.backward()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_results_may_be_changed_in_place(dtype):
    table = torch.ones(3, 4, dtype=dtype, requires_grad=True)
    rows = ours.embedding(torch.tensor([1, 1]), table).mul_(2)
    ours.mse_loss(rows, 0 * rows.detach(), reduction="none").mul_(3).sum().backward()
    assert table.grad[:, 0].tolist() == [0, 48, 0]


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1), (3, 2, 1, 0)])
@pytest.mark.parametrize("name", ["cross_entropy", "nll_loss"])
def test_no_layout_is_copied(name, order):
    x = torch.empty_permuted((8, 21, 128, 128), order).normal_().requires_grad_()
    labels = torch.randint(21, (8, 128, 128))
    with torch.autograd.profiler.profile() as profile:
        (found,) = grad(getattr(ours, name)(x, labels), x)
    assert not {"aten::clone", "aten::copy_"} & {event.name for event in profile.function_events}
    assert found.stride() == x.stride()
    assert scratch_bytes(lambda: grad(getattr(ours, name)(x, labels), x)) < x.nbytes / 10


@pytest.mark.parametrize("name", ["dice_loss", "cross_entropy"])
def test_a_loss_scale_keeps_a_float16_gradient_from_underflowing(name):
    torch.manual_seed(0)
    x, labels = torch.randn(4, 21, 128, 128).half(), torch.randint(21, (4, 128, 128))
    found, exact = (
        grad(4096 * getattr(ours, name)(each.requires_grad_(), labels).float(), each)[0].double()
        for each in (x.clone(), x.double())
    )
    assert (found - exact).norm() < 1e-3 * exact.norm()

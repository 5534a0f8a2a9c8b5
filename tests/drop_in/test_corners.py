"""Corners of torch where a bridge could be silently wrong."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as theirs
from support.calls import CALLS, EXTRA_CALLS, plain_call
from support.helpers import python
from torch.autograd import grad
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from lossext.torch import functional as ours
from lossext.torch import optim

pytestmark = pytest.mark.filterwarnings("ignore:reduction. 'mean' divides")
NAMES = [*CALLS, *EXTRA_CALLS]


def results(call, leaves, functional=ours):
    value = call(functional, *leaves)
    return value, grad(value.sum(), leaves)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("when", ["before the call", "before backward"])
def test_freed_storage_is_an_error_or_is_not_read(name, when):
    call, leaves = plain_call(name, 1)
    if name in ("ctc_loss", "linear_cross_entropy"):
        pytest.skip("torch's own operator reads the tensor first")
    value, expected = call(ours, *leaves), results(call, leaves)[1]
    leaves[0].untyped_storage().resize_(0)
    if when == "before the call":
        with pytest.raises(RuntimeError, match="storage"):
            call(ours, *leaves)
        return
    try:
        found = grad(value.sum(), leaves)
    except RuntimeError as error:
        assert "storage" in str(error)
    else:
        assert_close(found, expected)


def test_a_view_past_its_shrunken_storage_and_a_freed_parameter():
    whole = torch.ones(100)
    view = whole[90:]
    whole.untyped_storage().resize_(380)
    with pytest.raises(RuntimeError, match="shrunk to 380"):
        ours.mse_loss(view, torch.ones(10))
    table = torch.ones(4, 2, requires_grad=True)
    ours.embedding(torch.tensor([1]), table, sparse=True).sum().backward()
    table.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="storage"):
        optim.SGD([table]).step()


@pytest.mark.parametrize("name", NAMES)
def test_a_default_device_changes_nothing(name):
    call, leaves = plain_call(name, 1)
    expected = results(call, leaves)
    with torch.device("meta"):
        found = results(call, leaves)
    assert_close(found, expected)


def test_a_call_in_another_thread_leaves_torchs_count():
    before, x = torch.get_num_threads(), torch.ones(3)
    try:
        torch.set_num_threads(4)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(ours.mse_loss, x, x).result()
        torch.set_num_threads(1)
        ours.mse_loss(x, x)
        assert torch.get_num_threads() == 1
    finally:
        torch.set_num_threads(before)


def test_a_target_made_under_inference_mode():
    with torch.inference_mode():
        target = torch.zeros(4)
    x = torch.ones(4, requires_grad=True)
    assert grad(ours.l1_loss(x, target), x)[0].tolist() == [0.25] * 4


@pytest.mark.parametrize("name", [name for name in NAMES if name != "ctc_loss"])
def test_a_hessian_product_inside_a_checkpoint(name):
    call, leaves = plain_call(name, 1)

    def product(*leaves):
        value = call(ours, *leaves).square().sum()
        (gradient,) = grad(value, leaves[0], create_graph=True)
        return gradient.square().sum()

    inside = grad(checkpoint(product, *leaves, use_reentrant=False), leaves[0])
    value = checkpoint(lambda *each: call(ours, *each), *leaves, use_reentrant=False)
    (gradient,) = grad(value.square().sum(), leaves[0], create_graph=True)
    around = grad(gradient.square().sum(), leaves[0])
    assert_close([inside, around], [grad(product(*leaves), leaves[0])] * 2)


@pytest.mark.parametrize("name", ["SGD", "Adagrad", "SparseAdam"])
def test_a_step_on_a_lazily_negated_parameter(name):
    table = torch.complex(torch.zeros(3, 2), torch.ones(3, 2)).conj().imag.requires_grad_()
    assert table.is_neg()
    ours.embedding(torch.tensor([1]), table, sparse=True).sum().backward()
    getattr(optim, name)([table], lr=0.5).step()
    assert_close(table[:, 0], torch.tensor([-1, -1.5, -1]))


@pytest.mark.parametrize("name", NAMES)
def test_functionalize(name):
    if name == "embedding_bag" and torch.__version__ < "2.9":
        pytest.skip("this torch cannot functionalize its own")
    call, leaves = plain_call(name, 1)
    assert_close(torch.func.functionalize(lambda *x: call(ours, *x))(*leaves), call(ours, *leaves))


def test_a_function_mode_sees_torchs_function():
    class Replacing(TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            return 7 if function is theirs.mse_loss else function(*arguments, **keywords or {})

    with Replacing():
        assert ours.mse_loss(torch.ones(2), torch.ones(2)) == 7


@pytest.mark.skipif("linear_cross_entropy" not in CALLS, reason="this torch lacks it")
@pytest.mark.filterwarnings("ignore:.*ignored")
@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("labelled", [False, True])
def test_the_output_layers_class_weights_are_differentiated_as_in_torch(chunked, labelled):
    torch.manual_seed(0)
    x, layer, weight = (torch.rand(shape).requires_grad_() for shape in ((4, 3), (5, 3), 5))
    target = torch.tensor([0, 4, 2, 2]) if labelled else torch.rand(4, 5)
    options = torch.nn.LinearCrossEntropyOptions() if chunked else None

    def outcome(functional):
        try:
            value = functional.linear_cross_entropy(
                x, layer, target, weight=weight, options=options
            )
            return grad(value, (x, weight), allow_unused=True)
        except RuntimeError:
            return None

    assert_close(outcome(ours), outcome(theirs))


def test_an_option_that_cannot_be_learned_is_an_error():
    x, quantile = torch.rand(2, 3), torch.tensor(0.2, requires_grad=True)
    with pytest.raises(RuntimeError, match="not differentiable with respect to quantile"):
        ours.pinball_loss(x, x, quantile=quantile)


def test_a_hinges_corner_has_this_torchs_gradient():
    x, one = torch.ones(1, requires_grad=True), torch.ones(1)
    a, b = torch.tensor([[1.0, 0]], requires_grad=True), torch.tensor([[0.0, 1]])
    for leaf, call in [
        (x, lambda f: f.margin_ranking_loss(x, one, one)),
        (x, lambda f: f.hinge_embedding_loss(x, -one)),
        (a, lambda f: f.cosine_embedding_loss(a, b, -one)),
        (a, lambda f: f.triplet_margin_loss(a, 2 * a.detach(), -a.detach(), eps=0)),
    ]:
        assert_close(grad(call(ours), leaf), grad(call(theirs), leaf))


def test_torchvisions_spelling_of_no_alpha():
    value = ours.sigmoid_focal_loss(torch.zeros(()), torch.ones(()), alpha=-1)
    assert value.item() == pytest.approx(0.1733, abs=1e-4)


def test_half_precision_tables_stay_finite_and_move_on_average():
    table = torch.ones(1, 2, dtype=torch.float16, requires_grad=True)
    table.grad = torch.tensor([[1e-4, 0]], dtype=torch.float16).to_sparse(1)
    optim.Adagrad([table], lr=0.25).step()
    assert_close(table[0].float(), torch.tensor([0.75, 1]), rtol=0, atol=1e-3)
    table = torch.ones(1, 10_000, dtype=torch.bfloat16, requires_grad=True)
    table.grad, optimizer = torch.ones_like(table).to_sparse(1), optim.SGD([table], lr=1e-3)
    for _ in range(50):
        optimizer.step()
    assert table.float().mean().item() == pytest.approx(0.95, abs=1e-3)


INTERRUPTED = """
import random, signal, numpy as np, torch, lossext, lossext.torch
signal.signal(signal.SIGALRM, signal.default_int_handler)
rows = np.arange(200)  # few, so that the signal often falls just beside the kernel
table = torch.zeros(len(rows), 64, requires_grad=True)
table.grad = torch.ones_like(table).to_sparse(1)
array = np.zeros((len(rows), 64), "f")
gradient = lossext.SparseRows(rows, array + 1, array.shape)
in_torch, in_numpy = lossext.torch.optim.Adagrad([table]), lossext.optim.Adagrad(array)
random.seed(0)
for step in [in_torch.step, lambda: in_numpy.step(gradient)] * 2000:
    try:
        # It repeats after a second, since Python ignores an error in a finalizer.
        signal.setitimer(signal.ITIMER_REAL, random.uniform(0.0001, 0.0005), 1)
        while True:
            step()
    except KeyboardInterrupt:
        signal.setitimer(signal.ITIMER_REAL, 0)
# Each step adds exactly 1 to every sum.
for state in (in_torch.state[table], in_numpy.state_dict()):
    assert 0 < state["step"] == state["sum"].min() == state["sum"].max(), state
"""


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer's signal")
def test_ctrl_c_leaves_a_step_done_and_counted_or_neither():
    done = python("-c", INTERRUPTED)
    assert done.returncode == 0, done.stderr


def test_a_missing_private_name_says_which_versions_work():
    done = python("-c", "import torch; del torch._C._has_storage; import lossext.torch")
    assert "works with torch 2.8 to 2.14" in done.stderr


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_gradients_that_windows_keeps_in_torchs_memory(dtype):
    x, t = torch.rand(2, 600, 500, generator=torch.Generator().manual_seed(0)).to(dtype)
    labels = torch.arange(600) % 500

    def gradients(f, dtype):
        a, b = (each.detach().to(dtype).requires_grad_() for each in (x, t))
        values = f.mse_loss(a, b), f.cross_entropy(a, labels), f.nll_loss(a, labels)
        found = [torch.autograd.grad(values[0], b, retain_graph=True)[0]]
        return found + [torch.autograd.grad(each, a)[0] for each in values]

    found, expected = gradients(ours, dtype), gradients(torch.nn.functional, torch.float64)
    torch.testing.assert_close(
        found, [each.to(dtype) for each in expected], rtol=8 * torch.finfo(dtype).eps, atol=0
    )

"""Each function beside torch's, on seeded random calls."""

import inspect
import re
import warnings
from dataclasses import dataclass, field

import pytest
import torch
import torch.nn.functional as theirs
from support.calls import CALLS, EXTRA_CALLS, Draw, plain_call
from support.helpers import LONG

import lossext as lx
from lossext.torch import functional as ours

SEEDS = 3000 if LONG else 150
TOLERANCE = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}
# torch's refusals that are gaps of its own. The drop-in gives the result.
GAPS = re.compile(
    "not implemented for '(Half|BFloat16)'|expected scalar type (Float|Double|Half|BFloat16)"
    "|Found dtype (Float|Double|Half|BFloat16)|must be contiguous|have the same (type|dtype)"
    "|inf norm on an empty tensor|i < index_size"
)


@dataclass
class Outcome:
    value: torch.Tensor | None = None
    error: Exception | None = None
    warned: set = field(default_factory=set)


def run(functional, name, seed, wide=False):
    arguments, options = CALLS[name](Draw(seed))
    given = dict(enumerate(arguments)) | options
    floats = {k: t for k, t in given.items() if torch.is_tensor(t) and t.is_floating_point()}
    if wide:
        floats = {
            k: t.detach().double().contiguous().requires_grad_(t.requires_grad)
            for k, t in floats.items()
        }
    given, outcome = given | floats, Outcome()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            function = getattr(functional, name)
            if name == "ctc_loss":  # torch's gradient is right only behind this
                given[0] = given[0].log_softmax(-1)
            outcome.value = function(*[given.pop(k) for k in range(len(arguments))], **given)
        except Exception as error:
            return Outcome(error=error), floats
    outcome.warned = {each.category for each in caught}
    return outcome, floats


def differentiate(outcome, floats):
    """The value, the gradients, and the arguments, which max_norm changes."""
    leaves = [each for each in floats.values() if each.requires_grad]
    upstream = (torch.arange(outcome.value.numel()) % 3 + 1).view(outcome.value.shape)
    found = torch.autograd.grad(outcome.value, leaves, upstream, materialize_grads=True)
    return [outcome.value, *found, *floats.values()]


@pytest.mark.parametrize("name", CALLS)
def test_random_calls_agree_with_torch(name):
    compared = 0
    for seed in range(SEEDS):
        try:
            compared += check_call(name, seed)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert compared > SEEDS / 2


def check_call(name, seed):
    (mine, floats), (peer, _) = run(ours, name, seed), run(theirs, name, seed)
    # The numbers come from torch in float64, since its half types round at every step.
    exact, wide_floats = run(theirs, name, seed, wide=True)
    if peer.error and not GAPS.search(str(peer.error)):
        assert isinstance(mine.error, type(peer.error)), (mine, peer)
        return False
    if exact.error or (peer.error and mine.error):
        assert mine.error or GAPS.search(str(exact.error)), exact
        return False
    assert not mine.error
    assert mine.warned == exact.warned
    assert peer.error or mine.value.dtype == peer.value.dtype
    tolerance = max(TOLERANCE[each.dtype] for each in (mine.value, *floats.values()))
    pairs = zip(differentiate(mine, floats), differentiate(exact, wide_floats), strict=True)
    for place, (found, expected) in enumerate(pairs):
        assert found.is_sparse == expected.is_sparse
        found, expected = found.detach().to_dense().double(), expected.detach().to_dense()
        if place:  # a mean over nothing has the gradient 0, where torch's can be NaN
            expected = expected.where(~(expected.isnan() & (found == 0)), 0)
        scale = max([1, *expected[expected.isfinite()].abs().tolist()])
        torch.testing.assert_close(found, expected, rtol=0, atol=tolerance * scale, equal_nan=True)
    return True


@pytest.mark.parametrize("name", CALLS)
def test_the_signature_is_torchs(name):
    def listed(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    mine, peer = listed(getattr(ours, name)), listed(getattr(theirs, name))
    assert mine[: len(peer)] == peer
    assert all(kind is inspect.Parameter.KEYWORD_ONLY for _, kind, _ in mine[len(peer) :])


@pytest.mark.filterwarnings("ignore:reduction. 'mean' divides")
@pytest.mark.parametrize("name", [*CALLS, *EXTRA_CALLS])
def test_torchs_own_operators_do_not_run(name):
    forbidden = re.compile("aten::.*(loss|embedding|entropy|softmax|kl_div|exp$|log|norm|index)")
    for seed in range(5):
        call, leaves = plain_call(name, seed)
        with torch.autograd.profiler.profile() as profile:
            torch.autograd.grad(call(ours, *leaves).sum(), leaves)
        ran = {event.name for event in profile.function_events}
        assert any(re.fullmatch("lossext::.*_backward", each) for each in ran)
        if name == "ctc_loss":  # the call has a log_softmax of its own
            ran = {each for each in ran if "log_softmax" not in each}
        assert not list(filter(forbidden.match, ran))


@pytest.mark.parametrize("name", EXTRA_CALLS)
def test_the_functions_that_torch_lacks(name):
    from lossext.torch import nn

    kind, draw, options = EXTRA_CALLS[name]
    x, t = draw(Draw(1, plain=True))
    for reduction in ("mean", "none"):
        loss = getattr(lx, kind)(reduction=reduction, **options)
        expected = loss.value_and_grad(x.detach().numpy(), t.detach().numpy())
        module = getattr(nn, kind)(reduction=reduction, **options)
        for value in (getattr(ours, name)(x, t, reduction=reduction, **options), module(x, t)):
            found = value, *torch.autograd.grad(value.sum(), x)
            torch.testing.assert_close(found, tuple(map(torch.tensor, expected)))


def test_extra_options():
    x, t = Draw(0).floats((4, 3), 0, 1, grad=0).double(), torch.tensor([0, 2, 1, 1])
    expected = theirs.cross_entropy(x, t) + 0.5 * x.logsumexp(1).square().mean()
    torch.testing.assert_close(ours.cross_entropy(x, t, z_loss=0.5), expected)
    torch.testing.assert_close(
        ours.binary_cross_entropy_with_logits(x, x.round(), label_smoothing=0.2),
        theirs.binary_cross_entropy_with_logits(x, 0.8 * x.round() + 0.1),
    )


def test_what_the_kernels_cannot_take_goes_to_torch():
    meta = torch.empty(3, 4, device="meta")
    assert ours.mse_loss(meta, meta).is_meta
    z = torch.tensor([3 + 4j])
    assert ours.l1_loss(z, 0 * z) == 5
    with pytest.raises(TypeError, match="log_cosh_loss needs real tensors"):
        ours.log_cosh_loss(z.real, z)


def test_limits_where_torch_gives_nan():
    inf = float("inf")
    x, t = torch.tensor([-inf, inf, -inf]), torch.tensor([0.0, 1, 1])
    assert ours.binary_cross_entropy_with_logits(x, t, reduction="none").tolist() == [0, 0, inf]
    x, t = torch.tensor([[2, 1, -inf]]), torch.tensor([[1.0, 0, 0]])
    assert ours.cross_entropy(x, t).item() == pytest.approx(0.3132617)
    x, t = torch.tensor([-0.25, -inf]), torch.tensor([1.0, 0], requires_grad=True)
    value = ours.kl_div(x, t, reduction="none")
    assert value.tolist() == [0.25, 0]
    assert torch.autograd.grad(value.sum(), t)[0].isfinite().all()
    assert ours.soft_margin_loss(torch.tensor(-95.0), torch.tensor(1.0)) == 95
    assert ours.multi_margin_loss(torch.tensor([[0, torch.nan]]), torch.tensor([0])).isnan()


def test_options_that_torch_cannot_combine():
    table, indices = torch.tensor([[1.0], [10], [100], [1000]]), torch.tensor([0, 0, 0, 2])
    table.requires_grad_()
    for value, expected in [
        (ours.embedding(indices, table, scale_grad_by_freq=True, sparse=True), [1, 0, 1, 0]),
        (ours.embedding_bag(indices[None], table, mode="max", sparse=True), [0, 0, 1, 0]),
    ]:
        (gradient,) = torch.autograd.grad(value.sum(), table)
        assert gradient.is_sparse
        assert gradient.to_dense().ravel().tolist() == expected

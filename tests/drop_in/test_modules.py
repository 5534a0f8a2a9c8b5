"""The modules, and the names that pass through to torch."""

import copy
import inspect
import pickle

import pytest
import torch
from support.calls import CALLS, Draw
from torch.testing import assert_close

import lossext.torch
from lossext.torch import functional, nn, optim

FUNCTIONS = {
    "L1Loss": "l1_loss",
    "MSELoss": "mse_loss",
    "HuberLoss": "huber_loss",
    "SmoothL1Loss": "smooth_l1_loss",
    "KLDivLoss": "kl_div",
    "BCELoss": "binary_cross_entropy",
    "BCEWithLogitsLoss": "binary_cross_entropy_with_logits",
    "PoissonNLLLoss": "poisson_nll_loss",
    "GaussianNLLLoss": "gaussian_nll_loss",
    "SoftMarginLoss": "soft_margin_loss",
    "HingeEmbeddingLoss": "hinge_embedding_loss",
    "MarginRankingLoss": "margin_ranking_loss",
    "NLLLoss": "nll_loss",
    "CrossEntropyLoss": "cross_entropy",
    "LinearCrossEntropyLoss": "linear_cross_entropy",
    "MultiMarginLoss": "multi_margin_loss",
    "MultiLabelMarginLoss": "multilabel_margin_loss",
    "MultiLabelSoftMarginLoss": "multilabel_soft_margin_loss",
    "CosineEmbeddingLoss": "cosine_embedding_loss",
    "TripletMarginLoss": "triplet_margin_loss",
    "CTCLoss": "ctc_loss",
    "Embedding": "embedding",
    "EmbeddingBag": "embedding_bag",
}
FUNCTIONS = {name: function for name, function in FUNCTIONS.items() if function in CALLS}


def build(kind, seed):
    """A module with random options, and the arguments of a call."""
    arguments, options = CALLS[FUNCTIONS[kind.__name__]](Draw(seed, plain=True))
    sizes, accepted = (), inspect.signature(kind).parameters
    if issubclass(kind, torch.nn.Embedding | torch.nn.EmbeddingBag):
        sizes, arguments = arguments[1].shape, arguments[:1]
        if "mode" in options:
            arguments += options.get("offsets"), options.get("per_sample_weights")
    elif kind.__name__ == "LinearCrossEntropyLoss":
        sizes, arguments = arguments[1].shape[::-1], arguments[::2]
        options["bias"] = "linear_bias" in options
    torch.manual_seed(seed)
    module = kind(*sizes, **{name: each for name, each in options.items() if name in accepted})
    return module.double(), arguments


@pytest.mark.filterwarnings("ignore:reduction. 'mean' divides")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_module_is_torchs_on_our_kernels(name):
    for seed in range(12):
        (mine, arguments), (peer, _) = (build(getattr(each, name), seed) for each in (nn, torch.nn))
        assert isinstance(mine, type(peer))
        mine.load_state_dict(peer.state_dict())
        peer.load_state_dict(mine.state_dict())
        expected = peer(*arguments)
        twins = copy.deepcopy(mine), pickle.loads(pickle.dumps(mine))
        for module in (mine, *twins, lossext.torch.accelerate(peer)):
            with torch.autograd.profiler.profile() as profile:
                assert_close(module(*arguments), expected, equal_nan=True)
            assert any(event.name.startswith("lossext::") for event in profile.function_events)


@pytest.mark.parametrize("name", [*FUNCTIONS, "SGD", "Adagrad", "SparseAdam"])
def test_a_class_takes_torchs_arguments(name):
    kinds = [
        getattr(m, name) for m in ((nn, torch.nn) if name in FUNCTIONS else (optim, torch.optim))
    ]
    for method in ("__init__", "forward" if name in FUNCTIONS else "step"):
        mine, peer = (
            [(p.name, p.kind, p.default) for p in inspect.signature(f).parameters.values()]
            for f in (getattr(kind, method) for kind in kinds)
        )
        assert mine[: len(peer)] == peer
        assert all(kind is inspect.Parameter.KEYWORD_ONLY for _, kind, _ in mine[len(peer) :])


def test_legacy_flags_hold_when_the_target_needs_a_gradient():
    with pytest.warns(UserWarning, match="size_average"):
        loss = nn.MSELoss(size_average=False)
    for needed in (False, True):
        assert loss(torch.zeros(3), torch.ones(3, requires_grad=needed)) == 3


def test_every_other_name_is_torchs():
    from lossext.torch.nn.utils import clip_grad_norm_
    from lossext.torch.optim.lr_scheduler import StepLR

    assert (nn.Conv2d, optim.Adam) == (torch.nn.Conv2d, torch.optim.Adam)
    assert (StepLR, clip_grad_norm_) == (
        torch.optim.lr_scheduler.StepLR,
        torch.nn.utils.clip_grad_norm_,
    )
    name = "triplet_margin_with_distance_loss"
    assert getattr(functional, name) is getattr(torch.nn.functional, name)
    assert nn.functional is functional
    assert {"Conv2d", "MSELoss"} <= set(dir(nn))
    with pytest.raises(AttributeError):
        _ = nn.Conv9d


def test_accelerate_keeps_parameters_and_subclasses():
    class Own(torch.nn.Embedding):
        pass

    model = torch.nn.Sequential(torch.nn.Sequential(torch.nn.Embedding(3, 2)), Own(3, 2))
    table = model[0][0].weight
    assert lossext.torch.accelerate(model) is model
    assert type(model[0][0]) is nn.Embedding
    assert type(model[1]) is Own
    assert model[0][0].weight is table


def test_total_weight():
    loss = nn.CrossEntropyLoss(torch.tensor([1.0, 2, 4]), ignore_index=1)
    assert loss.total_weight(torch.zeros(4, 3), torch.tensor([0, 1, 2, 2])) == 9

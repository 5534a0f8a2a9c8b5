"""Tensor subclasses reach the kernels, unless they override the function."""

import contextlib
import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as theirs
from support import sampled
from support.calls import CALLS, EXTRA_CALLS, plain_call
from support.cases import CASES, each
from support.operators import our_operators
from torch.autograd import grad
from torch.testing import assert_close

import lossext as lx
from lossext.torch import as_module, nn, patch
from lossext.torch import functional as ours

pytestmark = pytest.mark.filterwarnings("ignore:reduction. 'mean' divides")


class Tagged(torch.Tensor):
    """torch's default: a result has the subclass's type."""


class Mask(torch.Tensor):
    """Like torchvision's subclasses, it gives plain results."""

    @classmethod
    def __torch_function__(cls, function, types, arguments=(), keywords=None):
        if not all(issubclass(cls, kind) for kind in types):
            return NotImplemented
        with torch._C.DisableTorchFunctionSubclass():
            return function(*arguments, **keywords or {})


class Silent(torch.Tensor):
    """Like a subclass of Parameter, it takes no part in calls."""

    __torch_function__ = torch._C._disabled_torch_function_impl


class Wrapping:
    """A module of functions whose tensors all become a subclass's."""

    def __init__(self, functional, kind):
        self.functional, self.kind = functional, kind

    def __getattr__(self, name):
        def wrap(argument):
            return argument.as_subclass(self.kind) if torch.is_tensor(argument) else argument

        return lambda *arguments, **keywords: getattr(self.functional, name)(
            *map(wrap, arguments), **{key: wrap(value) for key, value in keywords.items()}
        )


@pytest.mark.parametrize("name", [*CALLS, *EXTRA_CALLS])
@pytest.mark.parametrize("kind", [Tagged, Mask, Silent])
def test_every_function_takes_a_subclass_to_the_kernels(name, kind):
    call, leaves = plain_call(name, 1)
    expected = call(ours, *leaves)
    for functional in (ours, theirs)[: 1 + (name in CALLS)]:
        with patch() if functional is theirs else contextlib.nullcontext():
            found, operators = our_operators(lambda f=functional: call(Wrapping(f, kind), *leaves))
        assert operators
        assert type(found) is (Tagged if kind is Tagged else torch.Tensor)
        assert torch.equal(found, expected)
        gradients = grad(expected.sum(), leaves, retain_graph=True)
        assert_close(grad(found.sum(), leaves), gradients, rtol=1e-14, atol=1e-15)


def check_module_takes_each_subclass(loss, arrays, weight):
    expected = loss.value_and_grad(*arrays, sample_weight=weight)
    for index in range(len(arrays) + 1):
        tensors = [torch.tensor(array) for array in (*arrays, weight)]
        tensors[index] = tensors[index].as_subclass(Tagged)
        tensors[0].requires_grad_()
        value, operators = our_operators(
            lambda given=tensors: as_module(loss)(*given[:-1], sample_weight=given[-1])
        )
        assert operators == {"lossext::loss"}
        assert_close(value.item(), float(expected[0]))
        assert_close(grad(value, tensors[0])[0].numpy(), expected[1])


@each(CASES)
def test_every_loss_takes_a_subclass_as_any_array(case, rng):
    shape = (6, 4)
    weight = rng.uniform(0, 2, case.item_shape(shape))
    check_module_takes_each_subclass(case.loss(shape), case.arrays(rng, shape), weight)


def test_so_do_sums_and_the_first_order_losses(rng):
    x, layer, labels = rng.normal(size=(5, 3)), rng.normal(size=(4, 3)), np.array([0, 2, 1, 1, 2])
    for loss, arrays in [
        (lx.CrossEntropyLoss() + 2 * lx.SoftmaxFocalLoss(), (x, labels)),
        (lx.LinearCrossEntropyLoss(), (x, layer, labels)),
        (lx.CTCLoss(), (x, np.array([2, 1]), np.array(5), np.array(2))),
        (lx.BPRLoss() + 2 * lx.NegativeSamplingLoss(), sampled.draw(rng)),
        (lx.SampledSoftmaxLoss(), sampled.draw(rng)),
    ]:
        check_module_takes_each_subclass(loss, arrays, np.array(2.0))


def test_the_added_options_and_l1s_weight_reach_the_kernels():
    x, labels, weight = torch.rand(4, 3), torch.tensor([0, 2, 1, 1]), torch.rand(4, 3)
    for name, arguments, keywords in [
        ("cross_entropy", (x, labels), {"z_loss": 0.5}),
        ("cross_entropy", (x, labels), {"z_loss": 0.0, "sample_weight": None}),
        ("binary_cross_entropy_with_logits", (x, x), {"label_smoothing": 0.2}),
        ("l1_loss", (x, weight), {"weight": weight}),
    ]:
        function = getattr(Wrapping(ours, Tagged), name)
        found, operators = our_operators(lambda f=function, a=arguments, k=keywords: f(*a, **k))
        assert operators == {"lossext::loss"}
        assert found == getattr(ours, name)(*arguments, **keywords)


def halved_table(is_embedding):
    """A table that stores twice its values, as a quantized one stores them scaled."""

    class Doubled(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, arguments=(), keywords=None):
            if is_embedding(function):
                stored = arguments[1].as_subclass(torch.Tensor)
                return function(arguments[0], stored / 2, **keywords)
            return super().__torch_function__(function, types, arguments, keywords)

    return torch.full((3, 2), 8.0).as_subclass(Doubled)


@pytest.mark.parametrize("looked_up", ["before the patch", "under it", "at the call"])
@pytest.mark.parametrize("patched", [False, True])
def test_an_override_is_obeyed(looked_up, patched):
    known, words = [theirs.embedding], torch.tensor([1])
    with patch() if patched else contextlib.nullcontext():
        if looked_up == "under it":
            known = [theirs.embedding]
        table = halved_table(
            lambda f: f is (theirs.embedding if looked_up == "at the call" else known[0])
        )
        for functional in (ours, theirs):
            assert functional.embedding(words, table).tolist() == [[4, 4]]


@pytest.mark.filterwarnings("ignore")
def test_an_override_is_obeyed_when_compiled():
    table = halved_table(lambda function: function is theirs.embedding)
    torch.compiler.reset()
    lookup = torch.compile(lambda words, table: ours.embedding(words, table), backend="aot_eager")
    assert lookup(torch.tensor([1]), table).tolist() == [[4, 4]]


def test_an_output_layers_own_linear_is_obeyed():
    class Doubled(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, arguments=(), keywords=None):
            result = super().__torch_function__(function, types, arguments, keywords)
            return result / 2 if function is theirs.linear else result

    x, layer, labels = torch.rand(4, 3), torch.rand(5, 3), torch.tensor([0, 4, 2, 2])
    found = ours.linear_cross_entropy(x, (2 * layer).as_subclass(Doubled), labels, options=True)
    assert_close(found.item(), theirs.cross_entropy(x @ layer.T, labels).item(), rtol=1e-6, atol=0)


def test_a_subclass_that_holds_its_elements_elsewhere_gets_torchs_operators():
    class Boxed(torch.Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl

        def __new__(cls, inner):
            boxed = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
            boxed.held = inner
            return boxed

        @classmethod
        def __torch_dispatch__(cls, function, types, arguments=(), keywords=None):
            return function(*[getattr(a, "held", a) for a in arguments], **keywords or {})

    x, t = torch.rand(4, 3), torch.rand(4, 3)
    for function in (ours.mse_loss, ours.log_cosh_loss):
        found, operators = our_operators(lambda f=function: f(Boxed(x), t))
        assert not operators
        assert_close(found, function(x, t))


@pytest.mark.filterwarnings("ignore")
def test_monais_network_trains_on_its_transforms_as_with_its_own_loss(rng):
    monai = pytest.importorskip("monai")
    keys = ["image", "label"]
    transform = monai.transforms.Compose(
        [
            monai.transforms.EnsureChannelFirstd(keys, channel_dim="no_channel"),
            monai.transforms.ScaleIntensityd("image"),
            monai.transforms.Flipd(keys, spatial_axis=0),
        ]
    )
    images = rng.normal(size=(4, 16, 16)).astype("f")
    data = monai.data.Dataset([{"image": x, "label": x > 0.5} for x in images], transform)
    (batch,) = monai.data.DataLoader(data, batch_size=4)
    assert type(batch["label"]) is monai.data.MetaTensor
    torch.manual_seed(0)
    start = monai.networks.nets.UNet(2, 1, 1, channels=(4, 8), strides=(2,))

    def train(loss):
        network, values = copy.deepcopy(start), []
        optimizer = torch.optim.SGD(network.parameters(), 0.5)
        for _ in range(5):
            optimizer.zero_grad()
            value = loss(network(batch["image"]), batch["label"].float())
            value.backward()
            optimizer.step()
            values.append(value.item())
        return values

    expected = train(monai.losses.DiceCELoss(sigmoid=True))
    assert expected[-1] < 0.9 * expected[0]
    dice, entropy = nn.DiceLoss(sigmoid=True, per_sample=True), nn.BCEWithLogitsLoss()
    for loss in (
        lambda x, t: dice(x, t) + entropy(x, t),
        as_module(lx.DiceLoss(sigmoid=True, per_sample=True) + lx.BCEWithLogitsLoss()),
    ):
        found, operators = our_operators(lambda loss=loss: train(loss))
        assert operators == {"lossext::loss", "lossext::loss_backward"}
        assert_close(found, expected, rtol=1e-4, atol=0)

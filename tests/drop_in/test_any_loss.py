"""`as_module` and the sampled losses in torch, on the kernels and in torch's own operators."""

import copy
import itertools
import pickle

import numpy as np
import pytest
import torch
from support import sampled
from support.calls import EXTRA_CALLS, Draw
from support.cases import CASES, each
from support.helpers import assert_close
from support.operators import exported, run_as

import lossext as lx
from lossext._losses.pointwise import PointwiseLoss
from lossext.torch import as_module, functional, nn
from lossext.torch._bridge.losses import OPERATIONS

CAUCHY = lx.CustomLoss(lambda x, t: np.log1p((x - t) ** 2))


@each(CASES)
def test_a_module_gives_the_losss_numbers_also_when_exported(case, rng):
    shape = (6, 4)
    loss, arrays = case.loss(shape), case.arrays(rng, shape)
    weight = rng.uniform(0, 2, case.item_shape(shape))
    gradients = loss.grad(*arrays, sample_weight=weight, wrt=case.wrt)
    tensors = [torch.tensor(array) for array in arrays]
    leaves = [tensors[case.names.index(name)].requires_grad_() for name in case.wrt]
    named = {"sample_weight": torch.tensor(weight)}
    for module in (as_module(loss), exported(as_module(loss), *tensors, **named)):
        value = module(*tensors, **named)
        assert_close(value.detach(), case.reference(arrays, "mean", weight), 1e-10)
        for found, expected in zip(torch.autograd.grad(value, leaves), gradients, strict=True):
            assert_close(found, expected, 1e-10)


def test_a_sum_with_a_custom_loss_has_second_derivatives_compiles_and_pickles():
    module = as_module(CAUCHY + 0.1 * lx.L1Loss(reduction="sum"))
    x, t = (each.requires_grad_() for each in torch.linspace(-2, 3, 10).double().view(2, 5))
    expected = ((x - t) ** 2).log1p().mean() + 0.1 * (x - t).abs().sum()
    assert torch.autograd.gradgradcheck(module, (x, t))
    compiled = torch.compile(module, backend="aot_eager", fullgraph=True)
    stored = pickle.dumps(module)
    assert b"lossext.torch._" not in stored
    for twin in (module, compiled, pickle.loads(stored), copy.deepcopy(module)):
        torch.testing.assert_close(twin(x, target=t), expected)
        found = torch.autograd.grad(twin(x, t), x)
        torch.testing.assert_close(found, torch.autograd.grad(expected, x, retain_graph=True))


def test_an_exported_where_is_not_spoiled_by_its_other_branch():
    module = as_module(lx.CustomLoss(lambda x, t: np.where(x > 0, np.sqrt(x), t), reduction="sum"))
    x, t = torch.tensor([-1.0, 4.0], requires_grad=True), torch.zeros(2)
    exported(module, x, t)(x, t).backward()
    assert x.grad.tolist() == [0, 0.25]


def test_the_first_order_losses_are_modules_too(rng):
    x, layer, labels = rng.normal(size=(5, 3)), rng.normal(size=(4, 3)), np.array([0, 3, 1, 1, 2])
    for loss, arrays in [
        (lx.LinearCrossEntropyLoss(), (x, layer, labels)),
        (lx.CTCLoss(), (x, np.array([2, 1]), np.array(5), np.array(2))),
        (lx.BPRLoss(), sampled.draw(rng)),
    ]:
        first, *others = map(torch.tensor, arrays)
        as_module(loss)(first.requires_grad_(), *others).backward()
        assert_close(first.grad, loss.grad(*arrays))


def test_what_is_no_loss_or_no_tensor_is_refused():
    class Doubled(lx.MSELoss):
        def grad(self, *arrays):
            return 2 * super().grad(*arrays)

    for use in (as_module, lx.boosting_objective, lambda loss: 2 * loss):
        with pytest.raises(TypeError, match=r"overrides grad.*CustomLoss"):
            use(Doubled())
    with pytest.raises(TypeError, match="needs a lossext loss"):
        as_module(torch.nn.MSELoss())
    with pytest.raises(TypeError, match="takes tensors"):
        as_module(CAUCHY)(torch.ones(2), [1, 2])


SAMPLED = {
    "NegativeSampling": nn.NegativeSamplingLoss,
    "BPR": nn.BPRLoss,
    "SampledSoftmax": nn.SampledSoftmaxLoss,
    "corrected": lambda **options: nn.SampledSoftmaxLoss(
        temperature=0.7, log_q=torch.tensor(sampled.LOG_Q), **options
    ),
}


@pytest.mark.parametrize("name", SAMPLED)
@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("how", ["dense", "sparse", "compiled", "exported"])
def test_sampled_modules_match_the_definitions(name, shared, how, rng):
    tensors = [torch.tensor(array) for array in sampled.draw(rng, shared=shared)]
    leaves = [each.requires_grad_() for each in tensors if each.is_floating_point()]
    weight = torch.tensor(rng.uniform(0, 2, len(tensors[0])))
    module = SAMPLED[name](sparse=how == "sparse")
    value = 3 * run_as(how, module, *tensors, sample_weight=weight)
    expected = 3 * (sampled.plain_items(name, *tensors) * weight).sum() / weight.sum()
    torch.testing.assert_close(value, expected)
    found = torch.autograd.grad(value, leaves)
    assert found[1].is_sparse == (how == "sparse")
    torch.testing.assert_close([g.to_dense() for g in found], torch.autograd.grad(expected, leaves))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("CrossEntropyLoss", {"label_smoothing": 0.1}),
        ("SoftmaxFocalLoss", {}),
        ("DiceLoss", {"per_sample": True, "beta": 0.8}),
    ],
)
@pytest.mark.parametrize("how", ["eager", "compiled", "exported"])
def test_segmentation_modules_take_the_numpy_options(name, options, how, rng):
    x, labels, weight = rng.normal(size=(2, 3, 4, 5)), rng.integers(0, 4, (2, 1, 9, 7)), [1.0, 2, 0]
    options = options | {"resize": True, "align_corners": True, "ignore_index": 3}
    if name == "DiceLoss":
        mask = np.array([[True], [False]])
        expected = lx.DiceLoss(**options).value_and_grad(x, labels, sample_weight=mask * weight)
    else:
        mask, loss = rng.random((2, 9, 7)) < 0.7, getattr(lx, name)(weight=weight, **options)
        expected = loss.value_and_grad(x, labels, sample_weight=mask)
    module = getattr(nn, name)(weight=torch.tensor(weight), **options)
    tensors = torch.tensor(x, requires_grad=True), torch.tensor(labels)
    named = {"sample_weight": torch.tensor(mask)}
    value = run_as(how, module, *tensors, **named)
    assert_close(value.detach(), expected[0])
    assert_close(torch.autograd.grad(2 * value, tensors[0])[0], 2 * expected[1])


LOSSES = [
    kind
    for kind in map(vars(lx).get, lx.__all__)
    if isinstance(kind, type) and issubclass(kind, lx.Loss) and kind is not lx.Loss
]


@pytest.mark.parametrize("kind", LOSSES)
def test_every_loss_declares_its_link_and_its_exported_form(kind):
    loss = CAUCHY if kind is lx.CustomLoss else kind()
    assert loss._link in ("identity", "log", "logit", "softmax", None)
    assert kind._exported is not lx.Loss._exported


def test_a_missing_declaration_is_an_error_and_a_subclass_inherits_them():
    class Bare(PointwiseLoss):
        _formula, _domains = lx.MSELoss._formula, ()

    class Mine(lx.TweedieLoss):
        pass

    x, t = torch.zeros(2), torch.tensor([0.0, 4.0])
    with pytest.raises(NotImplementedError, match="Bare declares no link"):
        _ = (2 * Bare())._link
    with pytest.raises(NotImplementedError, match="Bare declares no exported form"):
        exported(as_module(Bare()), x, t)
    assert Mine()._link == "log"
    assert exported(as_module(Mine()), x, t)(x, t) == 2


@pytest.mark.parametrize(
    ("loss", "link"),
    [
        (lx.PoissonNLLLoss(log_input=False), "identity"),
        (CAUCHY, "identity"),
        (lx.CustomLoss(lambda x, t: np.exp(x) - t * x), "log"),
        (lx.CustomLoss(lambda x, t: np.logaddexp(0, x) - t * x), "logit"),
        (lx.CustomLoss(lambda x, t: x * x), None),
        (lx.TweedieLoss() + lx.CustomLoss(lambda x, t: x * x), "log"),
        (lx.TweedieLoss() + lx.MSELoss(), None),
    ],
)
def test_links_that_follow_from_options_formulas_and_parts(loss, link):
    assert loss._link == link


@each(CASES)
def test_on_another_device_every_loss_runs_its_exported_form(case, rng):
    shape = (6, 4)
    loss, arrays = case.loss(shape), case.arrays(rng, shape)
    x, *others = (torch.tensor(array, device="meta") for array in arrays)
    x = x.half().requires_grad_()
    others = [each.half() if each.is_floating_point() else each for each in others]
    value = as_module(loss)(x, *others)
    assert (value.device.type, value.dtype, value.shape) == ("meta", torch.float16, ())
    assert value.requires_grad


class Elsewhere(torch.overrides.TorchFunctionMode):
    """Under a mode the kernels are not used, as on another device, but there are still numbers."""

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        return function(*arguments, **keywords or {})


def test_an_exported_form_sums_half_types_in_float32_and_refuses_a_wrong_label():
    x = torch.full((100_000,), 2.0, dtype=torch.float16)
    with Elsewhere():
        assert functional.pinball_loss(x, 0 * x) == 1
        for label in (3, -1):
            with pytest.raises(RuntimeError, match="out of bounds"):
                functional.dice_loss(torch.zeros(1, 3), torch.tensor([label]))


@each(CASES)
def test_an_exported_form_is_nan_just_where_the_kernels_refuse_a_value(case, rng):
    shape = (6, 4)
    module, arrays = as_module(case.loss(shape)), case.arrays(rng, shape)
    arrays = *arrays, np.ones(case.item_shape(shape))
    for index, value in itertools.product(range(len(arrays)), (-0.5, 0, 1.5)):
        *tensors, weight = given = [torch.tensor(array) for array in arrays]
        if not given[index].is_floating_point() or (case.kind is lx.BCELoss and index < 2):
            continue  # torch's own binary_cross_entropy raises an error
        given[index].view(-1)[1] = value
        with Elsewhere():
            found = module(*tensors, sample_weight=weight)
        try:
            assert_close(found, module(*tensors, sample_weight=weight), 1e-10)
        except ValueError:
            assert found.isnan()


@pytest.mark.parametrize("name", EXTRA_CALLS)
def test_every_added_loss_takes_sample_weight(name, rng):
    kind, draw, options = EXTRA_CALLS[name]
    tensors = [each.detach() for each in draw(Draw(1, plain=True))]
    items = getattr(functional, name)(*tensors, reduction="none", **options)
    weight = torch.tensor(rng.uniform(1, 2, items.shape))
    found = getattr(nn, kind)(**options)(*tensors, sample_weight=weight)
    assert_close(found, (weight * items).sum() / weight.sum(), 1e-10)


@pytest.mark.parametrize("how", ["drop-in", "exported form"])
def test_ctc_has_its_true_gradient_without_a_log_softmax(how, rng):
    """The third sequence is too short for its labels, and so counts as 0."""
    x = torch.tensor(rng.normal(size=(5, 3, 4)), requires_grad=True)
    labels = torch.tensor([[1, 2], [3, 3], [2, 2]]), torch.tensor([5, 4, 2]), torch.full((3,), 2)

    def loss(x):
        if how == "drop-in":
            return functional.ctc_loss(x, *labels, zero_infinity=True)
        with Elsewhere():
            return as_module(lx.CTCLoss(zero_infinity=True))(x, *labels)

    expected = torch.nn.functional.ctc_loss(x, *labels, zero_infinity=True)
    torch.testing.assert_close(loss(x), expected)
    assert torch.autograd.gradcheck(loss, x)


@each(CASES)
def test_an_exported_form_takes_nothing_from_an_item_of_weight_0(case, rng):
    shape = (6, 4)
    loss, arrays = case.loss(shape), case.arrays(rng, shape)
    weight = np.ones(case.item_shape(shape))
    if isinstance(loss, lx.DiceLoss) or weight.shape[:1] != (6,):
        pytest.skip("its items are not the samples")
    weight[2] = 0
    expected = loss.value_and_grad(*arrays, sample_weight=weight)
    x, *others = tensors = [torch.tensor(array) for array in arrays]
    for tensor in tensors:
        tensor[2] = torch.nan if tensor.is_floating_point() else 99
    with Elsewhere():
        value = as_module(loss)(x.requires_grad_(), *others, sample_weight=torch.tensor(weight))
    assert_close(value.detach(), expected[0], 1e-10)
    assert_close(torch.autograd.grad(value, x)[0], expected[1], 1e-10)


def test_an_exported_sampled_loss_is_sparse_if_asked_and_refuses_a_negative_id(rng):
    query, table, target, negatives = map(torch.tensor, sampled.draw(rng)[:4])
    with Elsewhere():
        value = functional.bpr_loss(query, table.requires_grad_(), target, negatives, sparse=True)
        with pytest.raises(IndexError):
            functional.bpr_loss(query, table, 0 * target - 1, negatives)
    found = torch.autograd.grad(value, table)[0]
    expected = torch.autograd.grad(functional.bpr_loss(query, table, target, negatives), table)[0]
    assert found.is_sparse
    torch.testing.assert_close(found.to_dense(), expected)


def test_the_added_options_hold_where_the_kernels_are_not_used():
    x, labels, weight = torch.rand(4, 3), torch.tensor([0, 2, 1, 1]), torch.rand(3)
    for call in [
        lambda: functional.cross_entropy(x, labels, weight, z_loss=0.5),
        lambda: functional.linear_cross_entropy(x, x[:3], labels, weight=weight, options=True),
        lambda: functional.binary_cross_entropy_with_logits(
            x, x, weight, pos_weight=weight, label_smoothing=0.2
        ),
    ]:
        with Elsewhere():
            found = call()
        torch.testing.assert_close(found, call())


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.filterwarnings("ignore:The .grad attribute")  # which torch.compile reads
def test_a_temperature_is_learned(compiled, rng):
    def distilled(temperature, x, t):
        log_p, log_q = (x / temperature).log_softmax(1), (t / temperature).log_softmax(1)
        return temperature**2 * (log_q.exp() * (log_q - log_p)).sum(1).mean()

    def contrasted(temperature, query, table, target, bias):
        return torch.nn.functional.cross_entropy((query @ table.T + bias) / temperature, target)

    x, t, bias = (torch.tensor(rng.normal(size=s), requires_grad=True) for s in [(4, 3), (4, 3), 4])
    masked, ids = torch.nn.functional.pad(t, (0, 1), value=-torch.inf), torch.arange(4)
    temperature = torch.nn.Parameter(torch.tensor(0.7, dtype=torch.float64))
    for kind, tensors, expected in [
        (
            nn.DistillationLoss,
            (torch.nn.functional.pad(x, (0, 1), value=-torch.inf), masked),
            distilled(temperature, x, t),
        ),
        (nn.SampledSoftmaxLoss, (x, t, ids, ids, bias), contrasted(temperature, x, t, ids, bias)),
    ]:
        module = kind(temperature=temperature)
        assert list(module.parameters()) == [temperature]
        torch.compiler.reset()
        run = torch.compile(module, backend="aot_eager", fullgraph=True) if compiled else module
        found, wanted = (
            (value, torch.autograd.grad(value, (temperature, x)))
            for value in (run(*tensors), expected)
        )
        torch.testing.assert_close(found, wanted)
    with pytest.raises(RuntimeError, match="temperature must be finite and above 0"):
        functional.distillation_loss(x, t, temperature=-temperature)


def test_changing_options_leave_nothing_behind_but_a_compiled_graph_keeps_its_own():
    x, t = torch.ones(3), torch.zeros(3)
    torch.compiler.reset()
    compiled = torch.compile(lambda x: functional.huber_loss(x, t, delta=0.5), backend="aot_eager")
    assert compiled(x) == 0.375
    before = len(OPERATIONS)
    with torch.autograd.profiler.profile():  # so that each call goes through an operator
        for step in range(1000):
            functional.huber_loss(x, t, delta=1 + step)
    assert len(OPERATIONS) <= before + 256
    assert compiled(x) == 0.375

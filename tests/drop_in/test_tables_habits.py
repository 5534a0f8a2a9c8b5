"""Under each of torch's habits, nn.Tables gives the numbers of its twin, or says what to do."""

import copy
import io
import pickle
from functools import partial

import pytest
import torch
import torch.distributed.checkpoint.state_dict as distributed_state
import torch.nn.functional as F
from support.twins import SHAPES, Model, assert_as_twin, batch, first_values, our_tables
from torch.autograd import forward_ad
from torch.nn.utils import parameters_to_vector, parametrize, prune, vector_to_parameters
from torch.optim import lr_scheduler, swa_utils
from torch.utils.checkpoint import checkpoint

import lossext as lx
import lossext.torch
from lossext.torch import nn

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
HABITS = []


def habit(function):
    HABITS.append(function)
    return function


def train(model, steps=range(3), between=lambda: None, loss=None, optimizer=None):
    """`between` runs after each backward pass."""
    optimizer, seen = optimizer or model.tables.optimizer, []
    for step in steps:
        model.zero_grad()
        value = (model if loss is None else loss)(batch(step))
        value.backward()
        seen += [value, between()]
        optimizer.step()
    return seen


def tables_of(model):
    return list(model.tables.parameters())


# ---- gradients


@habit
def accumulating(model):
    for count in (1, 3, 40):
        for part in range(count):
            model(batch(part)).backward()
        model.tables.optimizer.step()
        model.tables.optimizer.zero_grad()


@habit
def never_zeroing(model):
    for step in range(3):
        model(batch(step)).backward()
        model.tables.optimizer.step()


@habit
def zeroing_in_place(model):
    for step, zero in enumerate([model, model.tables.optimizer, model]):
        model(batch(step)).backward()
        zero.zero_grad(set_to_none=False)
        model.tables.optimizer.step()  # which counts, though it moves nothing
        model(batch(step + 1)).backward()
        model.tables.optimizer.step()


@habit
def skipping_a_nan_batch(model):
    (model(batch(0)) * torch.nan).backward()
    model.zero_grad()
    model.tables.optimizer.step()
    return train(model)


@habit
def keeping_each_steps_gradients(model):
    return train(model, between=lambda: [each.grad for each in tables_of(model)])


@habit
def editing_gradients(model):
    user, item = tables_of(model)

    def edit():
        user.grad *= 3
        item.grad.data.mul_(0.5)

    def replace():
        user.grad.data = torch.eye(*user.shape).to_sparse(1)
        item.grad = item.grad.to_dense()

    def drop():
        item.grad = None

    return [train(model, between=each) for each in (edit, replace, drop)]


@habit
def copying_gradients(model):
    model(batch(0)).backward()
    user, item = tables_of(model)
    torch.save(item.grad, file := io.BytesIO())
    assert "nnz" in repr(user.grad)
    return copy.deepcopy(user.grad), torch.load(io.BytesIO(file.getvalue()))


@habit
def asking_autograd(model):
    loss = model(batch(0))
    found = torch.autograd.grad(loss, tables_of(model), retain_graph=True)
    assert all(type(each) is torch.Tensor and each.is_sparse for each in found)
    torch.autograd.grad(loss, model.head.weight, retain_graph=True)
    loss.backward(inputs=tables_of(model)[:1], retain_graph=True)
    loss.backward(inputs=[model.head.bias])
    return found


@habit
def retaining_the_graph(model):
    pooled = model.tables(batch(0))
    pooled.sum().backward(retain_graph=True)
    pooled.square().sum().backward()
    with pytest.raises(RuntimeError, match="second time"):
        pooled.sum().backward()
    model.tables.optimizer.step()


@habit
def penalizing_the_gradient_of_the_vectors(model):
    pooled = model.tables(batch(0))
    (gradient,) = torch.autograd.grad(model.head(pooled).tanh().sum(), pooled, create_graph=True)
    gradient.square().sum().backward()
    model.tables.optimizer.step()


@habit
def hooking_gradients(model):
    user, item = tables_of(model)
    seen = []
    user.register_hook(lambda grad: grad * 2)
    item.register_post_accumulate_grad_hook(lambda table: seen.append(table.grad.clone()))
    return train(model), seen


@habit
def hooking_the_module(model):
    model.tables.register_forward_hook(lambda module, inputs, output: output * 2)
    return train(model)


@habit
def changing_the_result_in_place(model):
    return train(model, loss=lambda features: model.tables(features).relu_().sum())


@habit
def sharing_a_table_with_embedding(model):
    def loss(features, embedding=F.embedding):
        table = model.tables.weights["item"]
        return model(features) + embedding(features["history"], table, sparse=True).sin().sum()

    train(model, loss=loss)
    return train(model, loss=partial(loss, embedding=lossext.torch.functional.embedding))


@habit
def tying_a_table_to_an_output_layer(model):
    table = model.tables.weights["user"]
    train(model, loss=lambda x: (model.tables(x)[:, :4] @ table.T).logsumexp(1).sum())
    for order in (1, -1):
        model.zero_grad()
        for loss in [model(batch(0)), table.square().sum()][::order]:
            loss.backward()
        model.tables.optimizer.step()


@habit
def checkpointing_activations(model):
    return train(model, loss=lambda features: checkpoint(model, features, use_reentrant=False))


@habit
def evaluating_between_backward_and_step(model):
    def evaluate():
        with torch.inference_mode():
            return model.eval()(batch(9)).item(), model.tables.weights["user"].grad.sum().item()

    return train(model, between=evaluate)


@habit
def profiling(model):
    with torch.profiler.profile():
        return train(model)


# ---- freezing and changing the tables


@habit
def freezing(model):
    model.tables.weights["user"].requires_grad_(False)
    train(model)
    model.tables.requires_grad_(False)
    assert not model.tables(batch(0)).requires_grad
    train(model)
    model.requires_grad_()
    train(model)


@habit
def initializing(model):
    for table in tables_of(model):
        torch.nn.init.normal_(table)
    train(model)
    vector_to_parameters(parameters_to_vector(model.parameters()) * 2, model.parameters())
    return train(model)


@habit
def decaying_by_hand_before_the_step(model):
    @torch.no_grad()
    def decay():
        for each in tables_of(model):
            each.mul_(0.9)

    return train(model, between=decay)


@habit
def stepping_by_hand(model):
    for step in range(3):
        model.zero_grad()
        model(batch(step)).backward()
        with torch.no_grad():
            for each in model.parameters():
                each -= 0.1 * each.grad


@habit
def sharing_memory(model):
    train(model)
    model.zero_grad()
    model.share_memory()
    assert all(each.is_shared() for each in tables_of(model))
    return train(model)


@habit
def converting_with_a_gradient(model):
    model(batch(0)).backward()
    model.double()
    assert model.tables(batch(0)).dtype == tables_of(model)[0].grad.dtype == torch.float64
    model(batch(1)).backward()
    torch.optim.SGD(model.parameters(), 0.1).step()


@habit
def parametrizing(model):
    class Doubled(torch.nn.Module):
        def forward(self, table):
            return table * 2

    is_ours = isinstance(model.tables, nn.Tables)
    where = (model.tables.weights, "item") if is_ours else (model.tables.item, "weight")
    parametrize.register_parametrization(*where, Doubled())
    seen = train(model)
    parametrize.remove_parametrizations(*where)
    return seen


@habit
def pruning(model):
    is_ours = isinstance(model.tables, nn.Tables)
    where = (model.tables.weights, "user") if is_ours else (model.tables.user, "weight")
    prune.l1_unstructured(*where, 0.5)
    seen = train(model)
    prune.remove(*where)
    if is_ours:  # which has put "user" last, so the same for the other
        prune.remove(prune.identity(model.tables.weights, "item"), "item")
    return seen


# ---- optimizers


@habit
def other_optimizers_in_turn(model):
    for optimizer in [
        torch.optim.SGD(model.parameters(), 0.1, momentum=0.5),
        model.tables.optimizer,
        torch.optim.Adagrad(model.parameters(), 0.1, eps=0.1),
        torch.optim.SparseAdam(tables_of(model), 0.1, eps=0.1),
        lossext.torch.optim.SparseAdam(tables_of(model), 0.1, eps=0.1),
    ]:
        train(model, optimizer=optimizer)


@habit
def adam_alone(model):
    with pytest.raises(RuntimeError, match="SparseAdam"):
        train(model, optimizer=torch.optim.Adam(model.parameters()))


@habit
def scheduling(model):
    optimizer = model.tables.optimizer
    for make in [
        partial(lr_scheduler.ExponentialLR, gamma=0.5),
        partial(lr_scheduler.OneCycleLR, max_lr=0.3, total_steps=9, cycle_momentum=False),
        partial(swa_utils.SWALR, swa_lr=0.05),
    ]:
        scheduler = make(optimizer)
        for step in range(3):
            train(model, [step])
            scheduler.step()
    for group in optimizer.param_groups:
        group["lr"], group["eps"] = torch.tensor(0.2), 0.5
    train(model, between=lambda: [each["lr"].mul_(0.5) for each in optimizer.param_groups])


@habit
def stepping_with_a_closure(model):
    def closure():
        model.zero_grad()
        (loss := model(batch(0))).backward()
        return loss

    return [model.tables.optimizer.step(closure) for _ in range(2)]


@habit
def editing_the_optimizers_state(model):
    train(model)
    user, item = (model.tables.optimizer.state[each] for each in tables_of(model))
    user["sum"].fill_(1)
    item["sum"], item["step"] = item["sum"] * 4, item["step"] * 0
    return train(model), user["sum"], item["sum"], user["step"], item["step"]


@habit
def clipping(model):
    def loss(features):
        return 1000 * model(features)

    return [
        train(model, loss=loss, between=partial(clip, list(model.parameters()), 0.5))
        for clip in (lossext.torch.clip_grad_norm_, lossext.torch.clip_grad_value_)
    ]


@habit
def scaling_the_loss(model):
    scaler, optimizer = torch.amp.GradScaler("cpu"), model.tables.optimizer
    for step, factor in enumerate([1, torch.inf, 1]):
        model.zero_grad()
        scaler.scale(model(batch(step)) * factor).backward()
        scaler.step(optimizer)
        scaler.update()
    return scaler.get_scale()


@habit
def averaging(model):
    averages = [
        swa_utils.AveragedModel(model),
        swa_utils.AveragedModel(model, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(0.5)),
    ]
    train(model, between=lambda: [each.update_parameters(model) for each in averages])
    return [each(batch(7)) for each in averages]


# ---- copies and checkpoints


@habit
def copying(model):
    train(model)
    copies = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    return [train(each) for each in copies], copies


@habit
def fine_tuning_at_another_rate(model):
    trained = copy.deepcopy(model)
    train(trained)
    for group in model.tables.optimizer.param_groups:
        group["lr"] = 1e-4
    model.load_state_dict(trained.state_dict())
    if isinstance(model.tables, nn.Tables):
        model.tables.optimizer.keep_state()
    return train(model)


@habit
def resuming(model):
    trained = copy.deepcopy(model)
    train(trained)
    torch.save([trained.state_dict(), trained.tables.optimizer.state_dict()], file := io.BytesIO())
    weights, state = torch.load(io.BytesIO(file.getvalue()))
    model.load_state_dict(weights)
    model.tables.optimizer.load_state_dict(state)
    return train(model)


@habit
def resuming_by_the_distributed_helpers(model):
    trained = copy.deepcopy(model)
    train(trained)
    weights, state = distributed_state.get_state_dict(trained, trained.tables.optimizer)
    stored = {"model_state_dict": weights, "optim_state_dict": state}
    distributed_state.set_state_dict(model, model.tables.optimizer, **stored)
    return train(model)


@habit
def loading_by_assignment_from_the_meta_device(model):
    weights = copy.deepcopy(model.state_dict())
    assert model.to("meta").tables.weights["user"].is_meta
    model.to_empty(device="cpu").load_state_dict(weights, assign=True)
    return train(model, optimizer=torch.optim.SGD(model.parameters(), 0.1))


# ---- transforms and compilers


@habit
def calling_functionally(model):
    moved = {name: (each.detach() * 2).requires_grad_() for name, each in model.named_parameters()}
    torch.func.functional_call(model, moved, batch(0)).backward()
    return [each.grad for each in moved.values()]


@habit
def func_grad(model):
    given = {name: each.detach() for name, each in model.named_parameters()}
    return torch.func.grad(lambda p: torch.func.functional_call(model, p, batch(0)))(given)


@habit
def compiling(model):
    is_ours = isinstance(model.tables, nn.Tables)
    return train(model, loss=torch.compile(model, backend="aot_eager") if is_ours else model)


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # torch's own, at any graph break
@pytest.mark.parametrize("used", HABITS, ids=lambda each: each.__name__)
def test_gives_the_twins_numbers(used):
    assert_as_twin(used, 5e-6)


def test_without_an_optimizer_of_its_own():
    def with_sgd(model):
        return train(model, optimizer=torch.optim.SGD(model.parameters(), 0.1))

    assert_as_twin(with_sgd, own_optimizer=False)


def test_autocast():
    def in_autocast(model):
        return train(model, loss=torch.autocast("cpu")(model))

    assert_as_twin(in_autocast, 8e-3)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_model_in_a_half_type(dtype):
    def converted(model):
        assert model.to(dtype).tables(batch(0)).dtype == dtype
        model.tables.weights["item"].requires_grad_(False)  # torch cannot add two in float16
        model(batch(0)).backward()

    assert_as_twin(converted, 3e-2 if dtype is torch.bfloat16 else 4e-3)
    half, full = Model(our_tables()).to(dtype), Model(our_tables())
    for model in (half, full):
        train(model, between=lambda model=model: model(batch(9)).backward())
        train(model, between=partial(lossext.torch.clip_grad_norm_, tables_of(model), 0.1))
    torch.testing.assert_close(tables_of(half.float()), tables_of(full), rtol=0.03, atol=0.03)
    assert half.tables(batch(0)).dtype == torch.float32


@pytest.mark.parametrize("clip", ["clip_grad_norm_", "clip_grad_value_"])
def test_torchs_own_clipping_works_though_it_refuses_the_twin(clip):
    def clipped(model):
        owner = torch.nn.utils if isinstance(model.tables, nn.Tables) else lossext.torch
        return train(model, between=partial(getattr(owner, clip), list(model.parameters()), 0.01))

    assert_as_twin(clipped, 5e-6)


def test_transforms_that_the_twin_lacks():
    model, features = Model(our_tables()).double(), batch(0)
    names, values = zip(*model.named_parameters(), strict=True)

    def loss(*values):
        return torch.func.functional_call(model, dict(zip(names, values, strict=True)), features)

    gradients = [each.to_dense() for each in torch.autograd.grad(loss(*values), values)]
    steps = tuple(torch.randn_like(each) for each in values)
    expected = sum((a * b).sum() for a, b in zip(gradients, steps, strict=True))
    torch.testing.assert_close(torch.func.jvp(loss, values, steps)[1], expected)
    with forward_ad.dual_level():
        duals = map(forward_ad.make_dual, values, steps)
        torch.testing.assert_close(forward_ad.unpack_dual(loss(*duals)).tangent, expected)
    stacked = [torch.stack([each, 2 * each]) for each in values]
    ensemble = torch.vmap(torch.func.grad(loss))(*stacked)
    torch.testing.assert_close(ensemble[0], gradients[0])


# ---- each table is stepped once


@pytest.mark.parametrize("own_first", [False, True])
@pytest.mark.parametrize("zero_at_once", [False, True])
def test_two_optimizers_never_both_step_a_table(own_first, zero_at_once):
    model, once = Model(our_tables()), Model(our_tables())
    optimizers, expected = (
        [each.tables.optimizer, torch.optim.SGD(each.parameters(), 0.1)][:: 1 if own_first else -1]
        for each in (model, once)
    )
    for each in (model, once):
        each(batch(0)).backward()
    expected[0].step()
    optimizers[0].step()
    if zero_at_once:
        optimizers[0].zero_grad()
    if own_first and zero_at_once:
        optimizers[1].step()  # which finds no gradient in the tables
    else:
        with pytest.raises(RuntimeError, match="give SGD only the rest"):
            optimizers[1].step()
    torch.testing.assert_close(tables_of(model), tables_of(once), rtol=0, atol=0)


def test_a_step_by_hand_is_not_repeated():
    model = Model(our_tables())
    model(batch(0)).backward()
    with torch.no_grad():
        for each in model.parameters():
            each -= 0.1 * each.grad
    with pytest.raises(RuntimeError, match="stepped already"):
        model.tables.optimizer.step()


def test_a_table_that_nothing_steps_is_an_error():
    tables = nn.Tables(SHAPES, optimizer={"user": lx.optim.SGD, "item": None})
    assert [each.requires_grad for each in tables.parameters()] == [True, False]
    features = {name: torch.tensor([1]) for name in SHAPES}
    tables.requires_grad_()(features).sum().backward()
    tables.optimizer.step()
    with pytest.raises(RuntimeError, match="'item' has a gradient, but no optimizer"):
        tables.optimizer.step()
    torch.optim.SGD([tables.weights["item"]]).step()
    tables.optimizer.step()


def test_given_tables_without_an_optimizer_are_not_frozen_in_silence():
    tables = nn.Tables(first_values())
    assert not any(each.requires_grad for each in tables.parameters())
    with pytest.raises(RuntimeError, match="call requires_grad_"):
        torch.optim.SGD(tables.parameters()).step()
    torch.optim.SGD(tables.requires_grad_().parameters()).step()
    frozen = nn.Tables(first_values(), optimizer=dict.fromkeys(SHAPES))
    torch.optim.SGD(frozen.parameters()).step()
    assert all(each.requires_grad for each in nn.Tables(SHAPES).parameters())


def test_loaded_tables_without_an_optimizer_do_not_train_in_silence():
    def loaded(source):
        torch.save(torch.nn.Sequential(source).state_dict(), file := io.BytesIO())
        tables = nn.Tables({"a": (1, 1)})
        torch.nn.Sequential(tables).load_state_dict(torch.load(io.BytesIO(file.getvalue())))
        return tables

    def move(tables):
        before, scale = tables.weights["a"].item(), torch.ones(1, requires_grad=True)
        tables.zero_grad()
        (tables({"a": torch.tensor([0])}) * scale).sum().backward()
        torch.optim.SGD([scale, *tables.parameters()], lr=1).step()
        return round(before - tables.weights["a"].item())

    source = nn.Tables({"a": (1, 1)}, optimizer=lx.optim.Adagrad)
    given = nn.Tables(source.weights)
    for tables in (loaded(source), loaded(loaded(source)), copy.deepcopy(loaded(source)), given):
        with pytest.raises(RuntimeError, match=r"or loaded.*requires_grad_\(False\)"):
            move(tables)
        assert torch.equal(tables.weights["a"], source.weights["a"])
    assert [move(loaded(source).requires_grad_(each)) for each in (False, True)] == [0, 1]
    assert move(by_sgd := nn.Tables({"a": (1, 1)})) == move(loaded(by_sgd)) == 1


def test_what_is_refused_says_what_to_do():
    model = Model(our_tables())
    tables = model.tables
    with pytest.raises(TypeError, match="make another"):
        tables.optimizer.add_param_group({"params": model.head.parameters()})
    with pytest.raises(TypeError, match=r"torch\.export"):
        torch.jit.script(model)
    with pytest.raises(AttributeError, match=r"weights\.values"):
        model.apply(lambda each: isinstance(each, torch.nn.EmbeddingBag) and each.weight)
    (gradient,) = torch.autograd.grad(model(batch(0)), tables_of(model)[0], create_graph=True)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        gradient.to_dense().sum().backward()
    pooled = tables(batch(0))
    with pytest.raises(NotImplementedError, match=r"torch\.func"):
        torch.autograd.grad(pooled, tables_of(model), pooled[None], is_grads_batched=True)
    torch.nn.utils.parametrizations.weight_norm(tables.weights, "user")
    with pytest.raises(ValueError, match="computed from other parameters"):
        tables.optimizer.step()
    tied = nn.Tables({"a": (3, 2), "b": (3, 2)}, optimizer=lx.optim.SGD)
    tied.weights["b"] = tied.weights["a"]
    with pytest.raises(ValueError, match="shared="):
        tied.optimizer.step()

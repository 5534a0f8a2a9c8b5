"""The tables as a torch module, against torch's own bags and the NumPy interface."""

import copy
import io
import weakref
from functools import partial

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from support.helpers import assert_close, assert_same_bits
from support.tables import OPTIMIZERS, SHAPES, WIDTH, as_tensors, draw, joined, make, plain_pass
from support.twins import numbers
from torch.utils._pytree import tree_flatten, tree_unflatten

import lossext as lx
from lossext.torch import nn


def backward(module, features, upstream):
    module(as_tensors(features)).backward(torch.tensor(upstream))


def state(module):
    return numbers([module, module.optimizer.state_dict()["state"]])


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_accumulated_batches_are_one_step(optimizer, rng):
    module, tables = make(nn.Tables, optimizer), make(optimizer=optimizer)
    for sizes in ([33], [5, 0, 20], []):
        batches = [draw(rng, size) for size in sizes]
        module.optimizer.zero_grad()
        for batch in batches:
            backward(module, *batch)
        module.optimizer.step()
        if batches:
            tables.step(*reversed(joined(batches)))
        for name, table in tables.weights.items():
            assert_close(module.weights[name].detach(), table)


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # torch's own, at any graph break
@pytest.mark.parametrize("compiled", [False, True])
def test_trains_as_torchs_bags_do_with_a_dense_network_and_a_scheduler(compiled):
    torch.manual_seed(0)
    bag, head = torch.nn.EmbeddingBag(50, 6, mode="sum"), torch.nn.Linear(6, 1)
    tables = nn.Tables({"a": bag.weight.detach().clone()}, optimizer=OPTIMIZERS["SGD"])
    own_head = copy.deepcopy(head)

    def ours(ids, weights):
        return own_head(tables({"a": (ids, None, weights.sigmoid())}).tanh()).square().mean()

    ours = torch.compile(ours, backend="aot_eager") if compiled else ours
    optimizers = [
        tables.optimizer,
        torch.optim.SGD(own_head.parameters(), lr=0.1),
        torch.optim.SGD([bag.weight, *head.parameters()], lr=0.1),
    ]
    schedulers = [torch.optim.lr_scheduler.ExponentialLR(each, 0.5) for each in optimizers]
    for _ in range(3):
        ids, weights = torch.randint(50, (9, 4)), torch.randn(9, 4, requires_grad=True)
        twin = weights.detach().requires_grad_()
        ours(ids, twin).backward()
        head(bag(ids, None, weights.sigmoid()).tanh()).square().mean().backward()
        assert_close(twin.grad, weights.grad)
        for optimizer, scheduler in zip(optimizers, schedulers, strict=True):
            optimizer.step()
            optimizer.zero_grad()
            scheduler.step()
    assert_close(tables.weights["a"].detach(), bag.weight.detach())


def test_only_a_backward_pass_to_the_tables_records(rng):
    module, (features, upstream) = make(nn.Tables), draw(rng)
    before, head = state(module), torch.ones(WIDTH, requires_grad=True)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert not module(as_tensors(features)).requires_grad
    torch.autograd.grad((module(as_tensors(features)) * head).sum(), head)
    module.optimizer.step()
    backward(module, features, upstream)
    module.zero_grad()
    module.optimizer.step()
    assert_same_bits(state(module), before)


def test_tensors_may_be_reused_between_batches():
    module = nn.Tables({"a": torch.zeros(3, 1)}, optimizer=OPTIMIZERS["SGD"])
    ids, upstream = torch.zeros(1, dtype=int), torch.zeros(1, 1)
    for k in range(3):
        module({"a": ids.fill_(k)}).backward(upstream.fill_(10 * k + 10))
    ids.fill_(0)
    module.optimizer.step()
    assert module.weights["a"].tolist() == [[-1], [-2], [-3]]
    module.zero_grad()
    module({"a": ids}).backward(upstream)
    upstream.zero_()
    with pytest.raises(RuntimeError, match="changed in place"):
        module.optimizer.step()


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_resumes_bit_for_bit(optimizer, rng):
    dtype, batch = {"user": torch.bfloat16, "tag": torch.float16}, draw(rng)
    module, loaded = (make(nn.Tables, optimizer, dtype=dtype, seed=seed) for seed in (0, 1))
    backward(module, *batch)
    module.optimizer.step()
    module.zero_grad()
    module.optimizer.param_groups[1]["lr"] = 0.3
    stored = torch.nn.Sequential(module).state_dict(), module.optimizer.state_dict()
    assert list(stored[0]) == [f"0.weights.{name}" for name in SHAPES]
    torch.save(stored, file := io.BytesIO())
    weights, optimizer = torch.load(io.BytesIO(file.getvalue()))
    torch.nn.Sequential(loaded).load_state_dict(weights)
    loaded.optimizer.load_state_dict(optimizer)
    modules = module, loaded, copy.deepcopy(module)
    for each in modules:
        backward(each, *batch)
        each.optimizer.step()
    assert_same_bits(*map(state, modules))


@pytest.mark.parametrize("way", ["tables first", "state first", "keep after", "keep before"])
@pytest.mark.parametrize("trained", [False, True])
def test_tables_that_are_loaded_without_their_state_take_no_step(way, trained):
    def new(steps):
        module = nn.Tables({"a": torch.zeros(1, 1)}, optimizer=partial(lx.optim.Adagrad, lr=1))
        for _ in range(steps):
            move(module)
        return module

    def move(module):
        before = module.weights["a"].item()
        module.zero_grad()
        module({"a": torch.tensor([0])}).sum().backward()
        module.optimizer.step()
        return before - module.weights["a"].item()

    saved, module = new(3), new(trained)
    calls = [lambda: module.load_state_dict(saved.state_dict()), module.optimizer.keep_state]
    if "first" in way:
        calls[1] = lambda: module.optimizer.load_state_dict(saved.optimizer.state_dict())
    for call in calls[:: -1 if way in ("state first", "keep before") else 1]:
        call()
    assert move(module) == pytest.approx((4 if "first" in way else 1 + trained) ** -0.5)

    module.load_state_dict(saved.state_dict())
    module.optimizer.load_state_dict(module.optimizer.state_dict() | {"state": {}})
    for each in (module, copy.deepcopy(module)):
        before = state(each)
        with pytest.raises(RuntimeError, match=r"'a' was loaded without.*keep_state"):
            move(each)
        assert_same_bits(state(each), before)


def test_only_a_table_that_needs_state_must_be_loaded_with_it():
    rules = {"a": lx.optim.SGD, "b": lx.optim.Adagrad, "c": lx.optim.Adagrad, "d": None}
    module = nn.Tables(dict.fromkeys(rules, (1, 1)), optimizer=rules)
    module.weights["b"].requires_grad_(False)
    stored = {f"weights.{name}": torch.ones(1, 1) for name in "abd"}
    module.load_state_dict(stored, strict=False)
    module.optimizer.step()
    module.optimizer.param_groups[0]["momentum"] = 0.9
    module.load_state_dict(stored, strict=False)
    with pytest.raises(RuntimeError, match="'a' was loaded without"):
        module.optimizer.step()


def test_a_wrong_state_changes_nothing(rng):
    module, other = make(nn.Tables), make(nn.Tables, seed=1)
    backward(other, *draw(rng))
    other.optimizer.step()
    before = state(module)
    with pytest.raises(RuntimeError, match=r"weights\.top.*shape"):
        module.load_state_dict(other.state_dict() | {"weights.top": torch.zeros(30, 1)})
    for words, of_state, of_group in [
        ("'top'.*holds squares", {"sum": -torch.ones(30)}, {}),
        ("'top'.*shape", {"sum": torch.ones(29)}, {}),
        ("'top': lr", {}, {"lr": -1.0}),
        ("'top'.*name is 'tag'", {}, {"name": "tag"}),
    ]:
        stored = copy.deepcopy(other.optimizer.state_dict())
        stored["state"][4] |= of_state
        stored["param_groups"][4] |= of_group
        with pytest.raises(ValueError, match=words):
            module.optimizer.load_state_dict(stored)
    with pytest.raises(ValueError, match="rule is 'SparseAdam'"):
        module.optimizer.load_state_dict(make(nn.Tables, "SparseAdam").optimizer.state_dict())
    module.optimizer.param_groups[4]["lr"] = -1
    backward(module, *draw(rng))
    with pytest.raises(ValueError, match="'top': lr"):
        module.optimizer.step()
    module.optimizer.param_groups[4]["lr"] = 1
    assert_same_bits(state(module), before)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_gradient_that_was_read_gives_the_same_step(optimizer, rng):
    fused, read = make(nn.Tables, optimizer), make(nn.Tables, optimizer)
    features, upstream = draw(rng)
    expected = plain_pass(make().weights, features, upstream)[1]
    for module in (fused, read):
        backward(module, features, upstream)
    for name, table in read.weights.items():
        assert table.grad.indices()[0].tolist() == expected[name].indices.tolist()
        assert_close(table.grad.values(), expected[name].values)
    for module in (fused, read):
        module.optimizer.step()
    assert all(table.grad.written is None for table in fused.weights.values())
    assert_same_bits(state(fused), state(read))


def test_options_may_turn_momentum_on_and_the_state_may_be_cleared():
    module = nn.Tables({"a": torch.zeros(1, 1)}, optimizer=partial(lx.optim.SGD, lr=1))
    seen = []
    for change in [{}, {"momentum": 0.5, "nesterov": False}, {"momentum": 0.25}, None]:
        if change is None:
            module.optimizer.state.clear()
        module.optimizer.param_groups[0].update(change or {})
        module.zero_grad()
        module({"a": torch.tensor([0])}).sum().backward()
        module.optimizer.step()
        seen.append(module.weights["a"].item())
    assert seen == [-1, -2, -3.25, -4.25]


def test_the_optimizer_follows_a_table_that_is_replaced():
    module = nn.Tables({"a": torch.zeros(2, 1)}, optimizer=partial(lx.optim.Adagrad, lr=1))

    def step():
        module.zero_grad()
        module({"a": torch.tensor([1])}).sum().backward()
        module.optimizer.step()
        return module.weights["a"][1].item()

    assert step() == -1
    module.load_state_dict({"weights.a": torch.ones(2, 1)}, assign=True)
    module.optimizer.keep_state()
    assert step() == pytest.approx(1 - 2**-0.5)
    module.weights["a"] = torch.nn.Parameter(torch.zeros(5, 1))  # whose state starts afresh
    assert step() == -1


def test_two_lookups_of_maxima_and_then_two_steps():
    module = nn.Tables(
        {"a": torch.tensor([[1.0], [0.95]])}, optimizer=OPTIMIZERS["SGD"], mode="max"
    )
    for pooled in [module({"a": torch.tensor([[0, 1]])}) for _ in range(2)]:
        module.zero_grad()
        pooled.sum().backward()
        module.optimizer.step()
    assert module.weights["a"].ravel().tolist() == pytest.approx([0.8, 0.95])


def test_ids_in_a_series_may_change_before_the_step():
    pandas = pytest.importorskip("pandas")
    module, ids = (
        nn.Tables({"a": torch.zeros(2, 1)}, optimizer=OPTIMIZERS["SGD"]),
        pandas.Series([0]),
    )
    module({"a": ids}).sum().backward()
    ids[0] = 1
    module.optimizer.step()
    assert module.weights["a"].ravel().tolist() == pytest.approx([-0.1, 0])


def test_a_data_loaders_lists_are_ids_and_offsets():
    module = nn.Tables({"a": torch.arange(6.0)[:, None]})
    feature = torch.tensor([4, 5]), torch.tensor([0, 1])
    (features,) = torch.utils.data.DataLoader([{"a": feature}], batch_size=None)
    assert isinstance(features["a"], list)
    assert module(features).tolist() == [[4], [5]]
    assert torch.export.export(module, (features,)).module()(features).tolist() == [[4], [5]]


@pytest.mark.parametrize("samples", [[[0, 1], [3, 1]], [[0, 0, 2], [3, 1, 2]], [[1, 2, 3, 4]]])
def test_a_data_loaders_columns_of_ids_are_refused(samples):
    (features,) = torch.utils.data.DataLoader([{"a": each} for each in samples], batch_size=2)
    with pytest.raises((TypeError, ValueError), match=r"'a'.*each sample's ids as an array"):
        nn.Tables({"a": (5, 2)})(features)


def test_a_data_frame_holds_features():
    frame = pytest.importorskip("pandas").DataFrame({"a": [2, 0]}, index=[7, 3])
    assert nn.Tables({"a": torch.arange(3.0)[:, None]})(frame).tolist() == [[2], [0]]


def test_torchs_optimizers_and_nested_tensors_are_refused_with_the_way_out():
    for kind in (torch.optim.Adagrad, partial(torch.optim.SGD, lr=1)):
        with pytest.raises(TypeError, match=r"'a'.*from lossext\.optim, but torch\.optim"):
            nn.Tables({"a": (5, 2)}, optimizer=kind)
    module, bags = nn.Tables({"a": torch.arange(5.0)[:, None]}), torch.arange(5).split(3)
    nested = torch.nested.nested_tensor(list(bags), layout=torch.jagged)
    with pytest.raises(TypeError, match=r"'a' is a nested.*x\.values"):
        module({"a": nested})
    assert module({"a": (nested.values(), nested.offsets()[:-1])}).tolist() == [[3], [7]]


def test_the_repr_shows_the_shapes_and_the_options():
    text = repr(nn.Tables({"a": (5, 2)}, shared={"b": "a"}, padding_idx={"b": 0}))
    assert "shared={'b': 'a'}, padding_idx={'b': 0}" in text and "a=(5, 2)" in text


def test_any_name_will_do():
    names = ["type", "items", "user.id", "weight", "training", "type_", "sparse", ""]
    module, other = (nn.Tables(dict.fromkeys(names, (3, 2)), seed=seed) for seed in (0, 1))
    assert list(module.weights) == names and len(list(module.parameters())) == len(names)
    other.load_state_dict(module.state_dict())
    features = dict.fromkeys(names, torch.tensor([2]))
    assert torch.equal(torch.export.export(other, (features,)).module()(features), module(features))


def test_a_read_only_table_is_never_written(tmp_path):
    np.save(tmp_path / "table.npy", np.eye(3, 2, dtype=np.float32).copy("F"))
    mapped = np.load(tmp_path / "table.npy", mmap_mode="r")
    for table in (mapped, mapped[1:]):
        module = nn.Tables({"a": table})
        assert module({"a": torch.arange(len(table))}).tolist() == table.tolist()
        module.load_state_dict({"weights.a": torch.full(table.shape, 7.0)})
        with pytest.raises(ValueError, match="read-only"):
            nn.Tables({"a": table}, optimizer=lx.optim.SGD)
    assert mapped.tolist() == np.eye(3, 2).tolist()


@pytest.mark.filterwarnings("ignore:`torch.jit.trace", "ignore::torch.jit.TracerWarning")
def test_tables_without_an_optimizer_can_be_traced():
    module = nn.Tables({"a": (5, 2)}, padding_idx=-1)
    with pytest.raises(ValueError, match="without an optimizer"):
        module.optimizer.step()
    traced = torch.jit.trace(module, ({"a": torch.tensor([[1, 2]])},))
    features = {"a": torch.tensor([[0, -1], [3, 4]])}
    torch.testing.assert_close(traced(features), module(features))


def test_resetting_gives_the_first_values():
    module, fresh = make(nn.Tables, seed=3), make(nn.Tables, seed=3)
    module.to("meta").to_empty(device="cpu").reset_parameters()
    assert_same_bits(state(module), state(fresh))


def test_a_model_is_freed_without_the_collector(rng):
    module = make(nn.Tables)
    backward(module, *draw(rng))
    module.optimizer.step()
    module.zero_grad()
    table = weakref.ref(module.weights["user"])
    del module
    assert table() is None


def test_gradients_that_pile_up_do_not_keep_every_batch():
    module, upstreams = nn.Tables({"a": (3, 2)}), []
    for _ in range(100):
        module({"a": torch.tensor([1])}).sum().backward()
        upstreams += map(weakref.ref, module.weights["a"].grad.records)
    assert len({each() for each in upstreams}) < 20
    assert module.weights["a"].grad.to_dense()[1].tolist() == [100, 100]


def test_a_bad_id_names_its_feature(rng):
    features = as_tensors(draw(rng)[0]) | {"flag": torch.full((33,), 2)}
    with pytest.raises(IndexError, match="'flag': Index 2"):
        make(nn.Tables)(features)


def padded(rng, padding, size=33):
    """Features in which a third of the ids are `padding`."""
    features, upstream = draw(rng, size)
    for each in features.values():
        ids = each[0] if isinstance(each, tuple) else each
        ids[rng.random(ids.shape) < 1 / 3] = padding
    return features, upstream


@pytest.mark.parametrize("padding", [None, -1, 1, 10**6])
def test_the_kernels_and_torchs_operators_agree_with_numpy(padding, rng):
    module, tables = (
        make(nn.Tables, "SGD", padding_idx=padding),
        make(optimizer="SGD", padding_idx=padding),
    )
    features, upstream = draw(rng) if padding is None else padded(rng, padding)
    tensors, expected = as_tensors(features), tables.lookup(features)
    program = torch.export.export(module, (tensors,))
    assert "lossext" not in str(program.graph)
    assert_close(program.module()(tensors).detach(), expected)

    def loss(weights):
        given = tensors | {"history": (*tensors["history"][:2], weights)}
        return (module(given) * torch.tensor(upstream)).sum()

    weights = tensors["history"][2].requires_grad_()
    loss(weights).backward()
    assert_close(weights.grad, torch.func.grad(loss)(weights).detach(), 1e-5)
    module.optimizer.step()
    tables.step(upstream, features)
    assert_same_bits([each.detach() for each in module.parameters()], list(tables.weights.values()))


@pytest.mark.filterwarnings("ignore")  # the exporters' own
@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx_has_no_loop(dynamo, rng, tmp_path):
    class Flat(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.tables = make(nn.Tables, padding_idx={"user": -1, "tag": 0})

        def forward(self, *parts):
            return self.tables(tree_unflatten(parts, structure))

    def inputs(size):
        features = as_tensors(draw(rng, size)[0])
        features["item"], features["user"][::2, 1:] = features["item"][0], -1
        return tree_flatten(features)

    (parts, structure), model = inputs(33), Flat().eval()
    names = [f"input{k}" for k in range(len(parts))]
    if dynamo:
        axes = {"dynamic_shapes": (tuple({0: torch.export.Dim.DYNAMIC} for _ in parts),)}
    else:
        axes = {"dynamic_axes": {name: [0] for name in names}}
    path = tmp_path / "model.onnx"
    torch.onnx.export(model, tuple(parts), path, input_names=names, dynamo=dynamo, **axes)
    assert "Loop" not in {node.op_type for node in onnx.load(path).graph.node}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    parts, _ = inputs(20)
    feed = {name: part.numpy() for name, part in zip(names, parts, strict=True)}
    (found,) = onnxruntime.InferenceSession(path, options).run(None, feed)
    assert_close(found, model(*parts).detach())

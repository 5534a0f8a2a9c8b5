"""`patch`, `restore`, and tools that look at a module's class."""

import abc
import inspect
import io
import typing

import pytest
import torch
import transformers
import typing_extensions
from support.operators import our_operators
from torch.ao import quantization
from torch.testing import assert_close

import lossext.torch
from lossext.torch import nn, optim, patch, restore, unpatch


def test_patch_reaches_torchs_modules_nests_and_is_undone():
    def state():
        functions = filter(inspect.isfunction, vars(torch.nn.functional).values())
        return [(each, each.__code__, each.__kwdefaults__, dict(vars(each))) for each in functions]

    before, x, by_name = state(), torch.ones(3), torch.nn.functional.mse_loss
    signature = inspect.signature(by_name)
    with patch():
        with patch():
            pass
        assert our_operators(lambda: torch.nn.MSELoss()(x, 3 * x)) == (4, {"lossext::loss"})
        assert our_operators(lambda: by_name(x, 3 * x)) == (4, {"lossext::loss"})
        assert inspect.signature(by_name) == signature
        assert not hasattr(torch.nn.functional, "dice_loss")
        assert torch.nn.functional.l1_loss(x * 1j, 0j * x) == 1  # torch's own, without recursion
    assert state() == before
    patch()
    rows = our_operators(lambda: torch.nn.functional.embedding(x.long(), torch.eye(2)))
    assert rows[1] == {"lossext::embedding"}
    unpatch()
    unpatch()
    assert state() == before
    assert our_operators(lambda: by_name(x, 3 * x)) == (4, set())


def test_a_patched_model_compiles_whole():
    model = torch.nn.Sequential(torch.nn.Embedding(5, 3))
    words = torch.tensor([0, 2, 1])

    def step():
        return torch.nn.functional.cross_entropy(model(words), words)

    torch.compiler.reset()
    with patch():
        found, operators = our_operators(torch.compile(step, backend="aot_eager", fullgraph=True))
    assert {"lossext::loss", "lossext::embedding"} <= operators
    assert_close(found, step())


@pytest.mark.filterwarnings("ignore")
def test_a_language_model_trains_the_same_under_patch(tmp_path):
    def train():
        torch.manual_seed(0)
        config = transformers.GPT2Config(vocab_size=300, n_embd=32, n_layer=1, n_head=2)
        model, texts = transformers.GPT2LMHeadModel(config), torch.randint(300, (24, 12))
        data = [{"input_ids": text, "labels": text.where(text > 60, -100)} for text in texts]
        arguments = transformers.TrainingArguments(
            tmp_path,
            per_device_train_batch_size=3,
            gradient_accumulation_steps=2,
            max_steps=4,
            learning_rate=1e-2,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            use_cpu=True,
        )
        trainer = transformers.Trainer(model, arguments, train_dataset=data)
        trainer.train()
        return [[step["loss"], step["grad_norm"]] for step in trainer.state.log_history[:4]]

    expected = train()
    with patch():
        found, operators = our_operators(train)
    assert {"lossext::loss", "lossext::loss_backward", "lossext::embedding"} <= operators
    assert_close(found, expected, rtol=1e-4, atol=0)


def test_restore_undoes_both_ways_in_or_changes_nothing():
    model = torch.nn.Sequential(nn.Embedding(3, 2), torch.nn.MSELoss(), nn.DiceLoss())
    table = lossext.torch.accelerate(model)[0].weight
    model.append(nn.CrossEntropyLoss(z_loss=0.1))
    with pytest.raises(ValueError, match="3 uses z_loss"):
        restore(model)
    assert type(model[0]) is nn.Embedding
    model[3].z_loss = 0
    assert restore(model) is model
    packages = [type(module).__module__.split(".")[0] for module in model]
    assert packages == ["torch", "torch", "lossext", "torch"]
    assert model[0].weight is table


def test_our_classes_mean_what_torchs_do():
    class Own(nn.Embedding, abc.ABC):
        pass

    theirs = torch.nn.Embedding(2, 2)
    assert isinstance(theirs, nn.Embedding) and isinstance(Own(2, 2), nn.Embedding)
    assert issubclass(torch.nn.MSELoss, nn.MSELoss)
    assert isinstance(torch.optim.SGD(theirs.parameters()), optim.SGD)
    assert type(theirs) in {nn.Embedding}
    assert not isinstance(theirs, Own | nn.EmbeddingBag)
    assert not isinstance(nn.Embedding(2, 2), Own)


@pytest.mark.parametrize("protocol", [typing.Protocol, typing_extensions.Protocol])
def test_a_subclass_takes_class_keywords_and_a_protocol(protocol):
    class Tagged:
        def __init_subclass__(cls, name, **keywords):
            super().__init_subclass__(**keywords)
            cls.tag = name

    class Sized(protocol):
        def size(self): ...

    class Own(nn.Embedding, Tagged, Sized, name="words"):
        def size(self):
            return self.num_embeddings

    assert (Own(3, 2).tag, Own(3, 2).size()) == ("words", 3)
    assert isinstance(Own(3, 2), nn.Embedding) and not isinstance(nn.Embedding(3, 2), Own)


@pytest.mark.parametrize("order", [1, -1])
def test_ours_and_torchs_can_both_be_safe_to_load(order):
    kinds, file = [nn.Embedding, torch.nn.Embedding][::order], io.BytesIO()
    torch.save([kind(3, 2) for kind in kinds], file)
    with torch.serialization.safe_globals(kinds):
        loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    assert all(type(module) is kind for module, kind in zip(loaded, kinds, strict=True))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["Embedding", "EmbeddingBag"])
@pytest.mark.parametrize("key", [nn, torch.nn], ids=["our class", "torch's class"])
def test_dynamic_quantization_gives_8_bits(name, key):
    model, words = torch.nn.Sequential(getattr(nn, name)(1000, 64)), torch.tensor([[1, 5, 999]])
    choice = {getattr(key, name): quantization.float_qparams_weight_only_qconfig}
    small = quantization.quantize_dynamic(model, choice)
    assert small[0].weight().dtype == torch.quint8
    expected = torch.nn.Sequential(getattr(torch.nn, name).from_pretrained(model[0].weight))
    assert_close(small(words), quantization.quantize_dynamic(expected, choice)(words))
    assert type(model[0]) is getattr(nn, name)

"""Programs that run unchanged on torch's modules and on lossext.torch's."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from benchmarks.embedding_workloads import draw_rows
from benchmarks.loss_workloads import LOSSES

from .torch_peers import resized_cross_entropy, torch_loss

Call = Callable[[], Any]


@dataclass
class Program:
    make: Callable[[Any, Any, bool], Call | None]  # from nn, optim, and whether to compile
    target: float | None  # eager torch's time over ours


def _loss(name: str, nn: Any, optim: Any, compiled: bool) -> Call | None:
    return torch_loss(LOSSES[name], LOSSES[name].arrays(), compiled, nn)


def _step(model: Any, loss: Any, optimizer: Any, x: Any, t: Any, compiled: bool) -> Call:
    torch.compiler.reset()
    loss = torch.compile(loss) if compiled else loss

    def step() -> list[torch.Tensor]:
        optimizer.zero_grad()
        value = loss(model(x), t)
        value.backward()
        optimizer.step()
        return [value]

    return step


def _fasttext(nn: Any, optim: Any, compiled: bool) -> Call:
    torch.manual_seed(0)
    words = torch.from_numpy(draw_rows("Zipf", 500_000, 256 * 128)).view(256, 128)
    model = nn.Sequential(nn.EmbeddingBag(500_000, 64, sparse=True), nn.Linear(64, 20))
    optimizer = optim.Adagrad(model.parameters())
    return _step(model, nn.CrossEntropyLoss(), optimizer, words, torch.arange(256) % 20, False)


def _vocabulary(nn: Any, optim: Any, compiled: bool) -> Call:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(50257, 64, sparse=True), nn.Linear(64, 50257))
    optimizer, words = optim.SGD(model.parameters()), torch.randint(50257, (2, 512))
    return _step(model, nn.CrossEntropyLoss(), optimizer, *words, compiled)


def _convolutions(nn: Any, optim: Any, compiled: bool) -> Call:
    torch.manual_seed(0)
    hidden = [each for n in (3, 64, 64, 64) for each in (nn.Conv2d(n, 64, 3, padding=1), nn.ReLU())]
    model = nn.Sequential(*hidden, nn.Conv2d(64, 21, 1)).to(memory_format=torch.channels_last)
    x, t = torch.randn(4, 3, 96, 96), torch.randint(21, (4, 96, 96))
    return _step(model, nn.CrossEntropyLoss(), optim.SGD(model.parameters()), x, t, compiled)


def _small_head(nn: Any, optim: Any, compiled: bool) -> Call:
    """An encoder whose 150 classes are predicted at a quarter of the labels' resolution."""
    torch.manual_seed(0)
    hidden = [each for n in (3, 32) for each in (nn.Conv2d(n, 32, 3, 2, 1), nn.ReLU())]
    model = nn.Sequential(*hidden, nn.Conv2d(32, 150, 1)).to(memory_format=torch.channels_last)
    x, t = torch.randn(2, 3, 512, 512), torch.randint(150, (2, 512, 512))
    loss = resized_cross_entropy if nn is torch.nn else nn.CrossEntropyLoss(resize=True)
    return _step(model, loss, optim.SGD(model.parameters()), x, t, compiled)


def _language_model(nn: Any, optim: Any, compiled: bool) -> Call | None:
    """distilgpt2's shape with random weights. Ours has the chunked output layer."""
    import transformers

    if compiled:
        return None
    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6)).eval()
    words, table = torch.randint(50257, (2, 4, 256)), model.lm_head.weight

    def loss(hidden: torch.Tensor, t: torch.Tensor) -> torch.Tensor:
        options = None if nn is torch.nn else True
        return nn.functional.linear_cross_entropy(hidden, table, t.flatten(), options=options)

    def encode(x: torch.Tensor) -> torch.Tensor:
        return model.transformer(x).last_hidden_state.flatten(0, 1)

    return _step(encode, loss, optim.SGD(model.parameters()), *words, False)


def _one_bag(nn: Any, optim: Any, compiled: bool) -> Call:
    torch.manual_seed(0)
    bag, words = nn.EmbeddingBag(1000, 64).requires_grad_(False), torch.randint(1000, (1, 20))
    return lambda: [bag(words)]


def _output_layer(width: int, items: int, nn: Any, optim: Any, compiled: bool) -> Call:
    """Ours in chunks, beside torch's plain route."""
    torch.manual_seed(0)
    x, layer = torch.randn(items, width), torch.randn(50257, width) / width
    leaves, labels = (x.requires_grad_(), layer.requires_grad_()), torch.randint(50257, (items,))
    loss = partial(nn.functional.linear_cross_entropy, options=None if nn is torch.nn else True)
    torch.compiler.reset()
    loss = torch.compile(loss) if compiled else loss
    return lambda: [value := loss(*leaves, labels), *torch.autograd.grad(value, leaves)]


_TARGETS = {
    "MSE 2^24": 2.5,
    "BCEWithLogits 2^24": 3,
    "CrossEntropy 8x21x256x256": 3,
    "CrossEntropy 8x21x256x256 channels-last": 3,
    "CrossEntropy 512x50257": 2.5,
    "MSE 64 elements": 0.75,
    "CrossEntropy 64 elements": 0.75,
    "NLL 64 elements": 0.75,
}
PROGRAMS = {
    **{f"drop-in {name}": Program(partial(_loss, name), aim) for name, aim in _TARGETS.items()},
    "drop-in lookup of one bag": Program(_one_bag, 0.4),
    "drop-in chunked output layer, 2048x64x50257": Program(partial(_output_layer, 64, 2048), 1),
    "drop-in chunked output layer, 512x768x50257": Program(partial(_output_layer, 768, 512), 1),
    "step of fastText, 500000x64, Adagrad": Program(_fasttext, 3),
    "step of a 50257-word model, width 64": Program(_vocabulary, None),
    "step of a 5-layer segmentation network": Program(_convolutions, None),
    "step of a small encoder with a resized head": Program(_small_head, None),
    "step of distilgpt2, 1024 tokens": Program(_language_model, 1.1),
}

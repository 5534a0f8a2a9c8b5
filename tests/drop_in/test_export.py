"""Traced and exported programs hold only torch's operators."""

import numpy as np
import onnxruntime
import pytest
import torch
from support.calls import CALLS, EXTRA_CALLS, plain_call
from support.helpers import printed
from torch.autograd import grad
from torch.testing import assert_close

import lossext.torch
from lossext.torch import functional as ours
from lossext.torch import nn

pytestmark = pytest.mark.filterwarnings("ignore")  # torch's tracers and exporters warn freely
WORDS, LABELS = torch.tensor([[1, 4, 4], [0, 2, 7]]), torch.tensor([2, 0])


class Calling(torch.nn.Module):
    def __init__(self, call):
        super().__init__()
        self.call = call

    def forward(self, *leaves):
        return self.call(ours, *leaves)


class Model(torch.nn.Module):
    def __init__(self, nn):
        super().__init__()
        torch.manual_seed(0)
        self.words, self.bags = nn.Embedding(9, 3), nn.EmbeddingBag(9, 3)
        self.loss, self.penalty = nn.CrossEntropyLoss(), nn.MSELoss()

    def forward(self, words, labels):
        first, pooled = self.words(words)[:, 0], self.bags(words)
        return self.loss(first + pooled, labels) + self.penalty(first, pooled)


def trace_without_grad(module, arguments):
    with torch.no_grad():
        return torch.jit.trace(module, arguments)


CAPTURES = {
    "export": lambda module, arguments: torch.export.export(module, arguments).module(),
    "strict": lambda module, arguments: torch.export.export(
        module, arguments, strict=True
    ).module(),
    "trace": torch.jit.trace,
    "trace without grad": trace_without_grad,
    "script": lambda module, arguments: torch.jit.script(module),
    "fx": lambda module, arguments: torch.fx.symbolic_trace(module),
}


@pytest.mark.parametrize("name", [*CALLS, *EXTRA_CALLS])
@pytest.mark.parametrize("capture", ["export", "trace"])
def test_every_function_keeps_its_value_and_gradient(name, capture):
    if capture == "export" and name in ("ctc_loss", "gaussian_nll_loss"):
        pytest.skip("torch cannot export its own, which branches on the data")
    call, leaves = plain_call(name, 1)
    program = CAPTURES[capture](Calling(call), leaves)
    assert "lossext::" not in str(program.graph) and "ops.lossext" not in str(program.graph)
    assert "PythonOp" not in str(program.graph)
    found, expected = ((v := f(*leaves), grad(v.sum(), leaves)) for f in (program, Calling(call)))
    assert_close(found, expected)


@pytest.mark.parametrize("capture", CAPTURES)
@pytest.mark.parametrize("adoption", ["swap", "patch"])
def test_a_captured_model_trains_as_torchs_does(capture, adoption):
    if adoption == "swap":
        captured = CAPTURES[capture](Model(nn), (WORDS, LABELS))
    else:
        with lossext.torch.patch():
            captured = CAPTURES[capture](Model(torch.nn), (WORDS, LABELS))
    models = captured, Model(torch.nn)
    for model in models:
        optimizer = torch.optim.SGD(model.parameters(), 0.5)
        for _ in range(3):
            optimizer.zero_grad()
            model(WORDS.flip(1), LABELS).backward()
            optimizer.step()
    assert_close(*(dict(model.named_parameters()) for model in models))


def test_saved_programs_train_where_lossext_cannot_be_imported(tmp_path):
    model = Model(nn)
    torch.export.save(torch.export.export(model, (WORDS, LABELS)), tmp_path / "model.pt2")
    torch.jit.trace(model, (WORDS, LABELS)).save(tmp_path / "trace.pt")
    value = model(WORDS, LABELS)
    expected = [value.item(), grad(value, model.words.weight)[0].norm().item()]
    torch.save(lossext.torch.restore(model.words), tmp_path / "words.pt")
    code = f"""
import os, sys, torch
sys.modules["lossext"] = None
os.chdir({str(tmp_path)!r})
torch.load("words.pt", weights_only=False)
for model in (torch.export.load("model.pt2").module(), torch.jit.load("trace.pt")):
    value = model(torch.tensor({WORDS.tolist()}), torch.tensor({LABELS.tolist()}))
    value.backward()
    print(value.item(), model.words.weight.grad.norm().item())
"""
    assert list(map(float, printed(code))) == pytest.approx(2 * expected, rel=1e-5)


@pytest.mark.parametrize("dynamo", [False, True])
def test_both_onnx_exporters(dynamo, tmp_path):
    model, path = Model(nn).eval(), str(tmp_path / "model.onnx")
    torch.onnx.export(model, (WORDS, LABELS), path, input_names=["x", "t"], dynamo=dynamo)
    session = onnxruntime.InferenceSession(path)
    (found,) = session.run(None, {"x": WORDS.flip(1).numpy(), "t": LABELS.numpy()})
    np.testing.assert_allclose(found, model(WORDS.flip(1), LABELS).item(), rtol=1e-5)


def test_a_graph_that_holds_our_bare_operators_has_gradients():
    from torch.fx.experimental.proxy_tensor import make_fx

    x, t = torch.ones(3, 2), torch.zeros(3, 2)
    graphs = []
    torch.compiler.reset()

    def keep(graph, inputs):
        graphs.append(make_fx(graph, tracing_mode="fake")(*inputs))
        return graph

    torch.compile(lambda x, t: ours.mse_loss(x, t), backend=keep)(x, t)
    assert "ops.lossext" in graphs[0].code
    assert_close(grad(graphs[0](x.requires_grad_(), t), x)[0], torch.full((3, 2), 1 / 3))

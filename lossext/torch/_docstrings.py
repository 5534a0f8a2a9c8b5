"""The docstrings of the torch functions and modules, made from those of their NumPy twins.

A formula and the meaning of an option are then written once.
"""

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any, NamedTuple

import lossext as lx


class _Twins(NamedTuple):
    function: str
    module: str
    tensors: str  # for the example
    numpy: str | None = None  # if its name is not the module's


_X = "torch.randn(4, 3, requires_grad=True)"
_REAL, _UNIT = f"{_X}, torch.randn(4, 3)", f"{_X}, torch.rand(4, 3)"
_LABELS, _SIGNS = f"{_X}, torch.tensor([0, 2, 1, 1])", f"{_X}, torch.randn(4, 3).sign()"
_SAMPLED = f"{_X}, torch.randn(9, 3), torch.arange(4), torch.tensor([5, 8])"
_IDS = "torch.tensor([[1, 8], [2, 2]])"
_TWINS = [
    _Twins("l1_loss", "L1Loss", _REAL),
    _Twins("mse_loss", "MSELoss", _REAL),
    _Twins("smooth_l1_loss", "SmoothL1Loss", _REAL),
    _Twins("huber_loss", "HuberLoss", _REAL),
    _Twins("pinball_loss", "PinballLoss", _REAL),
    _Twins("log_cosh_loss", "LogCoshLoss", _REAL),
    _Twins("binary_cross_entropy", "BCELoss", f"{_X}.sigmoid(), torch.rand(4, 3)"),
    _Twins("binary_cross_entropy_with_logits", "BCEWithLogitsLoss", _UNIT),
    _Twins("sigmoid_focal_loss", "SigmoidFocalLoss", _UNIT),
    _Twins("soft_margin_loss", "SoftMarginLoss", _SIGNS),
    _Twins("hinge_embedding_loss", "HingeEmbeddingLoss", _SIGNS),
    _Twins("margin_ranking_loss", "MarginRankingLoss", f"{_REAL}, torch.ones(4, 3)"),
    _Twins("kl_div", "KLDivLoss", _UNIT),
    _Twins("poisson_nll_loss", "PoissonNLLLoss", _UNIT),
    _Twins("gaussian_nll_loss", "GaussianNLLLoss", f"{_REAL}, torch.ones(4, 3)"),
    _Twins("tweedie_loss", "TweedieLoss", _UNIT),
    _Twins("nll_loss", "NLLLoss", _LABELS),
    _Twins("cross_entropy", "CrossEntropyLoss", _LABELS),
    _Twins("softmax_focal_loss", "SoftmaxFocalLoss", _LABELS),
    _Twins("dice_loss", "DiceLoss", _LABELS),
    _Twins("distillation_loss", "DistillationLoss", _REAL),
    _Twins("multi_margin_loss", "MultiMarginLoss", _LABELS),
    _Twins(
        "multilabel_margin_loss", "MultiLabelMarginLoss", f"{_X}, torch.tensor([[2, -1, 0]] * 4)"
    ),
    _Twins("multilabel_soft_margin_loss", "MultiLabelSoftMarginLoss", _UNIT),
    _Twins("cosine_embedding_loss", "CosineEmbeddingLoss", f"{_REAL}, torch.ones(4)"),
    _Twins("triplet_margin_loss", "TripletMarginLoss", f"{_REAL}, torch.randn(4, 3)"),
    _Twins("ctc_loss", "CTCLoss", f"{_X}.log_softmax(1), torch.tensor([1, 2]), [4], [2]"),
    _Twins("negative_sampling_loss", "NegativeSamplingLoss", _SAMPLED),
    _Twins("bpr_loss", "BPRLoss", _SAMPLED),
    _Twins("sampled_softmax_loss", "SampledSoftmaxLoss", _SAMPLED),
    _Twins(
        "linear_cross_entropy",
        "LinearCrossEntropyLoss",
        f"{_X}, torch.randn(9, 3), torch.arange(4)",
    ),
    _Twins("embedding", "Embedding", f"{_IDS}, torch.randn(9, 3, requires_grad=True)", "embedding"),
    _Twins(
        "embedding_bag",
        "EmbeddingBag",
        f"{_IDS}, torch.randn(9, 3, requires_grad=True)",
        "embedding_bag",
    ),
]
# The modules that hold a table or a layer: their sizes, and their tensors.
_WITH_PARAMETERS = {
    "LinearCrossEntropyLoss": ("3, 9", f"{_X}, torch.arange(4)"),
    "Embedding": ("9, 3", f"({_IDS},)"),
    "EmbeddingBag": ("9, 3", f"({_IDS},)"),
}
# The arguments that the NumPy twins lack. Any other is torch's alone.
_ARGUMENTS = {
    "input": "Tensor\n    Rows of the table: any shape, or for bags (bags, n) or (entries,).",
    "size_average": "bool, optional\n    Deprecated by torch in favour of `reduction`.",
    "reduce": "bool, optional\n    Deprecated by torch in favour of `reduction`.",
    "weight": "Tensor, optional\n    Weights of the items, which broadcast to their shape.",
    "sample_weight": "Tensor, optional\n    Non-negative weights of the items, or a mask.",
    "sparse": "bool\n    Whether the table's gradient is a sparse tensor.",
    "options": "optional\n    Anything but None, such as True, finds the logits in chunks.",
    "padding_idx": "int, optional\n    A row that gets no gradient.",
    "max_norm": "float, optional\n    A row that is looked up is first scaled down to this norm.",
    "norm_type": "float\n    The order of that norm.",
    "scale_grad_by_freq": "bool\n    Whether to divide a row's gradient by its number of uses.",
    "num_embeddings": "int\n    The table's number of rows.",
    "embedding_dim": "int\n    The table's width.",
    "in_features": "int\n    The input's width.",
    "num_classes": "int\n    The number of classes.",
}
_TORCHS_OWN = "optional\n    As in torch."


def document(functional: Any, nn: Any) -> None:
    for twins in _TWINS:
        numpy = getattr(lx, twins.numpy or twins.module)
        if numpy.__doc__ is None:  # under python -OO
            return
        option = "sparse=True" if twins.numpy else 'reduction="sum"'
        function = getattr(functional, twins.function)
        call = f"F.{twins.function}(*tensors, {option})"
        function.__doc__ = _docstring(function, numpy, twins.tensors, call)
        if module := vars(nn).get(twins.module):
            sizes, tensors = _WITH_PARAMETERS.get(twins.module, ("", twins.tensors))
            call = f"nn.{twins.module}({', '.join(filter(None, [sizes, option]))})(*tensors)"
            module.__doc__ = _docstring(module, numpy, tensors, call)
    nn.NLLLoss2d.__doc__ = nn.NLLLoss.__doc__


def _docstring(ours: Callable[..., object], numpy: Any, tensors: str, call: str) -> str:
    opening, *parts = re.split(r"\n\n(\w+)\n-+\n", inspect.cleandoc(numpy.__doc__))
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    entries = re.findall(r"^(\S.*?) : (.*(?:\n .*)*)", sections.get("Parameters", ""), re.MULTILINE)
    known = _ARGUMENTS | {name: text for names, text in entries for name in names.split(", ")}
    known |= dict.fromkeys(getattr(numpy, "_names", ()), "Tensor\n    As under Arrays, above.")
    arguments = [
        f"{name} : {known.get(name, _TORCHS_OWN)}"
        for name in inspect.signature(ours).parameters
        if name[0] != "_"
    ]
    origin = (
        f"This is `lossext.{numpy.__name__}` on tensors, with autograd. Where torch has the same "
        "name, torch's rules for shapes, types and the mean hold."
    )
    value = call if isinstance(numpy, type) else f"{call}.sum()"
    sections = {
        "Parameters": "\n".join(arguments),
        "References": sections.get("References", ""),
        "Examples": f">>> tensors = {tensors}\n>>> {value}.backward()",
    }
    listed = [f"{title}\n{'-' * len(title)}\n{text}" for title, text in sections.items() if text]
    return "\n\n".join([opening, textwrap.fill(origin, 96), *listed])

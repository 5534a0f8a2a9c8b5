"""Fast, exact training losses and embedding gradients on the CPU."""

from importlib import import_module as _import_module

from . import optim
from ._boosting import boosting_objective
from ._core.arrays import aligned_zeros
from ._core.runtime import get_num_threads, runtime_info, set_num_threads
from ._embeddings.bags import embedding_bag, embedding_bag_backward
from ._embeddings.lookup import embedding, embedding_backward, embedding_renorm
from ._embeddings.sparse import SparseRows
from ._embeddings.tables import Tables
from ._losses.base import Loss
from ._losses.binary import (
    BCELoss,
    BCEWithLogitsLoss,
    HingeEmbeddingLoss,
    MarginRankingLoss,
    SigmoidFocalLoss,
    SoftMarginLoss,
)
from ._losses.classification import CrossEntropyLoss, DistillationLoss, NLLLoss, SoftmaxFocalLoss
from ._losses.custom import CustomLoss
from ._losses.dice import DiceLoss
from ._losses.distance import CosineEmbeddingLoss, TripletMarginLoss
from ._losses.docstrings import document as _document
from ._losses.hessian import HessianOperator
from ._losses.linear import LinearCrossEntropyLoss
from ._losses.margin import MultiLabelMarginLoss, MultiLabelSoftMarginLoss, MultiMarginLoss
from ._losses.probabilistic import GaussianNLLLoss, KLDivLoss, PoissonNLLLoss, TweedieLoss
from ._losses.regression import HuberLoss, L1Loss, LogCoshLoss, MSELoss, PinballLoss, SmoothL1Loss
from ._losses.sequence import CTCLoss
from ._sampled.losses import BPRLoss, NegativeSamplingLoss, SampledSoftmaxLoss
from ._sampled.pairs import train_pairs
from ._sampled.sampler import Sampler
from ._sampled.step import sampled_step
from ._sampled.text import tokenize
from ._sampled.top_k import top_k
from ._sampled.windows import window_pairs

__version__ = "0.3.0"

__all__ = [
    "BCELoss",
    "BCEWithLogitsLoss",
    "BPRLoss",
    "CTCLoss",
    "CosineEmbeddingLoss",
    "CrossEntropyLoss",
    "CustomLoss",
    "DiceLoss",
    "DistillationLoss",
    "GaussianNLLLoss",
    "HessianOperator",
    "HingeEmbeddingLoss",
    "HuberLoss",
    "KLDivLoss",
    "L1Loss",
    "LinearCrossEntropyLoss",
    "LogCoshLoss",
    "Loss",
    "MSELoss",
    "MarginRankingLoss",
    "MultiLabelMarginLoss",
    "MultiLabelSoftMarginLoss",
    "MultiMarginLoss",
    "NLLLoss",
    "NegativeSamplingLoss",
    "PinballLoss",
    "PoissonNLLLoss",
    "SampledSoftmaxLoss",
    "Sampler",
    "SigmoidFocalLoss",
    "SmoothL1Loss",
    "SoftMarginLoss",
    "SoftmaxFocalLoss",
    "SparseRows",
    "Tables",
    "TripletMarginLoss",
    "TweedieLoss",
    "aligned_zeros",
    "boosting_objective",
    "embedding",
    "embedding_backward",
    "embedding_bag",
    "embedding_bag_backward",
    "embedding_renorm",
    "get_num_threads",
    "optim",
    "runtime_info",
    "sampled_step",
    "set_num_threads",
    "tokenize",
    "top_k",
    "train_pairs",
    "window_pairs",
]

# Pickles then hold the public names, and stay readable when a private module moves.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__

for _name in __all__:
    if _name.endswith("Loss") and _name != "Loss":
        _document(globals()[_name])


def __getattr__(name: str) -> object:
    """These need scikit-learn, or SciPy and tqdm, so each is imported at its first use."""
    if name in ("boosting", "models"):
        return _import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

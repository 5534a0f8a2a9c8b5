"""`torch.nn`, with its loss and embedding modules on lossext's kernels."""

import torch as _torch

from . import functional
from ._modules.additions import (
    BPRLoss,
    DiceLoss,
    DistillationLoss,
    LogCoshLoss,
    NegativeSamplingLoss,
    PinballLoss,
    SampledSoftmaxLoss,
    SigmoidFocalLoss,
    SoftmaxFocalLoss,
    TweedieLoss,
)
from ._modules.stand_ins import (
    BCELoss,
    BCEWithLogitsLoss,
    CosineEmbeddingLoss,
    CrossEntropyLoss,
    CTCLoss,
    Embedding,
    EmbeddingBag,
    GaussianNLLLoss,
    HingeEmbeddingLoss,
    HuberLoss,
    KLDivLoss,
    L1Loss,
    LinearCrossEntropyLoss,
    MarginRankingLoss,
    MSELoss,
    MultiLabelMarginLoss,
    MultiLabelSoftMarginLoss,
    MultiMarginLoss,
    NLLLoss,
    NLLLoss2d,
    PoissonNLLLoss,
    SmoothL1Loss,
    SoftMarginLoss,
    TripletMarginLoss,
)
from ._passthrough import stand_in as _stand_in
from ._tables.module import Tables

__all__ = [
    "BCELoss",
    "BCEWithLogitsLoss",
    "BPRLoss",
    "CTCLoss",
    "CosineEmbeddingLoss",
    "CrossEntropyLoss",
    "DiceLoss",
    "DistillationLoss",
    "Embedding",
    "EmbeddingBag",
    "GaussianNLLLoss",
    "HingeEmbeddingLoss",
    "HuberLoss",
    "KLDivLoss",
    "L1Loss",
    "LinearCrossEntropyLoss",
    "LogCoshLoss",
    "MSELoss",
    "MarginRankingLoss",
    "MultiLabelMarginLoss",
    "MultiLabelSoftMarginLoss",
    "MultiMarginLoss",
    "NLLLoss",
    "NLLLoss2d",
    "NegativeSamplingLoss",
    "PinballLoss",
    "PoissonNLLLoss",
    "SampledSoftmaxLoss",
    "SigmoidFocalLoss",
    "SmoothL1Loss",
    "SoftMarginLoss",
    "SoftmaxFocalLoss",
    "Tables",
    "TripletMarginLoss",
    "TweedieLoss",
    "functional",
]
if not hasattr(_torch.nn, "LinearCrossEntropyLoss"):
    __all__.remove("LinearCrossEntropyLoss")
    del LinearCrossEntropyLoss

for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__  # which pickles hold
_stand_in(globals(), _torch.nn)

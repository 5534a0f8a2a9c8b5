"""torch's losses, embeddings and sparse optimizers on lossext's kernels.

Replace `import torch.nn as nn`, `import torch.nn.functional as F` and `import torch.optim as
optim` with `from lossext.torch import functional as F, nn, optim`.
"""

from . import functional, nn, optim
from ._adoption import accelerate, patch, restore, unpatch
from ._as_module import as_module
from ._docstrings import document as _document
from ._optim.clipping import clip_grad_norm_, clip_grad_value_

__all__ = [
    "accelerate",
    "as_module",
    "clip_grad_norm_",
    "clip_grad_value_",
    "functional",
    "nn",
    "optim",
    "patch",
    "restore",
    "unpatch",
]

_document(functional, nn)

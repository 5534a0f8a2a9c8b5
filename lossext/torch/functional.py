"""`torch.nn.functional`, with its losses and embeddings on lossext's kernels."""

import torch as _torch

from ._functional.classwise import (
    cosine_embedding_loss,
    ctc_loss,
    multi_margin_loss,
    multilabel_margin_loss,
    multilabel_soft_margin_loss,
    nll_loss,
    triplet_margin_loss,
)
from ._functional.cross_entropy import cross_entropy
from ._functional.embeddings import embedding, embedding_bag
from ._functional.extra import (
    dice_loss,
    distillation_loss,
    log_cosh_loss,
    pinball_loss,
    sigmoid_focal_loss,
    softmax_focal_loss,
    tweedie_loss,
)
from ._functional.linear import linear_cross_entropy
from ._functional.pointwise import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    gaussian_nll_loss,
    hinge_embedding_loss,
    huber_loss,
    kl_div,
    l1_loss,
    margin_ranking_loss,
    mse_loss,
    poisson_nll_loss,
    smooth_l1_loss,
    soft_margin_loss,
)
from ._functional.sampled import bpr_loss, negative_sampling_loss, sampled_softmax_loss
from ._passthrough import stand_in as _stand_in

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "bpr_loss",
    "cosine_embedding_loss",
    "cross_entropy",
    "ctc_loss",
    "dice_loss",
    "distillation_loss",
    "embedding",
    "embedding_bag",
    "gaussian_nll_loss",
    "hinge_embedding_loss",
    "huber_loss",
    "kl_div",
    "l1_loss",
    "linear_cross_entropy",
    "log_cosh_loss",
    "margin_ranking_loss",
    "mse_loss",
    "multi_margin_loss",
    "multilabel_margin_loss",
    "multilabel_soft_margin_loss",
    "negative_sampling_loss",
    "nll_loss",
    "pinball_loss",
    "poisson_nll_loss",
    "sampled_softmax_loss",
    "sigmoid_focal_loss",
    "smooth_l1_loss",
    "soft_margin_loss",
    "softmax_focal_loss",
    "triplet_margin_loss",
    "tweedie_loss",
]
_stand_in(globals(), _torch.nn.functional)

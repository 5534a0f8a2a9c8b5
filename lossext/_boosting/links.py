"""A link takes a prediction on the targets' scale to a raw score. Its inverse goes back."""

from functools import cache

import numpy as np

from .._core.arrays import Array
from .._losses.base import Loss
from .._losses.binary import BCEWithLogitsLoss, SigmoidFocalLoss, SoftMarginLoss
from .._losses.classification import CrossEntropyLoss, SoftmaxLoss
from .._losses.custom import CustomLoss
from .._losses.probabilistic import KLDivLoss, PoissonNLLLoss, TweedieLoss
from .._losses.sums import terms_of

LINKS = "identity", "log", "logit"  # and "softmax", which only the softmax losses have

# Each inverse is the gradient of one of these against a target of 0.
_ANTIDERIVATIVES: dict[str, Loss] = {
    "log": PoissonNLLLoss(reduction="sum"),
    "logit": BCEWithLogitsLoss(reduction="sum"),
}


def inverse_link(link: str, scores: Array) -> Array:
    predicted: Array
    if link == "softmax":
        # Minus the gradient by the target is log p, which keeps the digits of a small p.
        one = np.broadcast_to(np.ones((), scores.dtype), scores.shape)
        log_p = CrossEntropyLoss(reduction="sum").grad(scores, one, wrt="target", grad_output=-1)
        return inverse_link("log", log_p)
    predicted = scores if link == "identity" else _ANTIDERIVATIVES[link].grad(scores, 0)
    return predicted


def link_of(loss: Loss) -> str | None:
    """None if it cannot be told, or if the parts of a sum disagree."""
    links = {_link_of_part(part) for _, part in terms_of(loss)} - {None}
    return links.pop() if len(links) == 1 else None


def _link_of_part(loss: Loss) -> str | None:
    match loss:
        case SoftmaxLoss():
            return "softmax"
        case BCEWithLogitsLoss() | SigmoidFocalLoss() | SoftMarginLoss():
            return "logit"
        case PoissonNLLLoss(log_input=True) | TweedieLoss() | KLDivLoss():
            return "log"
        case CustomLoss():
            return _find_link(CustomLoss(loss.formula, reduction="none"))
    return "identity"


@cache
def _find_link(items: CustomLoss) -> str | None:
    """The link under which a score is the best one for the target that it predicts."""
    scores = np.array([[0.3], [1.7]])
    offsets = np.outer([-1, 1], [0.01, 0.1, 1, 10]).ravel()
    for link in LINKS:
        targets = inverse_link(link, scores)
        at_score, nearby = items(scores, targets), items(scores + offsets, targets)
        if np.isfinite(at_score).all() and not (nearby < at_score).any():
            return link
    return None

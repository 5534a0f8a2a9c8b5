"""A link takes a prediction on the targets' scale to a raw score. Its inverse goes back."""

import numpy as np

from .._core.arrays import Array
from .._core.elementwise import exp, sigmoid, softmax

LINKS = "identity", "log", "logit"  # and "softmax", which only the softmax losses have

_INVERSES = {"log": exp, "logit": sigmoid, "softmax": softmax}


def inverse_link(link: str, scores: Array) -> Array:
    return scores if link == "identity" else _INVERSES[link](scores)


def best_scores(link: str | None, labels: Array) -> Array:
    """The raw scores that predict these labels, under the identity or the log link."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(labels) if link == "log" else labels

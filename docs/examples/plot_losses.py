"""Draw the pointwise losses and their gradients, as the reference shows them."""

import sys

import numpy as np
from matplotlib.figure import Figure

import lossext

# Each loss, with the arrays after its first.
LOSSES = {
    "L1Loss": (0,),
    "MSELoss": (0,),
    "SmoothL1Loss": (0,),
    "HuberLoss": (0,),
    "PinballLoss": (0,),
    "LogCoshLoss": (0,),
    "BCELoss": (1,),
    "BCEWithLogitsLoss": (1,),
    "SigmoidFocalLoss": (1,),
    "SoftMarginLoss": (1,),
    "HingeEmbeddingLoss": (-1,),
    "MarginRankingLoss": (0, 1),
    "KLDivLoss": (0.5,),
    "PoissonNLLLoss": (2,),
    "GaussianNLLLoss": (0, 2),
    "TweedieLoss": (2,),
}


def draw() -> Figure:
    figure = Figure(figsize=(10, 8), layout="constrained")
    for axes, (name, others) in zip(figure.subplots(4, 4).flat, LOSSES.items(), strict=True):
        x = np.linspace(0.15, 1, 400) if name == "BCELoss" else np.linspace(-2.5, 2.5, 400)
        value, gradient = getattr(lossext, name)(reduction="none").value_and_grad(x, *others)
        axes.axhline(0, color="lightgrey")
        lines = axes.plot(x, value, "-", x, gradient, "--")
        axes.set_title(f"{name}()(x, {', '.join(map(str, others))})", fontsize=10)
    figure.legend(lines, ["value", "gradient"], loc="outside upper center", ncols=2)
    return figure


if __name__ == "__main__":
    draw().savefig(sys.argv[1], dpi=80)

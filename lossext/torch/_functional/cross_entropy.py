"""torch's cross-entropy, and the options that lossext adds to it."""

import math
from operator import index

from torch import Tensor

import lossext as lx

from . import rules
from .any_loss import made, run_anywhere
from .arguments import Legacy, is_differentiated, number, reduction_of, result_type
from .classwise import check_class_weight, check_labels, items_and_classes
from .routing import ForTorch, drop_in


def check_softmax_options(label_smoothing: float, z_loss: float) -> tuple[float, float]:
    if type(label_smoothing) is type(z_loss) is float and not (label_smoothing or z_loss):
        return 0.0, 0.0
    if not label_smoothing <= 1:
        raise RuntimeError(f"label_smoothing must be at most 1, not {label_smoothing}")
    if not 0 <= z_loss < math.inf:
        raise ValueError(f"z_loss must be finite and at least 0, not {z_loss}")
    return max(number("label_smoothing", label_smoothing), 0.0), number("z_loss", z_loss)


@drop_in
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Legacy = None,
    ignore_index: int = -100,
    reduce: Legacy = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    *,
    z_loss: float = 0.0,
    resize: bool = False,
    align_corners: bool = False,
    sample_weight: Tensor | None = None,
) -> Tensor:
    """`torch.nn.functional.cross_entropy`, with the further options of `lossext.CrossEntropyLoss`.

    With `resize` or `sample_weight`, which torch lacks, the arguments follow lossext's rules.
    """
    reduction, scores = reduction_of(reduction, size_average, reduce), input.shape
    label_smoothing, z_loss = check_softmax_options(label_smoothing, z_loss)
    if not scores:
        raise ForTorch
    if resize or align_corners or sample_weight is not None:
        check_class_weight(weight, items_and_classes(scores)[1])
        operation = made(
            lx.CrossEntropyLoss,
            reduction,
            "weight",
            ignore_index=index(ignore_index),
            label_smoothing=label_smoothing,
            z_loss=z_loss,
            resize=resize,
            align_corners=align_corners,
        )
        return run_anywhere(operation, (input, target), weight, sample_weight)
    if target.shape != scores:
        check_labels(scores, target, weight)
        dtype = result_type(input)
    else:
        if not target.is_floating_point() or ignore_index >= 0:
            raise RuntimeError(
                "a target of the input's shape holds probabilities, so it must be floating and "
                f"have no ignore_index; its type is {target.dtype}, and ignore_index {ignore_index}"
            )
        classes = items_and_classes(scores)[1]
        check_class_weight(weight, classes)
        dtype = result_type(input, target, *[] if weight is None else [weight])
        if weight is not None and is_differentiated(weight):
            smoothed = target.to(dtype) * (1 - label_smoothing) + label_smoothing / classes
            target = weight.view(classes, *[1] * (input.ndim - 2)) * smoothed
            weight, label_smoothing = None, 0.0
    operation = made(
        rules.CrossEntropyLoss,
        reduction,
        "weight",
        ignore_index=index(ignore_index),
        label_smoothing=label_smoothing,
        z_loss=z_loss,
    )
    if z_loss:
        return run_anywhere(operation, (input, target), weight, dtype=dtype)
    return operation.run((input, target), dtype, weight)

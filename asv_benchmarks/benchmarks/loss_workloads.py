"""The loss workloads that asv tracks and that compare.py runs beside torch."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import lossext as lx

LARGE, CACHED = (2**24,), (2**20,)
IMAGES, ONE_IMAGE, VOCABULARY = (8, 21, 256, 256), (1, 19, 1024, 2048), (512, 50257)

ROWS = (65536, 256)

Maker = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]


def normal(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def unit(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return rng.random(shape, np.float32) * np.float32(0.98) + np.float32(0.01)


def signs(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return np.copysign(np.float32(1), normal(rng, shape))


def labels(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return rng.integers(0, shape[1], shape[:1] + shape[2:])


def row_signs(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return signs(rng, shape[:-1])


def label_lists(count: int) -> Maker:
    def make(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        listed = rng.permuted(np.broadcast_to(np.arange(shape[1]), shape), axis=1)
        listed[:, count:] = -1
        return np.ascontiguousarray(listed)

    return make


def channels_last(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return np.moveaxis(normal(rng, (shape[0], *shape[2:], shape[1])), -1, 1)


def bfloat16(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    import ml_dtypes

    return normal(rng, shape).astype(ml_dtypes.bfloat16)


def float16(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return normal(rng, shape).astype(np.float16)


def float64(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return rng.standard_normal(shape)


@dataclass
class LossWorkload:
    """Value and gradient into a fresh array, or with `second` the double backward."""

    loss: str
    shape: tuple[int, ...]
    makers: tuple[Maker, ...]
    target: float | None  # eager torch's time over ours
    options: dict[str, Any] = field(default_factory=dict)
    second: bool = False
    wrt: tuple[str, ...] | None = None  # the leading arrays, if not the first alone

    def arrays(self) -> list[np.ndarray]:
        """The loss's arrays, then the vector if there is one."""
        rng = np.random.default_rng(0)
        return [make(rng, self.shape) for make in self.makers + self.makers[:1] * self.second]

    def ours(self, arrays: list[np.ndarray], out: np.ndarray | None = None) -> Callable[[], Any]:
        loss = getattr(lx, self.loss)(**self.options)
        if self.second:
            return lambda: loss.double_backward(*arrays[:-1], vector=arrays[-1])[::-1]
        if self.wrt:
            return lambda: _flat(*loss.value_and_grad(*arrays, wrt=self.wrt))
        return lambda: loss.value_and_grad(*arrays, out=out)


def _flat(value: Any, gradients: tuple[np.ndarray, ...]) -> tuple[Any, ...]:
    return value, *gradients


# For CTC, whose shape is (time, batch, classes).
_SEQUENCES: tuple[Maker, ...] = (
    lambda rng, shape: np.log(rng.dirichlet(np.ones(shape[2]), shape[:2]), dtype=np.float32),
    lambda rng, shape: rng.integers(1, shape[2], (shape[1], 100)),
    lambda rng, shape: np.full(shape[1], shape[0]),
    lambda rng, shape: np.full(shape[1], 100),
)
# For an output layer, whose shape is (items, classes, features).
_LAYER: tuple[Maker, ...] = (
    lambda rng, shape: normal(rng, shape[::2]),
    lambda rng, shape: normal(rng, shape[1:]) / 32,
    lambda rng, shape: labels(rng, shape[:2]),
)


W = LossWorkload
_SIMPLE = {
    "L1": (normal, normal),
    "MSE": (normal, normal),
    "SmoothL1": (normal, normal),
    "Huber": (normal, normal),
    "KLDiv": (normal, unit),
}
_OTHERS = {
    "Pinball": (3.5, (normal, normal)),
    "HingeEmbedding": (3.5, (normal, signs)),
    "MarginRanking": (3.5, (normal, normal, signs)),
    "BCE": (4, (unit, unit)),
    "BCEWithLogits": (4, (normal, unit)),
    "SigmoidFocal": (4, (normal, unit)),
    "SoftMargin": (4, (normal, signs)),
    "PoissonNLL": (4, (normal, unit)),
    "GaussianNLL": (4, (normal, normal, unit)),
    "LogCosh": (4, (normal, normal)),
    "Tweedie": (4, (normal, unit)),
}
_CE = "CrossEntropyLoss"
LOSSES: dict[str, LossWorkload] = {
    **{f"{name} 2^24": W(f"{name}Loss", LARGE, made, 3.5) for name, made in _SIMPLE.items()},
    **{f"{name} 2^20": W(f"{name}Loss", CACHED, made, 3.5) for name, made in _SIMPLE.items()},
    **{f"{name} 2^24": W(f"{name}Loss", LARGE, made, aim) for name, (aim, made) in _OTHERS.items()},
    "NLL 8x21x256x256": W("NLLLoss", IMAGES, (normal, labels), 2),
    "NLL 1x19x1024x2048": W("NLLLoss", ONE_IMAGE, (normal, labels), 2),
    "NLL 8x21x256x256 channels-last": W("NLLLoss", IMAGES, (channels_last, labels), 2),
    "CrossEntropy 8x21x256x256": W(_CE, IMAGES, (normal, labels), 4),
    "CrossEntropy 1x19x1024x2048": W(_CE, ONE_IMAGE, (normal, labels), 4),
    "CrossEntropy 8x21x256x256 channels-last": W(_CE, IMAGES, (channels_last, labels), 4),
    "CrossEntropy 1x19x1024x2048 channels-last": W(_CE, ONE_IMAGE, (channels_last, labels), 4),
    "CrossEntropy 512x50257": W(_CE, VOCABULARY, (normal, labels), 4),
    "CrossEntropy 512x50257 smoothed": W(
        _CE, VOCABULARY, (normal, labels), 4, {"label_smoothing": 0.1}
    ),
    "CrossEntropy 4194304x2": W(_CE, (2**22, 2), (normal, labels), None),
    "CrossEntropy 131072x100": W(_CE, (2**17, 100), (normal, labels), None),
    "Distillation 512x50257": W("DistillationLoss", VOCABULARY, (normal, normal), 4),
    "SoftmaxFocal 8x21x256x256": W("SoftmaxFocalLoss", IMAGES, (normal, labels), 4),
    "Dice 8x21x256x256": W("DiceLoss", IMAGES, (normal, labels), 4),
    "MultiMargin 65536x256": W("MultiMarginLoss", ROWS, (normal, labels), 2),
    "MultiLabelMargin 65536x256, 8 labels": W(
        "MultiLabelMarginLoss", ROWS, (normal, label_lists(8)), 2
    ),
    "MultiLabelMargin 8x10000, 5000 labels": W(
        "MultiLabelMarginLoss", (8, 10000), (normal, label_lists(5000)), 2
    ),
    "MultiLabelSoftMargin 65536x256": W("MultiLabelSoftMarginLoss", ROWS, (normal, unit), 2),
    "CosineEmbedding 65536x256": W(
        "CosineEmbeddingLoss", ROWS, (normal, normal, row_signs), 2, wrt=("input1", "input2")
    ),
    "TripletMargin 65536x256": W(
        "TripletMarginLoss", ROWS, (normal,) * 3, 2, wrt=("anchor", "positive", "negative")
    ),
    "CTC 500x32x64, 100 labels": W("CTCLoss", (500, 32, 64), _SEQUENCES, 2),
    "LinearCrossEntropy 4096x768x50257": W(
        "LinearCrossEntropyLoss", (4096, 50257, 768), _LAYER, 1, wrt=("input", "linear_weight")
    ),
    "MSE 2^24 double backward": W("MSELoss", LARGE, (normal, normal), 4, second=True),
    "KLDiv 2^24 double backward": W("KLDivLoss", LARGE, (normal, unit), 4, second=True),
    "CrossEntropy 512x50257 double backward": W(_CE, VOCABULARY, (normal, labels), 4, second=True),
    "CrossEntropy 8x21x256x256 double backward": W(_CE, IMAGES, (normal, labels), 4, second=True),
    "MSE 2^24 float64": W("MSELoss", LARGE, (float64, float64), None),
    "MSE 2^24 float16": W("MSELoss", LARGE, (float16, float16), None),
    "CrossEntropy 512x50257 bfloat16": W(_CE, VOCABULARY, (bfloat16, labels), None),
    "MSE 64 elements": W("MSELoss", (64,), (normal, normal), 3),
    "NLL 64 elements": W("NLLLoss", (8, 8), (normal, labels), 3),
    "CrossEntropy 64 elements": W(_CE, (8, 8), (normal, labels), 3),
}

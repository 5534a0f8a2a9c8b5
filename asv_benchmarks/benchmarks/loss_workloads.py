"""The loss workloads that asv tracks and that compare.py runs beside torch."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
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


def bordered(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return np.where(rng.random(shape[:1] + shape[2:]) < 0.1, 255, labels(rng, shape))


def mask(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return rng.random(shape, np.float32) < 0.8


def one_row(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return normal(rng, shape[1:])


def one_column(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return normal(rng, (shape[0], 1))


def unit64(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return rng.random(shape)


def bfloat16(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    import ml_dtypes

    return normal(rng, shape).astype(ml_dtypes.bfloat16)


def float16(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return normal(rng, shape).astype(np.float16)


def float64(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return rng.standard_normal(shape)


def some_nan(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return np.where(np.random.default_rng(1).random(shape) < 0.01, np.nan, normal(rng, shape))


def not_nan(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return ~np.isnan(some_nan(rng, shape))


def transposed(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return normal(rng, shape[::-1]).T


def cropped(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return normal(rng, (*shape[:-1], shape[-1] + 8))[..., 4:-4]


def strided(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return normal(rng, (*shape, 2))[..., 0]


def subnormal(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return normal(rng, shape) * np.float32(1e-40)


def large_labels(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return labels(rng, (*shape[:2], *(4 * length for length in shape[2:])))


def large_mask(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return mask(rng, (*shape[:2], *(4 * length for length in shape[2:]))).astype(np.float32)


def counts(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return rng.poisson(3, shape).astype(np.float32)


# Formulas for CustomLoss, over a module `m` that is numpy or torch.


def cauchy(x: Any, t: Any, m: Any = np) -> Any:
    return m.log1p((x - t) ** 2)


def asymmetric_huber(x: Any, t: Any, m: Any = np) -> Any:
    d = x - t
    return m.where(d > 0, 3.0, 1.0) * m.where(abs(d) < 1, d * d / 2, abs(d) - 0.5)


def negative_binomial(x: Any, t: Any, m: Any = np) -> Any:
    return (t + 2) * m.log(m.exp(x) + 2) - t * x


@dataclass(eq=False)
class LossWorkload:
    """Value and gradient into a fresh array, or with `second` the double backward."""

    loss: str
    shape: tuple[int, ...]
    makers: tuple[Maker, ...]
    target: float | None  # eager torch's time over ours
    options: dict[str, Any] = field(default_factory=dict)
    second: bool = False
    wrt: tuple[str, ...] | None = None  # the leading arrays, if not the first alone
    weights: Maker | None = None  # sample_weight
    tuned_target: float | None = None  # tuned torch's time over ours
    limit_target: float | None = None  # our time over the memory limit's
    plus: "LossWorkload | None" = None  # whose loss is added to this one's

    @property
    def needs(self) -> str:
        """A name that lossext has from the commit on which the workload can run."""
        if self.plus:
            return self.plus.needs
        new = self.options.keys() & {"resize", "sigmoid"}
        return f"{self.loss}.{new.pop()}" if new else self.loss

    def make(self) -> Any:
        loss = getattr(lx, self.loss)(**self.options)
        return loss + self.plus.make() if self.plus else loss

    def arrays(self) -> list[np.ndarray]:
        """The loss's arrays, then the vector or the weights if there are any."""
        rng, last = np.random.default_rng(0), self.makers[0] if self.second else self.weights
        return [make(rng, self.shape) for make in (*self.makers, last) if make]

    def ours(self, arrays: list[np.ndarray], out: np.ndarray | None = None) -> Callable[[], Any]:
        loss = self.make()
        if self.second:
            return lambda: loss.double_backward(*arrays[:-1], vector=arrays[-1])[::-1]
        if self.wrt:
            return lambda: _flat(*loss.value_and_grad(*arrays, wrt=self.wrt))
        if self.weights:
            return lambda: loss.value_and_grad(*arrays[:-1], sample_weight=arrays[-1], out=out)
        return lambda: loss.value_and_grad(*arrays, out=out)

    def part_by_part(self, arrays: list[np.ndarray]) -> Callable[[], Any]:
        """What a sum replaces: its two losses one after the other, and their results added."""
        assert self.plus
        first, second = replace(self, plus=None).ours(arrays), self.plus.ours(arrays)

        def call() -> tuple[Any, np.ndarray]:
            (value, gradient), (other_value, other_gradient) = first(), second()
            return value + other_value, np.add(gradient, other_gradient, out=gradient)

        return call


def _flat(value: Any, gradients: tuple[np.ndarray, ...]) -> tuple[Any, ...]:
    return value, *gradients


# For CTC, whose shape is (time, batch, classes).
_SEQUENCES: tuple[Maker, ...] = (
    lambda rng, shape: np.log(rng.dirichlet(np.ones(shape[2]), shape[:2]), dtype=np.float32),
    lambda rng, shape: rng.integers(1, shape[2], (shape[1], 100)),
    lambda rng, shape: np.full(shape[1], shape[0]),
    lambda rng, shape: np.full(shape[1], 100),
)
_ONE_LABEL: tuple[Maker, ...] = (
    _SEQUENCES[0],
    lambda rng, shape: rng.integers(1, shape[2], (shape[1], 1)),
    _SEQUENCES[2],
    lambda rng, shape: np.full(shape[1], 1),
)
# For an output layer, whose shape is (items, classes, features).
_LAYER: tuple[Maker, ...] = (
    lambda rng, shape: normal(rng, shape[::2]),
    lambda rng, shape: normal(rng, shape[1:]) / 32,
    lambda rng, shape: labels(rng, shape[:2]),
)


W = LossWorkload
_simple = partial(W, target=3.5, tuned_target=1.5, limit_target=1.5)
_exp = partial(W, target=4, tuned_target=2, limit_target=1.5)
_nll = partial(W, "NLLLoss", target=2, tuned_target=1.3, limit_target=1.5)
_softmax = partial(_exp, "CrossEntropyLoss")
_images = partial(_softmax, limit_target=2.5)
_SIMPLE = {
    "L1": (normal, normal),
    "MSE": (normal, normal),
    "SmoothL1": (normal, normal),
    "Huber": (normal, normal),
    "KLDiv": (normal, unit),
}
_OTHERS = {
    "Pinball": (_simple, (normal, normal)),
    "HingeEmbedding": (_simple, (normal, signs)),
    "MarginRanking": (_simple, (normal, normal, signs)),
    "BCE": (_exp, (unit, unit)),
    "BCEWithLogits": (_exp, (normal, unit)),
    "SigmoidFocal": (_exp, (normal, unit)),
    "SoftMargin": (_exp, (normal, signs)),
    "PoissonNLL": (_exp, (normal, unit)),
    "GaussianNLL": (_exp, (normal, normal, unit)),
    "LogCosh": (_exp, (normal, normal)),
    "Tweedie": (_exp, (normal, unit)),
}
_CE, _BCE = "CrossEntropyLoss", "BCEWithLogitsLoss"
LOSSES: dict[str, LossWorkload] = {
    **{f"{name} 2^24": _simple(f"{name}Loss", LARGE, made) for name, made in _SIMPLE.items()},
    **{f"{name} 2^20": _simple(f"{name}Loss", CACHED, made) for name, made in _SIMPLE.items()},
    **{f"{name} 2^24": kind(f"{name}Loss", LARGE, made) for name, (kind, made) in _OTHERS.items()},
    "Tweedie 2^24 power 1.2": _exp("TweedieLoss", LARGE, (normal, unit), options={"power": 1.2}),
    "NLL 8x21x256x256": _nll(IMAGES, (normal, labels)),
    "NLL 1x19x1024x2048": _nll(ONE_IMAGE, (normal, labels)),
    "NLL 8x21x256x256 channels-last": _nll(IMAGES, (channels_last, labels)),
    "CrossEntropy 8x21x256x256": _images(IMAGES, (normal, labels)),
    "CrossEntropy 1x19x1024x2048": _images(ONE_IMAGE, (normal, labels)),
    "CrossEntropy 8x21x256x256 channels-last": _images(IMAGES, (channels_last, labels)),
    "CrossEntropy 1x19x1024x2048 channels-last": _images(ONE_IMAGE, (channels_last, labels)),
    "CrossEntropy 512x50257": _softmax(VOCABULARY, (normal, labels)),
    "CrossEntropy 512x50257 smoothed": W(
        _CE, VOCABULARY, (normal, labels), 4, {"label_smoothing": 0.1}
    ),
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
    **{
        f"resized CrossEntropy {name}": W(
            _CE, shape, (logits, large_labels), None, {"resize": True}, tuned_target=target
        )
        for name, shape, logits, target in [
            ("2x150x128x128", (2, 150, 128, 128), normal, 6),
            ("2x150x128x128 channels-last", (2, 150, 128, 128), channels_last, 8),
            ("8x21x64x64", (8, 21, 64, 64), normal, 4),
        ]
    },
    "resized binary Dice plus BCE 8x1x128x128": W(
        "DiceLoss",
        (8, 1, 128, 128),
        (normal, large_mask),
        5,
        {"sigmoid": True, "per_sample": True, "resize": True},
        plus=W(_BCE, (), (), None, {"resize": True}),
    ),
    "resized Dice plus CrossEntropy 8x21x64x64": W(
        "DiceLoss",
        (8, 21, 64, 64),
        (normal, large_labels),
        None,
        {"per_sample": True, "resize": True},
        plus=W(_CE, (), (), None, {"resize": True}),
    ),
    "Huber 2^22 with 1% NaN": W("HuberLoss", (2**22,), (normal, some_nan), None, tuned_target=1),
    "binary Dice 8x1x512x512": W(
        "DiceLoss", (8, 1, 512, 512), (normal, mask), 3, {"sigmoid": True}
    ),
    **{
        f"custom {formula.__name__.replace('_', ' ')} 2^24": W(
            "CustomLoss", LARGE, (normal, target), None, {"formula": formula}, tuned_target=1
        )
        for formula, target in [
            (cauchy, normal),
            (asymmetric_huber, normal),
            (negative_binomial, counts),
        ]
    },
    "MSE 2^24 double backward": W("MSELoss", LARGE, (normal, normal), 4, second=True),
    "KLDiv 2^24 double backward": W("KLDivLoss", LARGE, (normal, unit), 4, second=True),
    "CrossEntropy 512x50257 double backward": W(_CE, VOCABULARY, (normal, labels), 4, second=True),
    "CrossEntropy 8x21x256x256 double backward": W(_CE, IMAGES, (normal, labels), 4, second=True),
    "MSE 64 elements": W("MSELoss", (64,), (normal, normal), 3),
    "NLL 64 elements": W("NLLLoss", (8, 8), (normal, labels), 3),
    "CrossEntropy 64 elements": W(_CE, (8, 8), (normal, labels), 3),
}

# Away from the usual shapes, where the target is to be no slower than eager torch.
_odd = partial(W, target=1)
_NONE, _WEIGHTED = {"reduction": "none"}, {"weight": np.linspace(1, 3, 21), "ignore_index": 255}
CLIFFS: dict[str, LossWorkload] = {
    "MSE 2^24 float64": _odd("MSELoss", LARGE, (float64, float64)),
    "MSE 2^24 float16": _odd("MSELoss", LARGE, (float16, float16)),
    "MSE 2^20 bfloat16": _odd("MSELoss", CACHED, (bfloat16, bfloat16)),
    "BCEWithLogits 2^20 float64": _odd(_BCE, CACHED, (float64, unit64)),
    "CrossEntropy 512x50257 bfloat16": _odd(_CE, VOCABULARY, (bfloat16, labels)),
    "CrossEntropy 1024x1000 float64": _odd(_CE, (1024, 1000), (float64, labels)),
    "MSE 2^20 weights": _odd("MSELoss", CACHED, (normal, normal), weights=unit),
    "BCEWithLogits 2^20 mask": _odd(_BCE, CACHED, (normal, unit), weights=mask),
    "NLL 8x21x256x256 weights, ignored": _odd(
        "NLLLoss", IMAGES, (normal, bordered), options=_WEIGHTED
    ),
    "CrossEntropy 8x21x256x256 weights, ignored": _odd(
        _CE, IMAGES, (normal, bordered), options=_WEIGHTED
    ),
    "CrossEntropy 1024x1000 probabilities": _odd(_CE, (1024, 1000), (normal, unit)),
    "MSE 4096x256 against a row": _odd("MSELoss", (4096, 256), (normal, one_row)),
    "MSE 349525x3 against a row": _odd("MSELoss", (349525, 3), (normal, one_row)),
    "MSE 349525x3 against a column": _odd("MSELoss", (349525, 3), (normal, one_column)),
    "MSE 2^20 unreduced": _odd("MSELoss", CACHED, (normal, normal), options=_NONE),
    "NLL 65536x10 unreduced": _odd("NLLLoss", (65536, 10), (normal, labels), options=_NONE),
    "CrossEntropy 65536x10 unreduced": _odd(_CE, (65536, 10), (normal, labels), options=_NONE),
    "MSE 2^20 with 1% NaN": _odd("MSELoss", CACHED, (normal, some_nan)),
    "MSE 2^20 with 1% NaN, masked": _odd("MSELoss", CACHED, (normal, some_nan), weights=not_nan),
    "MSE 8x21x64x64 channels-last against first": _odd(
        "MSELoss", (8, 21, 64, 64), (channels_last, normal)
    ),
    "MSE 524288x1 against 524288x2": _odd("MSELoss", (2**19, 2), (one_column, normal)),
    **{
        f"{name} {'x'.join(map(str, shape))} {view.__name__}": _odd(
            f"{name}Loss", shape, (view,) * 2
        )
        for name in ("MSE", "SmoothL1")
        for shape, view in [
            ((1024, 1000), cropped),
            ((32768, 24), cropped),
            ((1024, 1000), strided),
            ((1024, 1000), subnormal),
        ]
    },
    "CosineEmbedding 1x4000000": _odd(
        "CosineEmbeddingLoss", (1, 4_000_000), (normal, normal, row_signs), wrt=("input1", "input2")
    ),
    "Dice 1x4000000": _odd("DiceLoss", (1, 4_000_000, 1, 1), (normal, labels)),
    "Distillation 1x4000000": _odd("DistillationLoss", (1, 4_000_000), (normal, normal)),
    "Distillation 8x1000000": _odd("DistillationLoss", (8, 1_000_000), (normal, normal)),
    "Distillation 32x32768 transposed": _odd("DistillationLoss", (32, 32768), (transposed,) * 2),
    "TripletMargin 1x4000000": _odd(
        "TripletMarginLoss", (1, 4_000_000), (normal,) * 3, wrt=("anchor", "positive", "negative")
    ),
    **{
        f"CosineEmbedding {rows}x{width} transposed": _odd(
            "CosineEmbeddingLoss", (rows, width), (transposed, transposed, row_signs)
        )
        for rows, width in [(16, 250_000), (16384, 256)]
    },
    "CrossEntropy 8x32000x16": W(_CE, (8, 32000, 16), (normal, labels), 1.3),
    "CrossEntropy 2x50257x32 probabilities": _odd(_CE, (2, 50257, 32), (normal, unit)),
    "CrossEntropy 2x50257x32 smoothed": _odd(
        _CE, (2, 50257, 32), (normal, labels), options={"label_smoothing": 0.1}
    ),
    "CrossEntropy 256x16384 transposed": W(_CE, (256, 16384), (transposed, labels), 1.3),
    "CrossEntropy 60000x64 float16": W(_CE, (60000, 64), (float16, labels), 1.3),
    "CrossEntropy 60000x64 bfloat16": W(_CE, (60000, 64), (bfloat16, labels), 1.3),
    "CrossEntropy 2x150x512x512": _odd(_CE, (2, 150, 512, 512), (normal, labels)),
    "CrossEntropy 2x150x512x512 channels-last": _odd(
        _CE, (2, 150, 512, 512), (channels_last, labels)
    ),
    "CTC 5x50000x8, one label": _odd("CTCLoss", (5, 50000, 8), _ONE_LABEL),
    "CTC 20000x2x8, one label": _odd("CTCLoss", (20000, 2, 8), _ONE_LABEL),
    "NLL 1048576x2": _odd("NLLLoss", (2**20, 2), (normal, labels)),
    **{
        f"CrossEntropy {rows}x{classes}": _odd(_CE, (rows, classes), (normal, labels))
        for rows, classes in [
            (2**22, 2),
            (349525, 3),
            (16411, 65),
            (2**17, 100),
            (7, 33),
            (1, 50257),
        ]
    },
    **{
        f"{name[:-4]} {length} elements": _odd(name, (length,), (normal, unit))
        for name in ("MSELoss", _BCE)
        for length in (4099, 32771, 65535, 65537, 131101)  # around where threads start
    },
}

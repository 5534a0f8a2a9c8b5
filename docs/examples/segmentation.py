"""Label every pixel of scenes of scikit-learn's digits, with class weights and ignored borders.

The model predicts at a quarter of the labels' resolution, and the loss resizes its logits.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import zoom
from sklearn.datasets import load_digits

import lossext

CLASSES, BORDER = 11, 255  # the ten digits, then the background
SIDE, STRIDE, PATCH, HIDDEN = 24, 4, 12, 256


def make_scenes(
    rng: np.random.Generator, held_out: bool, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Four digits to a scene. The faint ink at a stroke's edge is left unlabelled."""
    digits = load_digits()
    pool = np.flatnonzero((np.arange(len(digits.target)) % 5 == 0) == held_out)
    images = np.zeros((count, SIDE, SIDE), np.float32)
    labels = np.full(images.shape, CLASSES - 1, np.uint8)
    for scene, row, column in np.ndindex(count, 2, 2):
        k, (y, x) = rng.choice(pool), rng.integers(0, 5, 2) + np.array([row, column]) * SIDE // 2
        ink, cell = digits.images[k], np.s_[scene, y : y + 8, x : x + 8]
        images[cell] = ink / 16
        labels[cell] = np.select([ink > 5, ink > 0], [digits.target[k], BORDER], CLASSES - 1)
    return images, labels


def patches(images: np.ndarray) -> np.ndarray:
    """The surroundings of each square of STRIDE pixels a side, and then a constant 1."""
    margin = (PATCH - STRIDE) // 2
    padded = np.pad(images, [(0, 0), (margin, margin), (margin, margin)])
    windows = sliding_window_view(padded, (PATCH, PATCH), (1, 2))[:, ::STRIDE, ::STRIDE]
    return np.pad(windows.reshape(-1, PATCH**2), [(0, 0), (0, 1)], constant_values=1)


def train(steps: int = 3000) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns held-out images, their labels and the predictions."""
    rng = np.random.default_rng(0)
    images, labels = make_scenes(rng, False, 1000)
    counts = np.bincount(labels.ravel())[:CLASSES]
    loss = lossext.CrossEntropyLoss(
        weight=counts.mean() / counts, ignore_index=BORDER, axis=-1, resize=True
    )
    grid = (-1, SIDE // STRIDE, SIDE // STRIDE, CLASSES)

    first = rng.standard_normal((PATCH**2 + 1, HIDDEN), np.float32) / PATCH
    second = np.zeros((HIDDEN, CLASSES), np.float32)
    velocities = [np.zeros_like(first), np.zeros_like(second)]
    for step in range(steps):
        batch = rng.integers(0, len(images), 16)
        features = patches(images[batch])
        hidden = np.maximum(features @ first, 0)
        logits = (hidden @ second).reshape(grid)
        value, d_logits = loss.value_and_grad(logits, labels[batch])
        d_logits = d_logits.reshape(-1, CLASSES)
        gradients = features.T @ (d_logits @ second.T * (hidden > 0)), hidden.T @ d_logits
        for weights, velocity, gradient in zip((first, second), velocities, gradients, strict=True):
            velocity[:] = 0.9 * velocity + gradient
            weights -= 0.3 * (1 - step / steps) * velocity
        if step % (steps // 5) == 0:
            print(f"  step {step:4}: loss {value:.3f}", flush=True)

    images, labels = make_scenes(rng, True, 100)
    logits = (np.maximum(patches(images) @ first, 0) @ second).reshape(grid)
    predicted = zoom(
        logits, (1, STRIDE, STRIDE, 1), order=1, mode="nearest", grid_mode=True
    ).argmax(-1)
    recall = np.mean([np.mean(predicted[labels == c] == c) for c in range(CLASSES)])
    print(f"  held-out pixels labelled right, averaged over the {CLASSES} classes: {recall:.1%}")
    return images, labels, predicted


if __name__ == "__main__":
    train()

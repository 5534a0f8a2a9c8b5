"""Run the three training examples, time lossext beside NumPy, and draw the results."""

import argparse
import time

import beside_numpy
import numpy as np
import robust_regression
import segmentation
import word_vectors
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

import lossext


def draw_scenes(axes: Axes, images: np.ndarray, labels: np.ndarray, predicted: np.ndarray) -> None:
    palette = np.array([to_rgb(f"C{digit}") for digit in range(10)] + [to_rgb("white")])
    border = np.hstack(labels[:6] == segmentation.BORDER)[..., None]
    rows = [1 - np.hstack(images[:6])[..., None].repeat(3, -1)]
    for classes in (labels.clip(max=10), predicted):
        rows.append(np.where(border, 0.93, palette[np.hstack(classes[:6])]))
    axes.imshow(np.vstack(rows))
    axes.set_yticks((np.arange(3) + 0.5) * segmentation.SIDE, ["scene", "labels", "predicted"])
    axes.set(xticks=[], title="Held-out pixels: a colour per digit, borders ignored")


def draw_words(axes: Axes, model: lossext.models.Word2Vec) -> None:
    words = [
        each
        for word in ("integer", "exception", "left")
        for each in (word, *dict(model.nearest(word, k=4)))
    ]
    shown = model.vectors[[model.vocabulary.index(word) for word in words]]
    shown /= np.linalg.norm(shown, axis=1, keepdims=True)
    axes.imshow(shown @ shown.T, cmap="Blues", aspect="auto")
    axes.set_yticks(range(len(words)), words)
    axes.set(xticks=[], title="Three words and their nearest, by cosine")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", default="demo.png")
    picture, start, info = parser.parse_args().picture, time.monotonic(), lossext.runtime_info()
    print(f"lossext: {info['isa']} kernels on {info['threads']} threads")
    figure = Figure(figsize=(12, 7.5), layout="constrained")
    scenes, words, regression, speed = figure.subplots(2, 2).flat

    print("\nSegmentation, with a resized CrossEntropyLoss")
    draw_scenes(scenes, *segmentation.train())

    print("\nWord vectors, with Word2Vec")
    draw_words(words, word_vectors.demonstrate())

    print("\nA robust regression, by Newton steps")
    targets, predictions = robust_regression.train()
    for name, predicted in predictions.items():
        regression.scatter(targets, predicted, s=12, label=name)
    regression.axline((100, 100), slope=1, color="grey", linestyle=":")
    regression.set(title="Trained on mistyped targets", xlabel="true", ylabel="predicted")
    regression.legend()

    print("\nSpeed beside plain NumPy")
    ratios = beside_numpy.measure()
    bars = speed.barh([name.replace(", ", "\n") for name in ratios], list(ratios.values()))
    speed.bar_label(bars, fmt="%.1fx", label_type="center", color="white")
    speed.set(title="Times as fast as plain NumPy")

    figure.savefig(picture, dpi=90)
    print(f"\nSaved {picture}, after {time.monotonic() - start:.0f} s")


if __name__ == "__main__":
    main()

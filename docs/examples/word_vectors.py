"""Learn word vectors from the documentation bundled with Python, through sparse gradients.

The mean vector of a word's neighbours has to tell that word from words drawn at random.
"""

import re
from collections import Counter
from pydoc_data.topics import topics

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import lossext

WIDTH, REACH, CANDIDATES, BATCH = 64, 3, 8, 512
PADDING = 0


def read_text() -> tuple[list[str], np.ndarray, np.ndarray]:
    """The vocabulary, then windows of words to train on and from held-out paragraphs."""
    text = "\n\n".join(topics.values()).lower()
    # Topics repeat each other's paragraphs, which must not land on both sides.
    paragraphs = dict.fromkeys(tuple(re.findall("[a-z]{2,}", part)) for part in text.split("\n\n"))
    counts = Counter(word for paragraph in paragraphs for word in paragraph)
    words = ["", *(word for word, count in counts.most_common() if count >= 5)]
    ids = {word: k for k, word in enumerate(words)}
    parts: tuple[list[int], list[int]] = [PADDING] * REACH, [PADDING] * REACH
    for k, paragraph in enumerate(paragraphs):
        parts[k % 10 == 0].extend([ids[w] for w in paragraph if w in ids] + [PADDING] * REACH)
    windows = [sliding_window_view(part, 2 * REACH + 1) for part in parts]
    return words, *(part[part[:, REACH] != PADDING] for part in windows)


def train(epochs: int = 12) -> tuple[list[str], np.ndarray, list[float]]:
    """Returns the words, their vectors, and the held-out accuracy after each epoch."""
    rng = np.random.default_rng(0)
    words, training, held_out = read_text()
    inputs = rng.standard_normal((len(words), WIDTH), np.float32) / WIDTH
    outputs = np.zeros_like(inputs)
    optimizers = lossext.optim.Adagrad(inputs, lr=0.1), lossext.optim.Adagrad(outputs, lr=0.1)
    loss = lossext.BCEWithLogitsLoss()
    is_true_word = np.arange(CANDIDATES) == 0

    def forward(windows: np.ndarray) -> tuple[np.ndarray, ...]:
        context = np.delete(windows, REACH, axis=1)
        candidates = rng.choice(training[:, REACH], (len(windows), CANDIDATES))
        candidates[:, 0] = windows[:, REACH]
        mean = lossext.embedding_bag(context, inputs, padding_idx=PADDING)
        rows = lossext.embedding(candidates, outputs)
        return context, candidates, mean, rows, np.einsum("bd,bcd->bc", mean, rows)

    accuracies = []
    for epoch in range(1, epochs + 1):
        for windows in np.array_split(rng.permutation(training), len(training) // BATCH):
            context, candidates, mean, rows, scores = forward(windows)
            value, d_scores = loss.value_and_grad(scores, is_true_word)
            d_mean, d_rows = (
                np.einsum("bc,bcd->bd", d_scores, rows),
                d_scores[..., None] * mean[:, None],
            )
            optimizers[0].step(
                lossext.embedding_bag_backward(d_mean, context, inputs, padding_idx=PADDING)
            )
            optimizers[1].step(lossext.embedding_backward(d_rows, candidates, len(words)))
        scores = forward(held_out)[-1]
        accuracies.append(np.mean(scores[:, 0] > scores[:, 1:].max(1)))
        if epoch % 3 == 0:
            print(f"  epoch {epoch:2}: loss {value:.3f}", flush=True)

    print(f"  held-out words picked from {CANDIDATES} candidates: {accuracies[-1]:.1%}")
    unit = inputs / np.linalg.norm(inputs, axis=1, keepdims=True)
    for word in ("integer", "exception", "left"):
        nearest = np.argsort(-unit @ unit[words.index(word)])[1:5]
        print(f"  nearest to {word!r}:", ", ".join(words[k] for k in nearest))
    return words, unit, accuracies


if __name__ == "__main__":
    train()

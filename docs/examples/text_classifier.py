"""A classifier in the style of fastText: a text is the mean of the vectors of its hashed n-grams.

Joulin et al., "Bag of Tricks for Efficient Text Classification", 2016.
"""

import inspect
from collections.abc import Sequence

import numpy as np
from sklearn.feature_extraction.text import HashingVectorizer

import lossext

# Words and pairs of words share this many rows, so there is no vocabulary to build.
HASHER = HashingVectorizer(n_features=2**18, ngram_range=(1, 2))
Tables = tuple[np.ndarray, np.ndarray]  # the n-grams' vectors, and the labels'


def train(texts: Sequence[str], labels: np.ndarray, epochs: int = 25, lr: float = 1.0) -> Tables:
    """`labels` are integers from 0 on."""
    rng, bags, width = np.random.default_rng(0), HASHER.transform(texts), 16
    ngrams = lossext.optim.SGD(rng.uniform(-1, 1, (HASHER.n_features, width)).astype("f") / width)
    classes = lossext.optim.SGD(np.zeros((labels.max() + 1, width), "f"))
    # With every label as a negative, this is the full softmax. With thousands of labels, draw a
    # few for each text from a Sampler.
    loss, negatives = lossext.SampledSoftmaxLoss(reduction="sum"), np.arange(labels.max() + 1)
    for epoch in range(epochs):
        ngrams.lr = classes.lr = lr * (1 - epoch / epochs)
        order = rng.permutation(len(labels))
        shuffled = bags[order]
        lossext.sampled_step(
            loss,
            ngrams,
            shuffled.indices,
            classes,
            labels[order],
            negatives,
            offsets=shuffled.indptr[:-1],
            batch_size=8,  # a batch's gradients add up, and the rate is high
        )
    return ngrams.weight, classes.weight


def predict(tables: Tables, texts: Sequence[str]) -> np.ndarray:
    bags = HASHER.transform(texts)
    means = lossext.embedding_bag(bags.indices, tables[0], bags.indptr[:-1], mode="mean")
    return lossext.top_k(means, tables[1], k=1)[0][:, 0]


def demonstrate() -> float:
    """Which part of SciPy does a function belong to, by the first paragraph of its docstring?"""
    from scipy import linalg, ndimage, optimize, signal, special, stats

    found = {
        inspect.cleandoc(doc).partition("Parameters")[0][:300]: label
        for label, module in enumerate([linalg, ndimage, optimize, signal, special, stats])
        for name in module.__all__
        if (doc := getattr(module, name).__doc__)
    }
    texts, labels = np.array(list(found)), np.array(list(found.values()))
    held_out = np.arange(len(labels)) % 5 == 0
    tables = train(texts[~held_out], labels[~held_out])
    accuracy = np.mean(predict(tables, texts[held_out]) == labels[held_out])
    commonest = np.bincount(labels).max() / len(labels)
    print(f"held-out texts: {accuracy:.1%} right, and {commonest:.1%} by the commonest label")
    return float(accuracy)


if __name__ == "__main__":
    demonstrate()

"""Learn skip-gram word vectors from a UTF-8 text file, and write them in word2vec's text format.

Without a file, it reads the documentation that is bundled with Python.
"""

import argparse
import re
from collections import Counter
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from tqdm import tqdm

import lossext

WIDTH, WINDOW, NEGATIVES, RATE = 64, 5, 5, 0.025
SHARING = 8  # neighbouring pairs with the same negatives, which saves fetching their rows
FEWEST = 5  # a word that occurs less often gets no vector
PIECE = 20_000  # tokens whose pairs are held at a time


def bundled_text() -> str:
    """Topics repeat each other's paragraphs, which would also land among the held-out ones."""
    return "\n\n".join(dict.fromkeys("\n\n".join(topics.values()).split("\n\n")))


def tokenize(text: str) -> tuple[list[str], np.ndarray]:
    """The vocabulary, commonest first, and the text as places in it."""
    words = re.findall(r"\w+", text.lower())
    vocabulary = [word for word, count in Counter(words).most_common() if count >= FEWEST]
    if len(vocabulary) < 2:
        raise SystemExit(f"The text needs two or more words that occur at least {FEWEST} times.")
    ids = {word: k for k, word in enumerate(vocabulary)}
    return vocabulary, np.array([ids[word] for word in words if word in ids])


def train(tokens: np.ndarray, rows: int, epochs: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the words' vectors, and the vectors that score them as contexts."""
    counts = np.bincount(tokens, minlength=rows).clip(min=1)
    rarity = 1e-3 * len(tokens) / counts
    keep = np.sqrt(rarity) + rarity  # word2vec's way to thin out common words
    vectors = (np.random.default_rng(0).random((rows, WIDTH), np.float32) - 0.5) / WIDTH

    words, contexts = lossext.optim.SGD(vectors), lossext.optim.SGD(np.zeros_like(vectors))
    loss, sampler = lossext.NegativeSamplingLoss(reduction="sum"), lossext.Sampler(counts)
    pieces = epochs * np.array_split(tokens, len(tokens) // PIECE + 1)
    for done, piece in enumerate(tqdm(pieces, "  word vectors")):
        words.lr = contexts.lr = RATE * (1 - done / len(pieces))
        centres, near = lossext.window_pairs(piece, window=WINDOW, keep=keep, seed=done)
        negatives = sampler.draw((len(near) // SHARING + 1, NEGATIVES)).repeat(SHARING, 0)
        lossext.sampled_step(loss, words, near, contexts, centres, negatives[: len(near)])
    return vectors, contexts.weight


def accuracy(vectors: np.ndarray, contexts: np.ndarray, tokens: np.ndarray) -> float:
    """How often a word's neighbour scores above a word from elsewhere in the text."""
    centres, near = lossext.window_pairs(tokens, window=2)
    others = np.random.default_rng(0).permutation(near)
    margins = (vectors[centres] * (contexts[near] - contexts[others])).sum(1)
    return float(np.mean(margins[near != others] > 0))


def nearest(word: str, vocabulary: list[str], vectors: np.ndarray) -> list[str]:
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return [vocabulary[k] for k in np.argsort(-unit @ unit[vocabulary.index(word)])[1:5]]


def write(path: Path, vocabulary: list[str], vectors: np.ndarray) -> None:
    with path.open("w", encoding="utf-8") as file:
        print(*vectors.shape, file=file)
        for word, vector in zip(vocabulary, vectors, strict=True):
            print(word, *vector, file=file)


def demonstrate(epochs: int = 20) -> tuple[list[str], np.ndarray, float]:
    """On the bundled text, with every tenth run of 100 words held out."""
    vocabulary, tokens = tokenize(bundled_text())
    held_out = np.arange(len(tokens)) // 100 % 10 == 0
    vectors, contexts = train(tokens[~held_out], len(vocabulary), epochs)
    found = accuracy(vectors, contexts, tokens[held_out])
    print(f"  held-out neighbours told from random words: {found:.1%}")
    for word in ("integer", "exception", "left"):
        print(f"  nearest to {word!r}:", ", ".join(nearest(word, vocabulary, vectors)))
    return vocabulary, vectors, found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", type=Path)
    parser.add_argument("--output", type=Path, default="vectors.txt")
    parser.add_argument("--epochs", type=int, default=5)
    args = parser.parse_args()
    vocabulary, tokens = tokenize(args.text.read_text("utf-8") if args.text else bundled_text())
    write(args.output, vocabulary, train(tokens, len(vocabulary), args.epochs)[0])
    print(f"Wrote {len(vocabulary)} vectors to {args.output}")


if __name__ == "__main__":
    main()

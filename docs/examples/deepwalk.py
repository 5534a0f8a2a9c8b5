"""DeepWalk: a vector for each node of a graph, from word2vec on random walks.

Perozzi, Al-Rfou and Skiena, "DeepWalk: Online Learning of Social Representations", 2014.
"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from lossext.models import Word2Vec


def random_walks(graph: csr_array, per_node: int = 10, length: int = 40) -> Iterator[np.ndarray]:
    """`graph` is a symmetric adjacency matrix. Each step goes to any neighbour alike."""
    rng, degrees = np.random.default_rng(0), np.diff(graph.indptr)
    for _ in range(per_node):
        steps = [rng.permutation(np.flatnonzero(degrees))]
        while len(steps) < length:
            here = steps[-1]
            steps.append(graph.indices[graph.indptr[here] + rng.integers(degrees[here])])
        yield from np.transpose(steps)


def embed(graph: csr_array, width: int = 32) -> np.ndarray:
    """A row for each node. It is 0 for a node without edges."""
    model = Word2Vec(width, min_count=1, subsample=0, epochs=1).fit(random_walks(graph))
    vectors = np.zeros((graph.shape[0], width), np.float32)
    vectors[model.vocabulary] = model.vectors
    return vectors


def demonstrate() -> float:
    """On a graph of the handwritten digits that look alike, with one label in twenty known."""
    from sklearn.datasets import load_digits
    from sklearn.linear_model import LogisticRegression
    from sklearn.neighbors import kneighbors_graph

    images, digits = load_digits(return_X_y=True)
    edges = csr_array(kneighbors_graph(images, 5))
    vectors, known = embed(edges + edges.T), np.arange(len(digits)) % 20 == 0
    classifier = LogisticRegression().fit(vectors[known], digits[known])
    accuracy = classifier.score(vectors[~known], digits[~known])
    print(f"the other nodes' digits, from their vectors: {accuracy:.1%} right")
    return accuracy


if __name__ == "__main__":
    demonstrate()

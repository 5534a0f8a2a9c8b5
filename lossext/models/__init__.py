"""Word vectors and a recommender, ready to fit. They need SciPy and tqdm.

They are written on lossext's public names alone, so each is also a start for a model of your own.
"""

from ._recommender import Recommender
from ._word2vec import Word2Vec

__all__ = ["Recommender", "Word2Vec"]

Recommender.__module__ = Word2Vec.__module__ = __name__  # which pickles hold

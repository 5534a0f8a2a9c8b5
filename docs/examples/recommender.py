"""Recommend movies from the ones that each user liked."""

import movies
import numpy as np
from scipy.sparse import csr_array

from lossext.models import Recommender


def recommend(liked: csr_array) -> np.ndarray:
    ids, _ = Recommender().fit(liked).recommend(np.arange(liked.shape[0]), k=10)
    return ids


if __name__ == "__main__":
    movies.report(recommend)

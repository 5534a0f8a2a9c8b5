"""Pickles of Word2Vec and Recommender of earlier releases.

Run this file as a script to record a new release. The files of earlier ones never change.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

from lossext.models import Recommender, Word2Vec

STORED = Path(__file__).parent / "stored"
CORPUS = [["the", tree, "has", "leaves"] for tree in ("oak", "elm", "érable")] * 50
INTERACTIONS = scipy.sparse.csr_array(np.arange(60).reshape(6, 10) % 7 < 2)


def answers(model):
    if isinstance(model, Word2Vec):
        return tuple(zip(*model.nearest("oak", 3), strict=True))
    return model.recommend([0, 5], 3)


@pytest.mark.parametrize("file", sorted(STORED.glob("models-*.pickle")), ids=lambda f: f.stem)
def test_stored_models_answer_the_same_and_train_on(file):
    for stored, data, (names, scores) in pickle.loads(file.read_bytes()):
        model = pickle.loads(stored)
        np.testing.assert_array_equal(answers(model)[0], names)
        np.testing.assert_allclose(answers(model)[1], scores, rtol=1e-5)
        trained = answers(model.partial_fit(data))[1]
        assert np.isfinite(trained).all()
        assert not np.allclose(trained, scores)


if __name__ == "__main__":
    words = {"width": 4, "subsample": 0, "progress": False}
    fits = [
        (Word2Vec(**words), CORPUS),
        (Word2Vec(**words, cbow=True), CORPUS),
        (Recommender(width=4, progress=False), INTERACTIONS),
    ]
    with open(STORED / f"models-{sys.argv[1]}.pickle", "xb") as file:
        pickle.dump([(pickle.dumps(m.fit(data)), data, answers(m)) for m, data in fits], file)

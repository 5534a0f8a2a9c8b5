"""Pickles of the boosting estimators of earlier releases.

Run this file as a script to record a new release. The files of earlier ones never change.
"""

import gzip
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from support.boosters import booster

import lossext as lx
from lossext.boosting import Classifier, Regressor

STORED = Path(__file__).parent / "stored"


def fitted_models():
    rng = np.random.default_rng(0)
    x = rng.random((90, 2))
    y, kinds = 150 + 40 * x[:, 0] + rng.normal(size=90), np.array(["a", "b", "c"])
    two, three = kinds[(x[:, 0] > 0.7) * 1], kinds[(3 * x[:, 0] ** 2).astype(int)]
    others = {
        "LightGBM": [{"boosting_type": "dart"}, {"linear_tree": True}],
        "XGBoost": [{"booster": "dart", "rate_drop": 0.5}, {"booster": "gblinear"}],
    }
    for library, kinds_of_model in others.items():
        for kind, loss, labels, options in [
            (Regressor, lx.PinballLoss(quantile=0.9), y, {}),
            (Regressor, lx.TweedieLoss(), y, {}),
            *[(Regressor, lx.MSELoss(), y, options) for options in kinds_of_model],
            (Classifier, lx.SigmoidFocalLoss(), two, {}),
            (Classifier, lx.MSELoss(), two, {}),
            (Classifier, lx.CrossEntropyLoss(), two, {}),
            (Classifier, lx.SoftmaxFocalLoss(), three, {}),
        ]:
            model = kind(booster(library, kind.__name__, n_estimators=3, **options), loss)
            yield model.fit(x, labels, eval_set=[(x[:30], labels[:30])]), x[:10]
        for loss, labels in [(lx.HuberLoss(), np.c_[y, -y]), (lx.CustomLoss(normal), y)]:
            model = Regressor(booster(library, "Regressor", n_estimators=3), loss)
            yield model.fit(x, labels), x[:10]


def normal(mean, log_scale, target):
    return ((target - mean) * np.exp(-log_scale)) ** 2 / 2 + log_scale


def predictions(model, x):
    return getattr(model, "predict_proba", model.predict)(x)


@pytest.mark.parametrize("file", sorted(STORED.glob("boosters-*.gz")), ids=lambda f: f.stem)
@pytest.mark.filterwarnings("ignore:.*(serialized model|Trying to unpickle|is deprecated)")
def test_stored_estimators_predict_the_same_and_become_native(file):
    for stored, x, expected, labels in pickle.loads(gzip.decompress(file.read_bytes())):
        model = pickle.loads(stored)
        for each in (model, pickle.loads(pickle.dumps(model))):
            assert predictions(each, x) == pytest.approx(expected, rel=2e-6)
        assert b"lossext" not in pickle.dumps(model.estimator_)
        if isinstance(model, Classifier):
            assert list(model.predict(x)) == list(labels)
        else:
            assert model.estimator_.predict(x) == pytest.approx(expected, rel=2e-6)


if __name__ == "__main__":
    records = [(pickle.dumps(m), x, predictions(m, x), m.predict(x)) for m, x in fitted_models()]
    with gzip.open(STORED / f"boosters-{sys.argv[1]}.pickle.gz", "xb") as file:
        pickle.dump(records, file)

"""The examples in the manual do what they say."""

import runpy
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

EXAMPLES = Path(__file__).parents[2] / "docs/examples"


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def test_newton_cg_reaches_scikit_learns_coefficients():
    x, y = load_iris(return_X_y=True)
    theirs = LogisticRegression(fit_intercept=False, solver="newton-cholesky", tol=1e-12).fit(x, y)
    np.testing.assert_allclose(example("newton_cg")["fit"](x, y), theirs.coef_, atol=1e-6)


def test_the_per_pixel_classifier_learns():
    _, labels, predicted = example("segmentation")["train"](steps=400)
    assert np.mean((predicted == labels)[labels < 10]) > 0.6


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_the_click_model_resumes_exactly_and_loses_under_1_percent_in_half_precision(tmp_path):
    train = example("clicks")["train"]
    train.__globals__["load"] = cache(train.__globals__["load"])
    whole = train(2)
    assert whole > 0.78
    train(1, tmp_path)
    assert train(2, tmp_path) == whole
    for dtype in (torch.float16, torch.bfloat16):
        assert train(2, dtype=dtype) == pytest.approx(whole, rel=0.01)


def test_the_robust_regression_beats_least_squares():
    targets, predictions = example("robust_regression")["train"]()
    errors = {name: np.abs(found - targets).mean() for name, found in predictions.items()}
    assert errors["LogCoshLoss"] < 55 < 200 < errors["MSELoss"]

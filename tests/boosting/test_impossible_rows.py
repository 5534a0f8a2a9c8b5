"""A row whose loss is not finite is named."""

import numpy as np
import pytest
from sklearn.datasets import load_diabetes
from support.boosters import booster, each_library

import lossext as lx
from lossext.boosting import Regressor

X, Y = load_diabetes(return_X_y=True)


def laplace_of_ratio(centre, scale, target, divisor):
    """It is not finite for any row at a scale of 0."""
    return abs(target / divisor - centre) / scale + np.log(scale)


@each_library
@pytest.mark.parametrize("held_out", [False, True])
@pytest.mark.parametrize(
    ("formula", "names", "values"),
    [
        (lambda x, t: (x - t) ** 2 / t, [], "target=0"),
        (laplace_of_ratio, ["divisor"], "target=0, divisor=0"),
    ],
)
def test_impossible_rows_are_named(library, held_out, formula, names, values):
    def rows(y):
        return y, {"data": dict.fromkeys(names, np.sqrt(y))}

    is_possible = ~np.isin(np.arange(len(Y)), [7, 300])
    (good, of_good), (bad, of_bad) = rows(Y), rows(Y * is_possible)
    model = Regressor(booster(library, n_estimators=2), lx.CustomLoss(formula))
    where = r"eval_set\[0\]" if held_out else "y"
    with pytest.raises(ValueError, match=rf"on {where} .* 2 of the 442 .* row 7, with {values}\."):
        if held_out:
            model.fit(X, good, **of_good, eval_set=[(X, bad, of_bad)])
        model.fit(X, bad, **of_bad)
    assert np.isfinite(model.fit(X, bad, is_possible, **of_bad).predict(X)).all()

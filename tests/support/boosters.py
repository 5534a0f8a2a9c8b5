"""LightGBM's and XGBoost's estimators, and their predictions for rows that they have not seen."""

import lightgbm
import numpy as np
import pytest
import xgboost
from sklearn.model_selection import KFold

each_library = pytest.mark.parametrize("library", ["LightGBM", "XGBoost"])


def booster(library, kind="Regressor", **options):
    if library == "LightGBM":
        return getattr(lightgbm, f"LGBM{kind}")(verbose=-1, n_jobs=1, **options)
    return getattr(xgboost, f"XGB{kind}")(n_jobs=1, **options)


def held_out(model, x, y, method="predict"):
    folds = list(KFold(4, shuffle=True, random_state=0).split(x))
    found = [getattr(model.fit(x[seen], y[seen]), method)(x[rest]) for seen, rest in folds]
    return np.concatenate(found)[np.argsort(np.concatenate([rest for _, rest in folds]))]

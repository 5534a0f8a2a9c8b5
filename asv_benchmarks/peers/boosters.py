"""Whole fits through `lossext.boosting`, beside the libraries' own objectives."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

import lossext

Fit = Callable[[], list[np.ndarray]]


@dataclass
class Boosting:
    """100 rounds on a million rows of 20 features, with default options."""

    library: str
    loss: lossext.Loss
    objective: str
    options: dict[str, float] = field(default_factory=dict)

    def checked_fits(self) -> tuple[Fit, Fit]:
        """Refitted leaves give another model than the library's, which must be no worse."""
        ours, theirs = self.fits()
        assert ours()[0] < 1.01 * theirs()[0], "the peer's model is better"
        return ours, theirs

    def fits(self) -> tuple[Fit, Fit]:
        """Ours and the built-in one. Each gives its loss on some rows that it has not seen."""
        import lightgbm
        import xgboost

        rng, seen = np.random.default_rng(0), 1_000_000
        x = rng.random((seen + 20_000, 20), np.float32)
        y = np.exp(x[:, :5].sum(1) / 2 + x[:, 5] * x[:, 6]) * rng.gamma(4, 0.25, len(x))
        estimator = xgboost.XGBRegressor(objective=self.objective, **self.options)
        if self.library == "LightGBM":
            estimator = lightgbm.LGBMRegressor(objective=self.objective, verbose=-1, **self.options)
        link = np.log if isinstance(self.loss, lossext.TweedieLoss) else np.asarray

        def fit(model: lightgbm.LGBMRegressor) -> list[np.ndarray]:
            predicted = model.fit(x[:seen], y[:seen]).predict(x[seen:])
            return [self.loss(link(predicted), y[seen:])]

        return lambda: fit(lossext.boosting.Regressor(estimator, self.loss)), lambda: fit(estimator)


_DECILE = lossext.PinballLoss(quantile=0.9)
_PERCENTAGE = lossext.CustomLoss(lambda x, t: abs(x - t) / np.maximum(t, 1))
BOOSTING = {
    "LightGBM fit, squared error": Boosting("LightGBM", lossext.MSELoss(), "l2"),
    "XGBoost fit, squared error": Boosting("XGBoost", lossext.MSELoss(), "reg:squarederror"),
    "LightGBM fit, Huber": Boosting("LightGBM", lossext.HuberLoss(delta=0.9), "huber"),
    "LightGBM fit, a custom percentage error": Boosting("LightGBM", _PERCENTAGE, "mape"),
    "LightGBM fit, Tweedie": Boosting("LightGBM", lossext.TweedieLoss(), "tweedie"),
    "XGBoost fit, Tweedie": Boosting("XGBoost", lossext.TweedieLoss(), "reg:tweedie"),
    "LightGBM fit, ninth decile": Boosting("LightGBM", _DECILE, "quantile", {"alpha": 0.9}),
    "XGBoost fit, ninth decile": Boosting(
        "XGBoost", _DECILE, "reg:quantileerror", {"quantile_alpha": 0.9}
    ),
}

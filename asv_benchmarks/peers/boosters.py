"""Whole fits through `lossext.boosting`, beside the libraries' own objectives."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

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
    peer: str = "its own objective"
    target: float | None = 0.7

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


def _normal(mean: Any, log_scale: Any, target: Any) -> Any:
    return ((target - mean) * np.exp(-log_scale)) ** 2 / 2 + log_scale


@dataclass
class TwoOutputs:
    """A normal mean and spread, in 100 rounds on 20 features."""

    library: str
    rows: int = 200_000
    peer: str = "its own objective"
    target: float | None = 0.7

    def checked_fits(self) -> tuple[Fit, Fit]:
        ours, theirs = self.fits()
        assert ours()[0] < theirs()[0] + 0.02, "the peer's held-out likelihood is better"
        return ours, theirs

    def fits(self) -> tuple[Fit, Fit]:
        """The library fits the mean, and then the absolute residuals. Beside NGBoost, both sides
        have its trees of depth 3, and the libraries' rate of 0.1."""
        import lightgbm
        import xgboost

        rng, seen, loss = np.random.default_rng(0), self.rows, lossext.CustomLoss(_normal)
        x = rng.random((seen + 20_000, 20), np.float32)
        y = rng.normal(x[:, :5].sum(1) + x[:, 5] * x[:, 6], np.exp(x[:, 7] + x[:, 8] - 2))
        estimator = xgboost.XGBRegressor(learning_rate=0.1)
        if self.library == "LightGBM":
            depth = 3 if self.peer == "NGBoost" else -1
            estimator = lightgbm.LGBMRegressor(max_depth=depth, verbose=-1)

        def ours() -> list[np.ndarray]:
            model = lossext.boosting.Regressor(estimator, loss).fit(x[:seen], y[:seen])
            return [loss(*model.predict(x[seen:]).T, y[seen:])]

        def two_fits() -> list[np.ndarray]:
            mean = estimator.fit(x[:seen], y[:seen]).predict(x)
            size = estimator.fit(x[:seen], abs(y - mean)[:seen]).predict(x[seen:]).clip(0.01)
            return [loss(mean[seen:], np.log(size * np.sqrt(np.pi / 2)), y[seen:])]

        def natural_gradient() -> list[np.ndarray]:
            from ngboost import NGBRegressor

            model = NGBRegressor(n_estimators=100, learning_rate=0.1, verbose=False, random_state=0)
            normal = model.fit(x[:seen], y[:seen]).pred_dist(x[seen:])
            return [loss(normal.loc, np.log(normal.scale), y[seen:])]

        return ours, natural_gradient if self.peer == "NGBoost" else two_fits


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
    "LightGBM fit, two outputs": TwoOutputs("LightGBM"),
    "XGBoost fit, two outputs": TwoOutputs("XGBoost"),
    "LightGBM fit, two outputs, 5,000 rows": TwoOutputs("LightGBM", 5000, "NGBoost", None),
}

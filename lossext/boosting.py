"""scikit-learn estimators that train LightGBM or XGBoost on any loss. They need scikit-learn."""

from ._boosting.estimators import Classifier, Regressor

__all__ = ["Classifier", "Regressor"]

Classifier.__module__ = Regressor.__module__ = __name__  # which pickles hold

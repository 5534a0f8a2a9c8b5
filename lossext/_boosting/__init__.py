"""Losses as objectives for LightGBM and XGBoost."""

from .objective import BoostingObjective, boosting_objective

__all__ = ["BoostingObjective", "boosting_objective"]

BoostingObjective.__module__ = __name__  # which pickles hold

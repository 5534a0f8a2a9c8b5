"""Multinomial logistic regression by SciPy's Newton-CG, beside scikit-learn's coefficients."""

from functools import lru_cache

import numpy as np
from scipy.optimize import minimize
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

import lossext


def fit(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The coefficients, one row per class, under a penalty of half their squared norm."""
    loss, shape = lossext.CrossEntropyLoss(reduction="sum"), (x.shape[1], y.max() + 1)

    def value_and_grad(w: np.ndarray) -> tuple[float, np.ndarray]:
        value, d_logits = loss.value_and_grad(x @ w.reshape(shape), y)
        return value + w @ w / 2, (x.T @ d_logits).ravel() + w

    @lru_cache(maxsize=1)  # SciPy asks for many products at each point
    def hessian_at(w: bytes) -> lossext.HessianOperator:
        return loss.hessian_operator(x @ np.frombuffer(w).reshape(shape), y)

    def product(w: np.ndarray, v: np.ndarray) -> np.ndarray:
        return (x.T @ (hessian_at(w.tobytes()) @ (x @ v.reshape(shape)))).ravel() + v

    start = np.zeros(shape).ravel()
    result = minimize(value_and_grad, start, method="Newton-CG", jac=True, hessp=product, tol=1e-10)
    return result.x.reshape(shape).T


if __name__ == "__main__":
    x, y = load_wine(return_X_y=True)
    theirs = LogisticRegression(fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    difference = fit(scale(x), y) - theirs.fit(scale(x), y).coef_
    print(f"largest difference from scikit-learn's coefficients: {np.abs(difference).max():.0e}")

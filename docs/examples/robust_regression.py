"""Fit scikit-learn's diabetes data by Newton steps, with a sixth of the targets mistyped."""

import numpy as np
from sklearn.datasets import load_diabetes

import lossext


def newton(loss: lossext.Loss, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    weights = np.zeros(x.shape[1])
    for step in range(50):
        value, grad_scores = loss.value_and_grad(x @ weights, y)
        gradient = x.T @ grad_scores
        print(f"    step {step}: loss {value:.6f}, gradient {np.linalg.norm(gradient):.0e}")
        if np.linalg.norm(gradient) < 1e-7:
            break
        hessian = loss.hessian_diagonal(x @ weights, y)
        move = np.linalg.solve(x.T * hessian @ x, gradient)
        while loss(x @ (weights - move), y) > value:
            move /= 2
        weights -= move
    return weights


def train() -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Returns the held-out targets, and each loss's predictions."""
    x, y = load_diabetes(return_X_y=True)
    x, y = np.column_stack([x / x.std(0), np.ones(len(x))]), y / 100
    held_out = np.arange(len(y)) % 4 == 0
    typed = y[~held_out]
    typed[::6] *= 10
    predictions = {}
    for loss in (lossext.MSELoss(), lossext.LogCoshLoss()):
        name = type(loss).__name__
        print(f"  {name}")
        predictions[name] = 100 * x[held_out] @ newton(loss, x[~held_out], typed)
        error = lossext.L1Loss()(predictions[name], 100 * y[held_out])
        print(f"    held-out mean absolute error: {error:.1f}")
    return 100 * y[held_out], predictions


if __name__ == "__main__":
    train()

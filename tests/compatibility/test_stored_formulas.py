"""The pickles of CustomLoss."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import lossext as lx


def test_format_1_opens():
    loss = pickle.loads((Path(__file__).parent / "stored/custom-loss-1.pickle").read_bytes())
    assert loss == lx.CustomLoss(
        lambda x, t: np.where(x > t, 3, 1) * np.log1p((x - t) ** 2), reduction="sum"
    )
    assert loss.grad(input=[1.0, -1.0], target=0).tolist() == [3, -1]


def test_a_later_format_is_refused():
    loss = lx.CustomLoss(lambda x, t: x - t)
    with pytest.raises(ValueError, match="format 3, which needs a later lossext"):
        loss.__setstate__(loss.__getstate__() | {"format_version": 3})

"""Absurd sizes are refused at once, and sound ones take time in proportion."""

import sys

import numpy as np
import pytest

import lossext as lx

TABLE, ONE = np.ones((2, 1), np.float32), np.float32(1)
MANY, ROWS = np.broadcast_to(0, 2**39), np.broadcast_to(ONE, (2**39, 1))
WINDOWS = np.lib.stride_tricks.sliding_window_view(np.zeros(2**20, np.int8), 2**19)


def tables():
    return lx.Tables({"a": (2, 1)}, optimizer=lx.optim.SGD)


@pytest.mark.parametrize(
    "call",
    [
        lambda: lx.embedding(MANY, TABLE),
        lambda: lx.embedding(MANY, TABLE[:, :0]),
        lambda: lx.embedding_backward(ROWS, MANY, 2),
        lambda: lx.embedding_renorm(TABLE, MANY, 1),
        lambda: lx.embedding_bag(MANY[None], TABLE),
        lambda: lx.embedding_bag(WINDOWS, TABLE),
        lambda: lx.embedding_bag(MANY, TABLE, [0], per_sample_weights=ROWS[:, 0]),
        lambda: lx.embedding_bag([0], TABLE, MANY),
        lambda: lx.embedding_bag(np.zeros((2**39, 0), int), TABLE[:, :0]),
        lambda: lx.embedding_bag_backward([[1]], MANY[None], TABLE),
        lambda: lx.SparseRows(MANY, ROWS, (2**40, 1)),
        lambda: tables().lookup({"a": MANY}),
        lambda: tables().lookup({"a": (MANY, [0])}),
        lambda: tables().step([[1]], {"a": MANY[None]}),
    ],
)
def test_a_huge_view_of_ids_is_refused(call):
    with pytest.raises(ValueError, match=r"limit of 2\*\*32 ids"):
        call()


def test_many_tables_take_work_in_proportion(tmp_path):
    def calls(count):
        made = [0]

        def note(*_):
            made[0] += 1

        sys.setprofile(note)
        try:
            many = lx.Tables({f"t{k}": (2, 2) for k in range(count)}, optimizer=lx.optim.Adagrad)
            features = {name: np.zeros(len(many.weights[name]), int) for name in many.columns}
            many.step(many.lookup(features), features)
            many.save(tmp_path / "file")
            lx.Tables.load(tmp_path / "file")
        finally:
            sys.setprofile(None)
        return made[0]

    assert calls(300) < 10.5 * calls(30)

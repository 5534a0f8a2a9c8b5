"""`Tables` of 0.2.0 that have modes and no optimizers. test_compatibility.py has trained ones."""

import pickle
from pathlib import Path

import pytest

import lossext as lx

STORED = Path(__file__).parent / "stored"
FILE = STORED / "untrained-tables-0.2.0.lossext"


@pytest.mark.parametrize(
    "load",
    [
        lambda: lx.Tables.load(FILE),
        lambda: lx.Tables.load(FILE, mmap=True),
        lambda: pickle.loads(FILE.with_suffix(".pickle").read_bytes()),
    ],
    ids=["file", "mapped", "pickle"],
)
def test_they_open_without_padding_and_save_again(load, tmp_path):
    (tables := load()).save(tmp_path / "again")
    features = {"a": [[0, 1]], "b": [[0, 1]], "best": [[0, 1]]}
    for each in (tables, lx.Tables.load(tmp_path / "again")):
        assert each.lookup(features).tolist() == [[2, -3, 30, 3, -2]]
        assert not each.optimizers
        with pytest.raises(IndexError, match="Index -1"):
            each.lookup(features | {"a": [-1]})

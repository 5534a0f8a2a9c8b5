"""The rules of `make regressions`, and the history that it reads."""

import importlib
from pathlib import Path
from types import ModuleType

import pytest

MSE, SMALL_MSE = "instructions.track_mse", "instructions.track_small_mse"


@pytest.fixture
def regressions(monkeypatch: pytest.MonkeyPatch) -> ModuleType:
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "asv_benchmarks")
    return importlib.import_module("regressions")


@pytest.mark.parametrize(
    ("count", "failed"), [(0.5, []), (1.049, []), (1.05, ["MSE"]), (None, ["MSE"])]
)
def test_a_headline_fails_if_it_rises_or_breaks(
    regressions: ModuleType, count: float | None, failed: list[str]
) -> None:
    before = dict.fromkeys(regressions.NAMES, 1.0)
    assert regressions.judge(before, before | {MSE: count}, set(before)) == failed


def test_a_rise_passes_where_it_is_not_judged(regressions: ModuleType) -> None:
    before = dict.fromkeys(regressions.NAMES, 1.0)
    assert regressions.judge(before, before | {SMALL_MSE: 2.0}, {MSE}) == []


@pytest.mark.parametrize(
    ("other", "judged"),
    [
        ({}, {MSE, SMALL_MSE}),
        ({"numpy": "1.0"}, {MSE}),
        ({"compiler": "GCC 1.0"}, set()),
        ({"isa": "riscv64"}, set()),
    ],
)
def test_other_tools_narrow_what_is_judged(
    regressions: ModuleType, other: dict[str, str], judged: set[str]
) -> None:
    stored = regressions.history.records()[-1].tools
    assert regressions.comparable(stored, stored | other) & {MSE, SMALL_MSE} == judged


def test_the_history_has_every_headline_and_release(regressions: ModuleType) -> None:
    history = regressions.history
    records = history.records()
    assert regressions.NAMES.keys() <= records[-1].values.keys()
    assert set(history.read(history.RELEASES).values()) <= {each.commit for each in records}

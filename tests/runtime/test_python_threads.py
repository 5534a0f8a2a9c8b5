"""Many Python threads on one object. Without the GIL they all run at once; with it, they switch as
often as Python allows."""

import pickle
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Barrier

import numpy as np
import pytest
from scipy import sparse
from support.helpers import assert_same_bits, printed

import lossext as lx
from lossext.models import Recommender, Word2Vec

THREADS = 16


def at_once(work):
    barrier, interval = Barrier(THREADS), sys.getswitchinterval()

    def start(thread):
        barrier.wait(60)
        return work(thread)

    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(start, range(THREADS)))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="has a GIL")
def test_no_compiled_module_turns_the_gil_on():
    code = """
import importlib, pkgutil, sys, lossext
for each in pkgutil.walk_packages(lossext._kernels.__path__, "lossext._kernels."):
    importlib.import_module(each.name)
print(sys._is_gil_enabled())
"""
    assert printed(code, PYTHON_GIL="") == ["False"]


@pytest.mark.parametrize("rows", [5, 300])
@pytest.mark.parametrize(
    "make",
    [
        lx.HuberLoss,
        lx.CrossEntropyLoss,
        lambda: lx.DiceLoss() + 0.5 * lx.SoftmaxFocalLoss(),
        lambda: lx.CustomLoss(lambda x, t: np.log1p((x - t) ** 2)),
    ],
    ids=["pointwise", "rowwise", "sum", "custom"],
)
def test_the_first_calls_of_a_loss(make, rows, rng):
    """They make the plans and programs that later calls share."""
    x, t = rng.random((2, rows, 400))

    def calls(loss):
        return *loss.value_and_grad(x, t), loss.hvp(x, t, vector=t), loss.grad(x, t, wrt="target")

    expected = calls(make())
    for _ in range(3):
        assert_same_bits(expected, *at_once(lambda _, loss=make(): calls(loss)))  # noqa: B008


def test_no_step_of_an_optimizer_is_lost():
    table = np.zeros((50, 20), np.float32)
    optimizer = lx.optim.SGD(table, lr=1)
    gradient = lx.embedding_backward(np.ones_like(table), np.arange(50), 50)
    at_once(lambda _: [optimizer.step(gradient) for _ in range(200)])
    assert optimizer.steps == 200 * THREADS
    assert (table == -200 * THREADS).all()


def test_tables_are_stepped_read_and_saved_at_once(tmp_path):
    weights = {name: np.zeros((9, 4)) for name in "ab"}
    tables = lx.Tables(weights, optimizer=partial(lx.optim.SGD, lr=1))
    features = dict.fromkeys("ab", np.arange(9))

    def work(thread):
        for _ in range(50):
            tables.step(np.ones_like(tables.lookup(features)), features)
        tables.save(tmp_path / str(thread))
        return np.unique(lx.Tables.load(tmp_path / str(thread)).lookup(features))

    assert all(len(saved) == 1 for saved in at_once(work))
    assert (tables.lookup(features) == -50 * THREADS).all()


def test_a_sampler_deals_out_each_draw_once():
    sampler = lx.Sampler(np.ones(10**6), seed=1)
    expected = pickle.loads(pickle.dumps(sampler)).draw(THREADS * 200 * 5)
    drawn = at_once(lambda _: [sampler.draw(5) for _ in range(200)])
    np.testing.assert_array_equal(np.sort(drawn, None), np.sort(expected))


def test_no_fit_of_a_recommender_is_lost():
    model = Recommender(width=4, epochs=2, progress=False).fit(sparse.eye(THREADS + 1, 9))

    def work(thread):
        model.partial_fit(sparse.coo_array(([1], ([THREADS + 1 + thread], [thread % 9]))))
        return model.recommend(THREADS + 1 + thread, 9)[0]

    for thread, unseen in enumerate(at_once(work)):
        assert set(unseen) == {-1, *range(9)} - {thread % 9}
    assert model.user_vectors[THREADS + 1 :].any(1).sum() == THREADS


def test_word_vectors_are_read_while_they_are_fitted():
    model = Word2Vec(width=4, epochs=1, progress=False).fit([["a", "b"]] * 9)

    def work(thread):
        model.partial_fit([["a", thread]] * 9)
        return [len(model.nearest("a", 1)) for _ in range(20)]

    assert at_once(work) == [[1] * 20] * THREADS
    assert set(model.vocabulary) == {"a", "b", *range(THREADS)}


def test_the_number_of_threads_may_change_during_calls(rng):
    x, before = rng.random(300_000), lx.get_num_threads()

    def work(thread):
        lx.set_num_threads(1 + thread % 4)
        return lx.MSELoss().value_and_grad(x, 0)

    try:
        assert_same_bits(work(0), *at_once(work))
    finally:
        lx.set_num_threads(before)

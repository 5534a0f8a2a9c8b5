"""Leaks, a cap on memory, and sizes that are huge or absurd."""

import gc
import os
import platform
import sys
import tracemalloc
from functools import partial

import numpy as np
import pytest
from support.cases import CASES, each
from support.helpers import printed

import lossext as lx

needs_a_cap = pytest.mark.skipif(
    sys.platform != "linux" or "ASAN_OPTIONS" in os.environ,
    reason="needs RLIMIT_AS, under which AddressSanitizer cannot run",
)
clear_caches = getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache
huge = pytest.mark.skipif(
    not os.environ.get("LOSSEXT_HUGE_TESTS"), reason="needs LOSSEXT_HUGE_TESTS=1 and 10 GB"
)


def test_100_000_calls_leak_nothing(rng):
    x, t, table = rng.random((3, 6, 4))
    good, bad, optimizer = np.array([0, 3, 1, 1, 2, 0]), np.arange(3, 9), lx.optim.SparseAdam(table)
    softmax, binary, ctc = lx.CrossEntropyLoss(), lx.BCELoss(), lx.CTCLoss()
    on_labels = [
        lambda k: softmax.value_and_grad(x, k),
        lambda k: lx.NLLLoss().grad(x, k),
        lambda k: ctc.grad(x, k[1:3], 6, 2),
        lambda k: binary.hvp(t, k[:, None] / 3, vector=x),
        lambda k: lx.embedding(k, table),
        lambda k: lx.embedding_bag_backward(x[:1], k[None], table, mode="max"),
        lambda k: lx.embedding_renorm(table, k, 9.0),
        lambda k: optimizer.step(lx.embedding_backward(x, k, 6)),
    ]
    working = [
        *(partial(call, good) for call in on_labels),
        lambda: softmax.hessian_operator(x, t) @ x,
        lambda: binary.grad(x, t[0], wrt="target"),
    ]
    failing = [
        *(partial(call, bad) for call in on_labels),
        lambda: binary(x, t, sample_weight=-t),
        lambda: binary.grad(x, t, out=x),
    ]
    calls = working + failing

    def held_after(rounds):
        for _ in range(rounds):
            for call in working:
                call()
            for call in failing:
                with pytest.raises((IndexError, ValueError)):
                    call()
        gc.collect()
        clear_caches()  # which keep some thousands of attribute names
        return tracemalloc.get_traced_memory()[0], [*map(sys.getrefcount, (x, t, table, good, bad))]

    tracemalloc.start()
    before, after = held_after(100), held_after(100_000 // len(calls))
    tracemalloc.stop()
    assert after[1] == before[1]
    assert after[0] - before[0] < 20_000  # one float lost by one of the calls would be 120,000


CAPPED = """
import resource, numpy as np, lossext as lx
x, rows = np.ones((2**18, 64), np.float32), np.arange(2**18)
optimizer, gradient = lx.optim.SGD(x, lr=0.5), lx.SparseRows(rows, x.copy(), x.shape)
adam = lx.optim.SparseAdam(x)
state = adam.state_dict() | {"step": 5}
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**22, -1))
"""


@needs_a_cap
def test_a_call_that_cannot_allocate_changes_nothing():
    code = """
for call in [
    lambda: lx.MSELoss().grad(x, x),
    lambda: lx.CrossEntropyLoss().hessian_operator(x, rows[:1].repeat(len(x))),
    lambda: lx.DiceLoss()(x.reshape(1, -1), [0]),
    lambda: lx.embedding(rows, x),
    lambda: lx.embedding_backward(x, rows, len(x)),
    lambda: lx.embedding_renorm(x, rows, 0.1),
    lambda: (setattr(optimizer, "momentum", 0.9), optimizer.step(gradient)),
    lambda: adam.load_state_dict(state),
]:
    try:
        call()
    except MemoryError:
        print("refused")
resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
print(x.min(), x.max(), optimizer.state_dict()["step"], adam.state_dict()["step"])
"""
    assert printed(CAPPED + code) == ["refused"] * 8 + ["1.0", "1.0", "0", "0"]


@needs_a_cap
def test_a_call_that_cannot_start_its_threads_runs_on_one():
    code = "lx.set_num_threads(64); print(lx.MSELoss()(x, 3))"
    assert printed(CAPPED + code, OMP_NUM_THREADS="1") == ["4.0"]


@needs_a_cap
@pytest.mark.parametrize("stack", ["16M", "512M"])
def test_a_pool_that_shrank_cannot_end_the_process_when_it_grows(stack):
    shrink = """
import time, numpy as np, lossext as lx
for count in (8, 2):
    lx.set_num_threads(count)
    lx.MSELoss()(np.ones(2**20), 0)
time.sleep(0.2)  # for the spare workers to end
"""
    grow = "lx.set_num_threads(8); print(lx.MSELoss()(x, 3))"
    capped = CAPPED.replace("2**22", "2**22" if stack == "16M" else "2**27")
    assert printed(shrink + capped + grow, OMP_STACKSIZE=stack) == ["4.0"]


SMALL_STACKS = """
import threading, numpy as np, lossext as lx
from concurrent.futures import ThreadPoolExecutor
x, ids = np.random.default_rng(0).random((4000, 50)), np.arange(4000) % 50
def calls():
    tables = lx.Tables({"a": (50, 50)}, optimizer=lx.optim.SparseAdam)
    tables.step(x, {"a": ids})
    optimizer, ids_2d = lx.optim.SGD(x.copy()), lx.Sampler(ids).draw((4000, 3))
    return [
        lx.MSELoss().grad(x, x[0], wrt="target"),
        lx.DiceLoss().hvp(x, ids, vector=x),
        lx.DistillationLoss().hvp(x, x**2, vector=x),
        lx.TripletMarginLoss().grad(x, x**2, x**3),
        lx.NLLLoss().grad(x, ids),
        lx.CTCLoss().grad(x.reshape(40, 100, 50), [[1, 2]] * 100, [40] * 100, [2] * 100),
        lx.embedding_bag(ids_2d, x, mode="max"),
        lx.embedding_bag_backward(x, ids_2d, x).values,
        tables.lookup({"a": ids}),
        lx.sampled_step(lx.BPRLoss(), optimizer, ids, optimizer, ids, ids_2d),
    ]
threading.stack_size(65536)
print(all(map(np.array_equal, ThreadPoolExecutor(1).submit(calls).result(), calls())))
"""


@pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc" or "ASAN_OPTIONS" in os.environ, reason="needs swapcontext"
)
def test_small_stacks():
    assert printed(SMALL_STACKS, OMP_STACKSIZE="64K", OMP_NUM_THREADS="3") == ["True"]


def test_past_a_limit_the_refusal_needs_no_pass_over_the_data():
    table, many = np.ones((2, 1), np.float32), np.broadcast_to(0, (1, 2**31 + 5))
    with pytest.raises(ValueError, match="max bag"):
        lx.embedding_bag(many, table, mode="max")
    wide, ids = np.broadcast_to(np.float32(1), (2, 2**30)), np.broadcast_to(0, 2**30)
    for call in (lambda: lx.embedding(ids, wide), lambda: lx.embedding_bag(ids[:, None], wide)):
        with pytest.raises(ValueError, match="too big"):
            call()


@each(CASES)
@pytest.mark.parametrize("shape", [(1, 2**62), (2**31, 2**31), (0, 2**61)], ids=str)
def test_an_absurd_shape_is_refused(case, shape):
    with pytest.raises(ValueError, match=r"2\*\*40 elements"):
        case.loss((3, 3))(*[np.broadcast_to(np.int8(0), shape)] * len(case.names))


def test_an_absurd_result_is_refused():
    many, table = np.broadcast_to(0, 2**39), np.broadcast_to(1.0, (2, 2**39))
    with pytest.raises(ValueError, match="too big"):
        lx.embedding(many, table)
    with pytest.raises(ValueError, match="num_embeddings"):
        lx.embedding_backward([[1.0]], [0], 2**64)


@huge
def test_losses_of_more_than_2_to_the_31_elements():
    x = np.zeros((2**19 + 1, 4096), np.float16)
    x[-1, -1], labels = 3, np.full(len(x), 4095)
    value, gradient = lx.MSELoss(reduction="sum").value_and_grad(x, np.float16(1))
    assert value == np.float32(x.size + 3)
    assert (gradient[-1, -2:].tolist(), gradient[2**18, 0]) == ([-2, 4], -2)
    assert lx.NLLLoss(reduction="sum").value_and_grad(x, labels, out=gradient)[0] == -3
    assert gradient[-1, -2:].tolist() == [0, -1]
    lx.CrossEntropyLoss(reduction="sum").grad(x, labels, out=gradient)
    assert gradient[-1, -1] == pytest.approx(-4095 / (4095 + np.exp(3)), rel=1e-3)
    with pytest.raises(ValueError, match=r"input\[524288, 4095\] is 3"):
        lx.BCELoss()(x, 0)


@huge
def test_a_table_of_more_than_2_to_the_31_elements():
    table, last = np.zeros((2**25 + 2, 64), np.float32), 2**25 + 1
    indices = np.array([[last, 5, last]])
    gradient = lx.embedding_bag_backward(np.ones((1, 64)), indices, table, mode="sum")
    lx.optim.Adagrad(table, lr=0.5).step(gradient)
    lx.embedding_renorm(table, [last], 2.0)
    np.testing.assert_allclose(table[[5, last, last - 1], -1], [-0.5, -0.25, 0], rtol=1e-6)
    np.testing.assert_array_equal(lx.embedding(indices, table), table[indices])
    np.testing.assert_allclose(lx.embedding_bag(indices, table, mode="sum"), -1, rtol=1e-6)

"""SciPy's special functions in a formula, held to the bounds that docs/custom-losses.md states."""

import pickle
import subprocess
import sys

import mpmath
import numpy as np
import pytest
from mpmath import exp, mpf, ncdf, npdf
from scipy import special, stats

import lossext as lx

BOUND = 8  # in units of the type's epsilon
each_type = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def erf_derivatives(x):
    first = 2 / mpmath.sqrt(mpmath.pi) * exp(-x * x)
    return first, -2 * x * first


def log_ndtr(x):
    ratio = npdf(x) / ncdf(x)
    return mpmath.log(ncdf(x)) if x < 0 else mpmath.log1p(-ncdf(-x)), ratio, -ratio * (x + ratio)


def expit(x):
    p, q = 1 / (1 + exp(-x)), 1 / (1 + exp(x))
    return p, p * q, -p * q * mpmath.tanh(x / 2)


# The value and two derivatives.
EXACT = {
    "gammaln": lambda x: (mpmath.loggamma(x).real, mpmath.psi(0, x), mpmath.psi(1, x)),
    "erf": lambda x: (mpmath.erf(x), *erf_derivatives(x)),
    "erfc": lambda x: (mpmath.erfc(x), *(-each for each in erf_derivatives(x))),
    "ndtr": lambda x: (ncdf(x), npdf(x), -x * npdf(x)),
    "log_ndtr": log_ndtr,
    "expit": expit,
    "log_expit": lambda x: (-mpmath.log1p(exp(-x)), expit(-x)[0], -expit(x)[1]),
}


def around(points, dtype):
    """From the nearest neighbours of each point outward."""
    steps = np.geomspace(np.finfo(dtype).eps, 0.1, 6)
    return np.outer(points, 1 + np.r_[-steps, 0, steps]).ravel()


def arguments(name, dtype):
    rng = np.random.default_rng(0)
    if name == "gammaln":  # with its roots, digamma's, and the ends of each expression's range
        edges = around([0.5, 1, 1.4616321449683623, 1.5, 2, 2.5], dtype)
        return np.r_[rng.uniform(0, 5, 150), np.geomspace(1e-30, 1e30, 61), edges].astype(dtype)
    sizes = np.r_[rng.uniform(0, 4, 50), rng.uniform(4, 40, 40), 40, np.geomspace(1e-30, 1e12, 22)]
    sizes = np.r_[sizes, around([1], dtype)]
    return np.r_[0, sizes, -sizes].astype(dtype)


def ours(name, x):
    loss = lx.CustomLoss(lambda x, t: getattr(special, name)(x), reduction="none")
    # Item by item, or one that overflows float32 would have its neighbours computed in float64.
    methods = loss, loss.grad, loss.hessian_diagonal
    return np.array([[method(at, 0) for at in x] for method in methods])


def exact(function, *arrays):
    with mpmath.workdps(75):
        return [function(*(mpf(float(each)) for each in at)) for at in zip(*arrays, strict=True)]


def assert_within_bound(found, expected, least_size=0):
    """A subnormal result has fewer digits, and one that overflows has none."""
    info = np.finfo(found.dtype)
    for order, row in enumerate(found):
        for index, value in enumerate(row):
            truth = expected[index][order]
            if abs(truth) > float(info.max):
                assert value == mpmath.sign(truth) * np.inf, (order, index)
                continue
            size = max(abs(truth), least_size, 100 * float(info.tiny))
            assert abs(float(value) - truth) <= size * BOUND * float(info.eps), (order, index)


@pytest.mark.parametrize("name", EXACT)
@each_type
def test_the_value_and_two_derivatives_are_within_the_bound(name, dtype):
    x = arguments(name, dtype)
    assert_within_bound(ours(name, x), exact(EXACT[name], x))


@each_type
def test_gammaln_of_negative_numbers(dtype, rng):
    poles = around([-1, -2, -17], dtype).astype(dtype)
    x = np.r_[-rng.uniform(0, 30, 80), -np.geomspace(1e-30, 0.1, 9), poles[poles % 1 != 0]]
    x = x.astype(dtype)
    assert_within_bound(ours("gammaln", x), exact(EXACT["gammaln"], x), least_size=4)


@each_type
def test_xlogy_and_its_mixed_derivatives(dtype, rng):
    x = np.r_[0, 0, rng.standard_normal(100)].astype(dtype)
    y = np.r_[np.geomspace(1e-15, 1e15, 89), around([1], dtype)].astype(dtype)
    loss, both = lx.CustomLoss(special.xlogy, reduction="none"), ("input", "target")
    second = loss.hvp(x, y, vector=(np.zeros_like(x), np.ones_like(y)), wrt=both)
    found = np.array([loss(x, y), *loss.grad(x, y, wrt=both), *second])
    log = mpmath.log
    assert_within_bound(
        found, exact(lambda x, y: (x * log(y), log(y), x / y, 1 / y, -x / y**2), x, y)
    )


def test_xlogy_of_zero_has_no_gradient_with_respect_to_y():
    loss = lx.CustomLoss(lambda mean, t: special.xlogy(t, t / mean))
    assert loss.value_and_grad(2.0, 0.0) == (0, 0)
    assert loss.hessian_diagonal(2.0, 0.0) == 0


@pytest.mark.parametrize("name", [*EXACT, "xlogy"])
@each_type
def test_special_values_give_what_scipy_gives(name, dtype):
    def formula(x, t):  # a NaN argument would give NaN whatever the formula, so 99 stands for it
        given = np.where(x == 99, np.nan, x), np.where(t == 99, np.nan, t)
        return function(*given[: function.nin])

    function, info = getattr(special, name), np.finfo(dtype)
    sizes = np.array([0, info.tiny, 0.5, 1, 2, 3, 1e20, info.max, np.inf], dtype)
    values = np.r_[sizes, -sizes, dtype(99)]
    x, t = (each.copy() for each in np.meshgrid(values, values))
    found = lx.CustomLoss(formula, reduction="none")(x, t)
    np.testing.assert_allclose(found, formula(x, t), rtol=32 * info.eps, atol=info.tiny)


@pytest.mark.parametrize(
    ("name", "x", "first", "second"),
    [
        ("gammaln", [0, np.inf, -2], [-np.inf, np.inf, np.nan], [np.inf, 0, np.inf]),
        ("log_ndtr", [-np.inf, np.inf], [np.inf, 0], [-1, 0]),
        ("log_expit", [-np.inf, np.inf], [1, 0], [0, 0]),
        *((name, [-np.inf, np.inf], [0, 0], [0, 0]) for name in ("erf", "erfc", "ndtr", "expit")),
    ],
)
@each_type
def test_derivatives_reach_their_limits(name, x, first, second, dtype):
    np.testing.assert_array_equal(ours(name, np.array(x, dtype))[1:], [first, second])


def test_a_stored_formula_runs_without_scipy():
    loss = lx.CustomLoss(lambda x, t: special.log_ndtr(x) + special.gammaln(t))
    script = (
        "import pickle, sys; loss = pickle.load(sys.stdin.buffer); "
        "assert loss(40.0, 2.0) == 0 and 'scipy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], input=pickle.dumps(loss), check=True)


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, t: -stats.norm.logpdf(t, x),
        lambda x, t: -stats.norm(x, 1).logcdf(t),
        lambda x, t: -stats.poisson.logpmf(t, np.exp(x)),
    ],
)
def test_scipy_stats_is_refused_by_name(formula):
    with pytest.raises(TypeError, match=r"cannot use scipy\.stats on its arrays; write the"):
        lx.CustomLoss(formula)


def test_scipy_stats_may_give_a_constant():
    assert lx.CustomLoss(lambda x, t: (x - t) * stats.norm.cdf(0))(3.0, 1.0) == 1
    with pytest.raises(TypeError, match="unexpected keyword"):
        lx.CustomLoss(lambda x, t: (x - t) * stats.norm.cdf(0, mean=1))

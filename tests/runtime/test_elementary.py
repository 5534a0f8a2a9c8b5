"""The vector exp and log, in units in the last place, against long double and mpmath."""

import mpmath
import numpy as np
import pytest

from lossext._kernels.simd import elementary

# Each function's reference, domain and published bound.
FUNCTIONS = {
    "exp": (np.exp, mpmath.exp, -np.inf, np.inf, 1.5),
    "exp_nonpositive": (np.exp, mpmath.exp, -np.inf, 0, 1.5),
    "expm1_small": (np.expm1, mpmath.expm1, -1, 1, 1.5),
    "log": (np.log, mpmath.log, 0, np.inf, 1.5),
    "log1p": (np.log1p, mpmath.log1p, -1, np.inf, 1.5),
    "log1p_unit": (np.log1p, mpmath.log1p, 0, 1, 1.5),
}
each_function = pytest.mark.parametrize("name", FUNCTIONS)
each_type = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def apply(name, x):
    result = x.copy()
    elementary.apply(name, result)
    return result


def samples(name, dtype, rng, count):
    """Random bit patterns cover every exponent; the ranges cover where results change fastest."""
    info = np.finfo(dtype)
    top, bottom = np.log(info.max), np.log(info.smallest_subnormal)
    patterns = rng.integers(0, 256, count * info.bits // 8, np.uint8).view(dtype)
    ranges = [(-1, 1), (0.5, 2), (bottom, top), (bottom - 30, bottom + 40), (top - 2, top + 1)]
    parts = [rng.uniform(*ends, count) for ends in ranges]
    parts += [1 + rng.uniform(-1e-3, 1e-3, count), rng.random(count) * info.smallest_normal]
    x = np.concatenate([patterns[np.isfinite(patterns)], *(part.astype(dtype) for part in parts)])
    low, high = FUNCTIONS[name][2:4]
    return x[(x > low) & (x <= high)]


def ulps(name, x):
    """The error of each result, against a wider type."""
    ours = apply(name, x)
    with np.errstate(all="ignore"):
        exact = FUNCTIONS[name][0](x.astype(np.longdouble if x.itemsize == 8 else np.float64))
        rounded = exact.astype(x.dtype)
        error = np.abs(ours - exact) / np.spacing(np.abs(rounded))
    return np.where(ours == rounded, np.fmin(error, 0.5), error)


@each_function
@each_type
def test_error_over_the_whole_range(name, dtype, rng):
    if np.finfo(np.longdouble).bits == np.finfo(dtype).bits:
        pytest.skip("long double is no wider here")
    assert ulps(name, samples(name, dtype, rng, 200_000)).max() <= FUNCTIONS[name][4]


@each_function
@each_type
def test_error_against_mpmath(name, dtype, rng):
    x = samples(name, dtype, rng, 100)
    x = x[np.abs(x) < 88] if name in ("exp", "exp_nonpositive") else x
    with mpmath.workdps(40):
        for at, ours in zip(x, apply(name, x), strict=True):
            error = abs(FUNCTIONS[name][1](float(at)) - float(ours)) / float(np.spacing(abs(ours)))
            assert error <= FUNCTIONS[name][4]


@each_function
@each_type
def test_special_values(name, dtype):
    reference, _, low, high, _ = FUNCTIONS[name]
    info = np.finfo(dtype)
    x = np.array([0, np.inf, -np.inf, info.smallest_subnormal, -info.max], dtype)
    x = np.append(x, dtype([-1, -2])) if name in ("log", "log1p") else x[(x >= low) & (x <= high)]
    # Repeated, so that both the vector loop and its scalar tail see each value.
    x = np.tile(np.append(x, dtype(np.nan)), 19)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(apply(name, x), reference(x.astype(np.float64)).astype(dtype))

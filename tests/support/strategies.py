"""Hypothesis strategies for arrays as users hold them, and for arrays that make no sense."""

import tempfile

import ml_dtypes
import numpy as np
import pandas as pd
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from support.helpers import INTEGER_TYPES, LAYOUTS, LONG

FLOAT_TYPES = ["float32", "float64", "float16", "longdouble", ml_dtypes.bfloat16]
DOCUMENTED = (IndexError, TypeError, ValueError, NotImplementedError)
EXTREMES = [
    0.0,
    -0.0,
    1e-45,
    1e-30,
    1,
    -1,
    90,
    -104,
    750,
    3e38,
    -3e38,
    1e308,
    np.inf,
    -np.inf,
    np.nan,
]
EXTREME_INTEGERS = [-1, -100, 127, 255, 2**31 - 1, 2**31, -(2**31), 2**32, 2**63 - 1, -(2**63)]


def seeded(examples):
    return settings(
        max_examples=examples * (12 if LONG else 1),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def _mapped(array):
    if not array.size or not array.ndim:
        return array
    with tempfile.TemporaryFile() as file:
        np.memmap(file, array.dtype, "w+", shape=array.shape)[...] = array
        return np.memmap(file, array.dtype, "r", shape=array.shape)


def _pandas(array):
    if array.ndim not in (1, 2) or array.dtype.kind == "V":
        return array
    return pd.Series(array) if array.ndim == 1 else pd.DataFrame(array)


def _listed(array):
    """Where a list keeps the array's shape and type."""
    return array.tolist() if array.size and array.dtype in (np.float64, np.int64) else array


def _laid(layout):
    return lambda array: layout(array) if array.ndim and array.dtype.kind != "V" else array


HOLDERS = {name: _laid(layout) for name, layout in LAYOUTS.items()}
HOLDERS |= {"plain": np.copy, "mapped": _mapped, "pandas": _pandas, "list": _listed}
generators = st.integers(0, 2**32).map(np.random.default_rng)
lengths = st.sampled_from([1, 2, 3, 5, 8, 17, 33, 100])


def shapes(least=0, most=4, empty=True):
    axes = st.one_of(lengths, st.integers(int(not empty), 4))
    listed = st.lists(axes, min_size=least, max_size=most)
    return listed.map(tuple).filter(lambda shape: np.prod([n or 1 for n in shape]) < 6000)


@st.composite
def held(draw, array):
    """An equal array, held in some way."""
    return HOLDERS[draw(st.sampled_from(list(HOLDERS)))](np.asarray(array))


@st.composite
def typed(draw, array):
    """About the same numbers in some type, perhaps with a stride of 0."""
    array = np.asarray(array)
    if array.dtype.kind == "f":
        array = array.astype(draw(st.sampled_from(FLOAT_TYPES)))
    else:
        fits = [t for t in (*INTEGER_TYPES, "float32") if (array.astype(t) == array).all()]
        array = array.astype(draw(st.sampled_from(fits)))
    return array


@st.composite
def spiked(draw, array):
    """With a few extreme elements, or one value seen through strides of 0."""
    array, rng = np.array(array), draw(generators)
    choices = EXTREMES if array.dtype.kind in "fV" else EXTREME_INTEGERS
    with np.errstate(all="ignore"):
        for value in draw(st.lists(st.sampled_from(choices), max_size=3 * bool(array.size))):
            array.flat[rng.integers(array.size)] = np.array(value).astype(array.dtype)
    if array.size and draw(st.integers(0, 9)) == 0:
        return np.broadcast_to(array.flat[0], array.shape)
    return array


@st.composite
def anything(draw, like):
    """Mostly an extreme form of the array; sometimes another shape, or no numbers at all."""
    kind = draw(st.integers(0, 19))
    if kind == 0:
        return draw(st.sampled_from(["text", None, [[1], [1, 2]], np.ones(2, complex), True]))
    if kind <= 2:
        like = draw(generators).integers(-1, 3, draw(shapes()))
    array = draw(typed(like))
    return draw(held(draw(spiked(array)) if kind % 2 else array))


def contents(*arrays):
    """To compare before and after a call."""
    return [np.asarray(each).tobytes() if hasattr(each, "shape") else repr(each) for each in arrays]

"""Checking the estimators' `data`: the arrays that follow `target` in a formula."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.arrays import Array, Shape, as_array, check_shape
from .._core.elementwise import as_float64

_ROUTING = (
    ". A search or cross-validation of scikit-learn's passes data to score only with "
    "sklearn.set_config(enable_metadata_routing=True) and "
    "set_fit_request(data=True).set_score_request(data=True)"
)


def check_data(data: Any, names: Sequence[str], shape: Shape) -> tuple[Array, ...]:
    """In the loss's order. Infinity may stand for an open bound, but NaN is refused."""
    # A Series has keys too, but they are its rows.
    if data is not None and (not hasattr(data, "keys") or getattr(data, "ndim", 2) == 1):
        raise TypeError(f"data must be a dict of arrays or a data frame, not {type(data).__name__}")
    given, arrays = {} if data is None else dict(data), []
    wanted = (
        f"the loss's arrays after target are {', '.join(names)}"
        if names
        else "the loss has no arrays after target"
    )
    for name in given.keys() - names:
        raise ValueError(f"data holds {name!r}, but {wanted}")
    for name in names:
        if name not in given:
            raise ValueError(f"data lacks {name!r}; {wanted}" + _ROUTING * (data is None))
        own = f"data[{name!r}]"
        array = as_float64(as_array(own, given[name]))
        array = array if array.ndim else np.full(shape[0], array)
        check_shape(own, array, shape if array.ndim == 2 else shape[:1])
        if len(missing := np.argwhere(np.isnan(array))):
            raise ValueError(f"{own} holds NaN in row {missing[0, 0]}")
        arrays.append(np.asfortranarray(array))
    return tuple(arrays)

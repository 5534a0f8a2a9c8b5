"""The values that a formula's array may hold. NaN is always let through, to the result."""

import math
from typing import NamedTuple


class Domain(NamedTuple):
    low: float
    high: float
    excludes_zero: bool
    words: str  # for the error


UNIT_INTERVAL = Domain(0.0, 1.0, False, "from 0 to 1")
NON_NEGATIVE = Domain(0.0, math.inf, False, "non-negative")
POSITIVE = Domain(0.0, math.inf, True, "positive")

"""The values that a loss's array may hold. NaN is always let through, to the result."""

import math

from .formulas import Domain

UNIT_INTERVAL = Domain(0.0, 1.0, False, "from 0 to 1")
NON_NEGATIVE = Domain(0.0, math.inf, False, "non-negative")
POSITIVE = Domain(0.0, math.inf, True, "positive")

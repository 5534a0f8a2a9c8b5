"""The values that a loss's array may hold. NaN is always let through, to the result."""

import math

from .formulas import Domain

# One for each of a loss's arrays, or None for any number. Nones at the end may be left out.
Domains = tuple[Domain | None, ...]

UNIT_INTERVAL = Domain(0.0, 1.0, False, "from 0 to 1")
NON_NEGATIVE = Domain(0.0, math.inf, False, "non-negative")
POSITIVE = Domain(0.0, math.inf, True, "positive")

"""Losses with one item per element: `driver`, and the formulas that run on it."""

from ..runtime import use_instruction_set

use_instruction_set(__path__)

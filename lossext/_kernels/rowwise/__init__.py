"""Losses whose item is a row of classes: `driver`, and the formulas that run on it."""

from ..runtime import use_instruction_set

use_instruction_set(__path__)

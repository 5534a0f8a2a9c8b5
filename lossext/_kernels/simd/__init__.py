"""Maths without branches or library calls, so that loops over it vectorise."""

from ..runtime import use_instruction_set

use_instruction_set(__path__)

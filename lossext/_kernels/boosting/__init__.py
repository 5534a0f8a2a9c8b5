"""What a boosted tree's leaves need, for the losses whose leaves are refitted."""

from ..runtime import use_instruction_set

use_instruction_set(__path__)

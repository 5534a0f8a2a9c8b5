"""Reading, summing and updating the rows of tables."""

from ..runtime import use_instruction_set

use_instruction_set(__path__)

"""Reading and writing arrays of any type and layout, a block at a time."""

from ..runtime import use_instruction_set

use_instruction_set(__path__)

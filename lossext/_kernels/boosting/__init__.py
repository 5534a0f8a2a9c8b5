"""The arithmetic of boosting that is not a loss's own: stand-ins for its Hessian, and leaves."""

from ..runtime import use_instruction_set

use_instruction_set(__path__)

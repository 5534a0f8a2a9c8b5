"""What `help` and the manual show for every loss, written once."""

import dataclasses
import inspect
import re

from .base import Loss

_HEADING = "\n\nParameters\n----------"
_LAST_SECTIONS = re.compile(r"(?=\n\n(?:References|Examples)\n---)|\Z")
_SHARED = """
reduction : {{{choices}}}
    Whether the value is the mean of the items' losses, their sum, or an array with each item's.
empty_mean : float
    The value of a mean over nothing, as when every item has weight 0.

Notes
-----
Call the loss on its arrays for the value. `lossext.Loss.grad` and `lossext.Loss.value_and_grad`
give gradients. `lossext.Loss` describes all the methods, and their `sample_weight` and `wrt`."""


def document(kind: type[Loss]) -> None:
    """Add the options and the methods that all losses share to a public loss's docstring."""
    kind.__init__.__annotations__ = {}  # `help` would spell ArrayLike out in 300 characters
    own, last = _LAST_SECTIONS.split(inspect.cleandoc(kind.__doc__ or ""), maxsplit=1)
    (reduction,) = (each for each in dataclasses.fields(kind) if each.name == "reduction")
    choices = ", ".join(f'"{each}"' for each in reduction.metadata["check"].keywords["choices"])
    kind.__doc__ = own + _HEADING * (_HEADING not in own) + _SHARED.format(choices=choices) + last

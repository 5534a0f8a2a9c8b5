"""What turns the stored data of earlier releases into today's formats."""

from typing import Any

Stored = dict[str, Any]


def header_1_to_2(header: Stored) -> Stored:
    """The `Tables` file of 0.2.0, whose features had no padding."""
    return header | {"padding": dict.fromkeys(header["modes"])}


def pickle_1_to_2(state: Stored) -> Stored:
    """A pickled `Tables` of 0.2.0, which also had an optimizer for every table or for none."""
    optimizers = dict.fromkeys(state["weights"]) | state["optimizers"]
    return header_1_to_2(state) | {"format_version": 2, "optimizers": optimizers}

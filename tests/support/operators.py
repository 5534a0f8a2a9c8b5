"""Seeing which of lossext's torch operators a call runs."""

import torch


def our_operators(function):
    """The function's result, and the operators' names."""
    with torch.autograd.profiler.profile() as profile:
        result = function()
    return result, {each.name for each in profile.function_events if "lossext::" in each.name}

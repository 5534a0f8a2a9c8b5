"""Running a torch module in each way, and seeing which of lossext's operators it calls."""

import torch


def our_operators(function):
    """The function's result, and the operators' names."""
    with torch.autograd.profiler.profile() as profile:
        result = function()
    return result, {each.name for each in profile.function_events if "lossext::" in each.name}


def exported(module, *tensors, **named):
    program = torch.export.export(module, tensors, named)
    assert "lossext" not in str(program.graph)
    return program.module()


def run_as(how, module, *tensors, **named):
    """`how` is "compiled", "exported", or anything else for eager mode."""
    if how == "compiled":
        torch.compiler.reset()
        module = torch.compile(module, backend="aot_eager", fullgraph=True)
    elif how == "exported":
        module = exported(module, *tensors, **named)
    return module(*tensors, **named)

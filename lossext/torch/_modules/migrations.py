"""Opening the modules that earlier releases pickled."""

import inspect

import torch


def add_later_options(module: torch.nn.Module) -> None:
    """An option that the module's release lacked takes its default, as `DiceLoss`'s `sigmoid`
    does in a pickle of 0.1.0."""
    ours = next(kind for kind in type(module).__mro__ if kind.__module__ == "lossext.torch.nn")
    for name, parameter in inspect.signature(ours).parameters.items():
        if hasattr(module, name):
            continue
        if name == "weight":
            module.register_buffer(name, parameter.default)
        else:
            setattr(module, name, parameter.default)

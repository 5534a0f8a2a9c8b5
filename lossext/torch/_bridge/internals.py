"""Every private name of torch's that lossext uses."""

from operator import attrgetter

import torch
from torch import Tensor
from torch.autograd import forward_ad, profiler

try:
    from torch import _assert_async as check_in_graph
    from torch._C import _are_functorch_transforms_active as in_transform
    from torch._C import _disabled_torch_function_impl as no_torch_function
    from torch._C import _has_storage as has_storage
    from torch._C import _is_torch_function_mode_enabled as in_function_mode
    from torch._C import _is_tracing as is_tracing
    from torch._C import _len_torch_dispatch_stack as dispatch_modes
    from torch._C._functorch import TransformType, get_interpreter_stack
    from torch._functorch.utils import unwrap_dead_wrappers
    from torch._subclasses.fake_tensor import FakeTensor
    from torch._subclasses.functional_tensor import FunctionalTensor
    from torch.autograd import _is_checkpoint_valid
    from torch.autograd.forward_ad import _set_fwd_grad_enabled as set_forward_mode
    from torch.nn._reduction import get_enum as reduction_number
    from torch.nn._reduction import legacy_get_string as legacy_reduction
    from torch.nn.modules.loss import _Loss as LossModule
    from torch.nn.modules.loss import _WeightedLoss as WeightedLossModule
    from torch.overrides import _get_current_function_mode_stack
    from torch.overrides import _get_overloaded_args as overriding
    from torch.utils._device import DeviceContext
    from torch.utils._pytree import tree_map_only as map_only

    # Unlike their public twins, these read a sparse tensor that is not coalesced.
    sparse_indices, sparse_values = Tensor._indices, Tensor._values
    version_of = attrgetter("_version")  # which every change in place raises
    version_of(Tensor)
    subclass_of, wrapper_subclass_of = Tensor._make_subclass, Tensor._make_wrapper_subclass
    EXACT_STRIDES = torch.Tag.needs_exact_strides
    attrgetter("_current_level")(forward_ad)
    attrgetter("_is_profiler_enabled")(profiler)
except (ImportError, AttributeError) as error:
    raise ImportError(
        f"lossext.torch works with torch 2.8 to 2.14, but not with {torch.__version__}: {error}"
    ) from error

__all__ = [
    "EXACT_STRIDES",
    "LossModule",
    "WeightedLossModule",
    "check_in_graph",
    "dispatch_modes",
    "has_storage",
    "in_function_mode",
    "in_transform",
    "is_tracing",
    "legacy_reduction",
    "map_only",
    "no_torch_function",
    "overriding",
    "reduction_number",
    "set_forward_mode",
    "sparse_indices",
    "sparse_values",
    "subclass_of",
    "unwrap_dead_wrappers",
    "version_of",
    "wrapper_subclass_of",
]

# These stand for plain tensors while torch.compile traces.
STAND_INS = FakeTensor, FunctionalTensor


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def is_profiling() -> bool:
    return profiler._is_profiler_enabled


def is_functionalizing() -> bool:
    """Only inside a transform."""
    return any(each.key() == TransformType.Functionalize for each in get_interpreter_stack())


def is_intercepted() -> bool:
    """Whether a TorchFunctionMode waits to see torch's functions. A default device does not."""
    return not all(isinstance(mode, DeviceContext) for mode in _get_current_function_mode_stack())


def accumulates_everywhere() -> bool:
    """Whether the running backward pass adds to every leaf's `grad`, as `autograd.grad` and
    `backward(inputs=...)` do not."""
    return bool(_is_checkpoint_valid())


def has_hooks(leaf: Tensor) -> bool:
    return bool(leaf._backward_hooks or leaf._post_accumulate_grad_hooks)


def parameters_of_running_ddp() -> list[Tensor]:
    ddp = torch.nn.parallel.DistributedDataParallel._active_ddp_module
    return [] if ddp is None else list(ddp._module_parameters)

"""The sets of arrays that losses take, as bases whose methods show those names.

`help` and `inspect` see the signatures made here. Editors and type checkers read `signatures.pyi`.
"""

from inspect import Parameter, Signature, signature
from types import FunctionType
from typing import TypeVar

from .base import Loss

_L = TypeVar("_L", bound=type[Loss])
_EITHER = Parameter.POSITIONAL_OR_KEYWORD


def _with_array_names(kind: _L) -> _L:
    """Give the class its own copy of each public method, which runs the very same code."""
    required = len(kind._names) - kind._optional_arrays
    positional = [Parameter(name, _EITHER) for name in ("self", *kind._names[:required])]
    positional += [Parameter(name, _EITHER, default=None) for name in kind._names[required:]]
    for name, method in vars(Loss).items():
        if isinstance(method, FunctionType) and (name == "__call__" or name[0] != "_"):
            keywords = [
                each.replace(annotation=Parameter.empty)
                for each in signature(method).parameters.values()
                if each.kind is Parameter.KEYWORD_ONLY
            ]
            copy = FunctionType(method.__code__, method.__globals__)
            copy.__kwdefaults__ = method.__kwdefaults__
            vars(copy)["__signature__"] = Signature(positional + keywords)
            setattr(kind, name, copy)
    return kind


@_with_array_names
class OfInputAndTarget(Loss):
    _names = ("input", "target")


class OfAnyArrays(OfInputAndTarget):
    """An instance may have other arrays, so type checkers let any through."""


@_with_array_names
class OfTwoInputs(Loss):
    _names = ("input1", "input2", "target")


@_with_array_names
class OfMeanAndVariance(Loss):
    _names = ("input", "target", "var")


@_with_array_names
class OfTriplets(Loss):
    _names = ("anchor", "positive", "negative")


@_with_array_names
class OfSequences(Loss):
    _names = ("log_probs", "targets", "input_lengths", "target_lengths")


@_with_array_names
class OfOutputLayer(Loss):
    _names = ("input", "linear_weight", "target", "linear_bias")
    _optional_arrays = 1


@_with_array_names
class OfSamples(Loss):
    _names = ("query", "weight", "target", "negatives", "bias")
    _optional_arrays = 1

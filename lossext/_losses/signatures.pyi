# mypy: disable-error-code="override"
from typing import TypedDict, Unpack

from numpy.typing import ArrayLike as A

from .._core.arrays import Array
from .base import Loss, Result, Wrt
from .hessian import HessianOperator

class _Weights(TypedDict, total=False):
    sample_weight: A | None

class _Scaled(_Weights, total=False):
    grad_output: A | None

class _Gradient(_Scaled, total=False):
    wrt: Wrt
    out: Array | tuple[Array, ...] | None

class _Vector(TypedDict):
    vector: A | tuple[A, ...]

class _Product(_Vector, _Scaled, total=False):
    wrt: Wrt

class OfInputAndTarget(Loss):
    def __call__(self, input: A, target: A, **keywords: Unpack[_Weights]) -> Result: ...
    def grad(self, input: A, target: A, **keywords: Unpack[_Gradient]) -> Result: ...
    def value_and_grad(
        self, input: A, target: A, **keywords: Unpack[_Gradient]
    ) -> tuple[Result, Result]: ...
    def hvp(self, input: A, target: A, **keywords: Unpack[_Product]) -> Result: ...
    def double_backward(
        self, input: A, target: A, **keywords: Unpack[_Product]
    ) -> tuple[Result, Result]: ...
    def hessian_diagonal(self, input: A, target: A, **keywords: Unpack[_Scaled]) -> Result: ...
    def hessian_operator(
        self, input: A, target: A, **keywords: Unpack[_Weights]
    ) -> HessianOperator: ...
    def total_weight(self, input: A, target: A, **keywords: Unpack[_Weights]) -> float: ...

class OfAnyArrays(Loss): ...

class OfTwoInputs(Loss):
    def __call__(self, input1: A, input2: A, target: A, **keywords: Unpack[_Weights]) -> Result: ...
    def grad(self, input1: A, input2: A, target: A, **keywords: Unpack[_Gradient]) -> Result: ...
    def value_and_grad(
        self, input1: A, input2: A, target: A, **keywords: Unpack[_Gradient]
    ) -> tuple[Result, Result]: ...
    def hvp(self, input1: A, input2: A, target: A, **keywords: Unpack[_Product]) -> Result: ...
    def double_backward(
        self, input1: A, input2: A, target: A, **keywords: Unpack[_Product]
    ) -> tuple[Result, Result]: ...
    def hessian_diagonal(
        self, input1: A, input2: A, target: A, **keywords: Unpack[_Scaled]
    ) -> Result: ...
    def hessian_operator(
        self, input1: A, input2: A, target: A, **keywords: Unpack[_Weights]
    ) -> HessianOperator: ...
    def total_weight(
        self, input1: A, input2: A, target: A, **keywords: Unpack[_Weights]
    ) -> float: ...

class OfMeanAndVariance(Loss):
    def __call__(self, input: A, target: A, var: A, **keywords: Unpack[_Weights]) -> Result: ...
    def grad(self, input: A, target: A, var: A, **keywords: Unpack[_Gradient]) -> Result: ...
    def value_and_grad(
        self, input: A, target: A, var: A, **keywords: Unpack[_Gradient]
    ) -> tuple[Result, Result]: ...
    def hvp(self, input: A, target: A, var: A, **keywords: Unpack[_Product]) -> Result: ...
    def double_backward(
        self, input: A, target: A, var: A, **keywords: Unpack[_Product]
    ) -> tuple[Result, Result]: ...
    def hessian_diagonal(
        self, input: A, target: A, var: A, **keywords: Unpack[_Scaled]
    ) -> Result: ...
    def hessian_operator(
        self, input: A, target: A, var: A, **keywords: Unpack[_Weights]
    ) -> HessianOperator: ...
    def total_weight(self, input: A, target: A, var: A, **keywords: Unpack[_Weights]) -> float: ...

class OfTriplets(Loss):
    def __call__(
        self, anchor: A, positive: A, negative: A, **keywords: Unpack[_Weights]
    ) -> Result: ...
    def grad(
        self, anchor: A, positive: A, negative: A, **keywords: Unpack[_Gradient]
    ) -> Result: ...
    def value_and_grad(
        self, anchor: A, positive: A, negative: A, **keywords: Unpack[_Gradient]
    ) -> tuple[Result, Result]: ...
    def hvp(self, anchor: A, positive: A, negative: A, **keywords: Unpack[_Product]) -> Result: ...
    def double_backward(
        self, anchor: A, positive: A, negative: A, **keywords: Unpack[_Product]
    ) -> tuple[Result, Result]: ...
    def hessian_diagonal(
        self, anchor: A, positive: A, negative: A, **keywords: Unpack[_Scaled]
    ) -> Result: ...
    def hessian_operator(
        self, anchor: A, positive: A, negative: A, **keywords: Unpack[_Weights]
    ) -> HessianOperator: ...
    def total_weight(
        self, anchor: A, positive: A, negative: A, **keywords: Unpack[_Weights]
    ) -> float: ...

class OfSequences(Loss):
    def __call__(
        self,
        log_probs: A,
        targets: A,
        input_lengths: A,
        target_lengths: A,
        **keywords: Unpack[_Weights],
    ) -> Result: ...
    def grad(
        self,
        log_probs: A,
        targets: A,
        input_lengths: A,
        target_lengths: A,
        **keywords: Unpack[_Gradient],
    ) -> Result: ...
    def value_and_grad(
        self,
        log_probs: A,
        targets: A,
        input_lengths: A,
        target_lengths: A,
        **keywords: Unpack[_Gradient],
    ) -> tuple[Result, Result]: ...
    def total_weight(
        self,
        log_probs: A,
        targets: A,
        input_lengths: A,
        target_lengths: A,
        **keywords: Unpack[_Weights],
    ) -> float: ...

class OfOutputLayer(Loss):
    def __call__(
        self,
        input: A,
        linear_weight: A,
        target: A,
        linear_bias: A | None = None,
        **keywords: Unpack[_Weights],
    ) -> Result: ...
    def grad(
        self,
        input: A,
        linear_weight: A,
        target: A,
        linear_bias: A | None = None,
        **keywords: Unpack[_Gradient],
    ) -> Result: ...
    def value_and_grad(
        self,
        input: A,
        linear_weight: A,
        target: A,
        linear_bias: A | None = None,
        **keywords: Unpack[_Gradient],
    ) -> tuple[Result, Result]: ...
    def total_weight(
        self,
        input: A,
        linear_weight: A,
        target: A,
        linear_bias: A | None = None,
        **keywords: Unpack[_Weights],
    ) -> float: ...

class OfSamples(Loss):
    def __call__(
        self,
        query: A,
        weight: A,
        target: A,
        negatives: A,
        bias: A | None = None,
        **keywords: Unpack[_Weights],
    ) -> Result: ...
    def grad(
        self,
        query: A,
        weight: A,
        target: A,
        negatives: A,
        bias: A | None = None,
        **keywords: Unpack[_Gradient],
    ) -> Result: ...
    def value_and_grad(
        self,
        query: A,
        weight: A,
        target: A,
        negatives: A,
        bias: A | None = None,
        **keywords: Unpack[_Gradient],
    ) -> tuple[Result, Result]: ...
    def total_weight(
        self,
        query: A,
        weight: A,
        target: A,
        negatives: A,
        bias: A | None = None,
        **keywords: Unpack[_Weights],
    ) -> float: ...

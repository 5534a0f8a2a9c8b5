from ..._core.kernel import ClassKernel

class NLLKernel(ClassKernel):
    name: str = "NLLLoss"

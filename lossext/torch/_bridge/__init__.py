"""Between torch and the kernels: tensors as arrays, operators, and autograd."""

"""`python -m lossext` prints the instruction set and the threads in use."""

from . import runtime_info

for key, value in runtime_info().items():
    print(f"{key}: {value}")

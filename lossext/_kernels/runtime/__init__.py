"""The instruction set and the threads that the kernels run on."""

import os

from . import cpu, threads

_BUILT = os.path.join(os.path.dirname(__path__[0]), "arrays")
AVAILABLE_ISAS = [name for name in cpu.supported() if os.path.isdir(os.path.join(_BUILT, name))]
ISA = os.environ.get("LOSSEXT_ISA") or AVAILABLE_ISAS[-1]
if ISA not in AVAILABLE_ISAS:
    raise ValueError(f"LOSSEXT_ISA is {ISA!r}, but this machine can run only {AVAILABLE_ISAS}")


def use_instruction_set(package_path: list[str]) -> None:
    """A package's kernels are built once per instruction set, into a folder of that name. The
    chosen folder joins the package's path, so a module has one name whichever is loaded."""
    package_path.append(os.path.join(package_path[0], ISA))


threads.start()

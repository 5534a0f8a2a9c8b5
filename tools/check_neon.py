"""check_neon.py OBJDUMP KERNELS: show from an aarch64 build that its hot loops are vector code.

For each kernel, some innermost loop must have the instruction that does its work, on whole vectors.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

FMA = r"fml[as]\s+v\d+\.4s"
# What a loop does, its module, and the instruction.
HOT_LOOPS = [
    ("the small matrix product", "sampled/baseline/products", FMA),
    ("SGD on pairs", "sampled/baseline/sgd", FMA),
    ("dot products of short rows", "sampled/baseline/scores", FMA),
    ("sums of rows", "embedding/baseline/row_sums", FMA),
    ("sums of bfloat16 rows", "embedding/baseline/row_sums", r"shll2?\s+v\d+\.4s"),
    ("Adagrad and Adam", "embedding/baseline/updates", r"fsqrt\s+v\d+\.4s"),
    ("reading float16", "arrays/baseline/operands", r"fcvtl2\s+v\d+\.4s"),
    ("writing float16", "arrays/baseline/operands", r"fcvtn2\s+v\d+\.8h"),
    ("transposes", "rowwise/baseline/transfer", r"zip[12]\s+v\d+\.4s"),
    ("softmax", "rowwise/baseline/softmax", FMA),
    ("cross-entropy", "rowwise/baseline/cross_entropy", FMA),
    ("NLL", "rowwise/baseline/nll", r"fmul\s+v\d+\.4s"),
    ("regression losses", "pointwise/baseline/regression", r"fmul\s+v\d+\.4s"),
    ("binary losses", "pointwise/baseline/binary", FMA),
    ("probabilistic losses", "pointwise/baseline/probabilistic", FMA),
    ("custom losses", "pointwise/baseline/interpreter", FMA),
]


def innermost_loops(assembly: str) -> Iterator[list[str]]:
    """A loop runs from the target of a backward branch to the branch."""
    code = {int(at, 16): text for at, text in re.findall(r"^ +(\w+):\t(.*)$", assembly, re.M)}
    last_end = -1
    for at, text in code.items():
        branch = re.match(r"(?:b(?:\.\w+)?|[ct]bn?z)\s.*?(\w+) <", text)
        if branch and (start := int(branch[1], 16)) <= at:
            if start > last_end:
                yield [code.get(each, "") for each in range(start, at + 4, 4)]
            last_end = at


def main(objdump: str, kernels: str) -> None:
    missing = []
    print("The loop with the most such instructions, of all its instructions:")
    for work, module, instruction in HOT_LOOPS:
        command = [objdump, "-d", "--no-show-raw-insn", str(Path(kernels, f"{module}.so"))]
        loops = innermost_loops(subprocess.check_output(command, text=True))
        count, length = max(
            (sum(bool(re.match(instruction, line)) for line in loop), len(loop)) for loop in loops
        )
        print(f"{count:4} of {length:4}  {work}")
        missing += [work] * (count == 0)
    if missing:
        sys.exit(f"No vector loop for: {', '.join(missing)}.")


if __name__ == "__main__":
    main(*sys.argv[1:])

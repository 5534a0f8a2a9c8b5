"""Imports go one way."""

import re
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "lossext"
# From the bottom up. A part may import only from earlier groups, and from itself.
LAYERS = [
    ["_kernels.runtime"],
    ["_kernels.simd"],
    ["_kernels.arrays"],
    ["_core"],
    ["_kernels.pointwise"],
    ["_kernels.rowwise", "_kernels.embedding", "_kernels.boosting"],
    ["_kernels.sampled"],
    ["_embeddings", "_symbolic"],
    ["_losses"],
    ["_sampled"],
    ["_boosting", "models"],
    ["torch"],
]
HEIGHTS = {part: height for height, parts in enumerate(LAYERS) for part in parts}
IMPORT = re.compile(r"^\s*from (\.+[\w.]*|lossext[\w.]*) c?import ", re.MULTILINE)


def part_of(module):
    return next((part for part in HEIGHTS if f"{module}.".startswith(f"lossext.{part}.")), None)


@pytest.mark.parametrize("part", HEIGHTS)
def test_a_part_imports_only_from_below(part):
    sources = [
        path
        for path in PACKAGE.joinpath(*part.split(".")).rglob("*")
        if path.suffix in (".py", ".pyx", ".pxd")
    ]
    assert sources
    for path in sources:
        package = ".".join(path.parent.relative_to(PACKAGE.parent).parts)
        for name in IMPORT.findall(path.read_text("utf-8")):
            used = part_of(resolve_name(name, package))
            assert used in (None, part) or HEIGHTS[used] < HEIGHTS[part], f"{path} imports {name}"


def test_every_folder_has_its_layer():
    found = {
        ".".join(path.parent.relative_to(PACKAGE).parts) for path in PACKAGE.rglob("__init__.py")
    }
    assert {name for name in found if not part_of(f"lossext.{name}")} == {"", "_kernels"}

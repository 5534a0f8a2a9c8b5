"""How Sphinx builds the manual."""

import re
from typing import Any

project = html_title = "lossext"
extensions = ["myst_parser", "sphinx.ext.autodoc"]
html_theme, html_show_copyright = "furo", False
default_role = "literal"
myst_heading_anchors = 2
autodoc_typehints, autodoc_member_order = "none", "bysource"
toc_object_entries_show_parents = "hide"


def escape_formulas(app: Any, what: str, name: str, thing: Any, how: Any, lines: list[str]) -> None:
    """Docstrings are plain text, where * and | are arithmetic and not markup."""
    lines[:] = [line if ">>>" in line else re.sub(r"[*|]", r"\\\g<0>", line) for line in lines]


def setup(app: Any) -> None:
    app.connect("autodoc-process-docstring", escape_formulas)

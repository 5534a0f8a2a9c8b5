"""How Sphinx builds the manual."""

import re
import sys
from pathlib import Path
from typing import Any

from docutils import nodes
from latex2mathml.converter import convert

sys.path.append(str(Path(__file__).parent))
import generate

project = html_title = "lossext"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_show_copyright, html_math_renderer = "furo", False, "mathml"
html_static_path, html_css_files = ["static"], ["manual.css"]
default_role = "literal"
myst_heading_anchors = 3
autodoc_typehints, autodoc_member_order = "none", "bysource"
napoleon_use_ivar, napoleon_use_rtype = True, False
toc_object_entries = False


def write_mathml(writer: Any, node: nodes.Element) -> None:
    """Browsers typeset MathML themselves, so the pages need no script and no network."""
    block = isinstance(node, nodes.math_block)
    latex = re.sub(r"\\log (?=[\w\\])", r"\\log\\,", node.astext())  # or it would read "logt"
    mathml = convert(latex, display="block" if block else "inline")
    writer.body.append(f'<div class="formula">{mathml}</div>' if block else mathml)
    raise nodes.SkipNode


def link_full_names(app: Any, *arguments: Any) -> None:
    """A docstring's `lossext.Loss` reads well in `help`, and is a link here."""
    lines = arguments[-1]
    lines[:] = [re.sub(r"(?<![`:])`(lossext\.[\w.]+)`", r":py:obj:`\1`", line) for line in lines]


def setup(app: Any) -> None:
    app.connect("autodoc-process-docstring", link_full_names)
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
    generate.write_all(Path(app.srcdir, "generated"))

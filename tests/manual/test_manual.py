"""Every snippet in the manual, the README and the docstrings runs."""

import doctest
import re
from pathlib import Path

import numpy as np
import pytest

import lossext

ROOT = Path(__file__).parents[2]
SNIPPET = re.compile(r"^```(python|pycon)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PUBLIC = {name: getattr(lossext, name) for name in lossext.__all__ if name != "optim"}
PUBLIC |= {f"optim.{name}": getattr(lossext.optim, name) for name in lossext.optim.__all__}
PLAIN = {"Loss", "get_num_threads", "set_num_threads", "runtime_info"}  # which need no example


def check_session(text, namespace):
    session = doctest.DocTestParser().get_doctest(text, namespace, "the snippet", None, 0)
    failed, attempted = doctest.DocTestRunner().run(session, clear_globs=False)
    assert attempted and not failed
    namespace.update(session.globs)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if SNIPPET.search(page.read_text("utf-8"))],
    ids=lambda p: p.name,
)
def test_a_pages_snippets_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for language, text in SNIPPET.findall(page.read_text("utf-8")):
        (exec if language == "python" else check_session)(text, namespace)


@pytest.mark.parametrize("name", sorted(PUBLIC.keys() - PLAIN))
def test_a_docstrings_example(name):
    check_session(PUBLIC[name].__doc__, {"lossext": lossext, "numpy": np})


def test_the_reference_has_every_public_name():
    listed = re.findall(r":: lossext\.(.+)", (ROOT / "docs/reference.md").read_text("utf-8"))
    assert sorted(listed) == sorted(PUBLIC)

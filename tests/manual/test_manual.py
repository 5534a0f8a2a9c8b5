"""Every snippet in the manual, the README and the docstrings runs."""

import doctest
import inspect
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import lossext
from lossext.torch import functional as F
from lossext.torch import nn, optim
from lossext.torch.distributed import ShardedTables

ROOT = Path(__file__).parents[2]
SNIPPET = re.compile(r"^```(python|pycon)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PUBLIC = {
    f"{path}.{name}": thing
    for path, name, thing in runpy.run_path(str(ROOT / "docs/generate.py"))["public_names"]()
}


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


@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstrings_example(name):
    namespace = {"lossext": lossext, "numpy": np, "torch": torch, "F": F, "nn": nn, "optim": optim}
    check_session(PUBLIC[name].__doc__, namespace | {"ShardedTables": ShardedTables})


# Users do not make the first, and the others take torch's arguments.
UNLISTED = lossext.HessianOperator, optim.SGD, optim.Adagrad, optim.SparseAdam, nn.NLLLoss2d


@pytest.mark.parametrize("name", [name for name in PUBLIC if PUBLIC[name] not in UNLISTED])
def test_a_docstring_describes_each_argument(name):
    """A generated docstring lists its signature by itself, so the descriptions are what count."""
    thing = PUBLIC[name]
    entries = re.findall(r"^(\S.*)((?:\n +.*)*)", inspect.cleandoc(thing.__doc__), re.MULTILINE)
    described = {
        each: text.strip()
        for heading, text in entries
        if text
        for each in heading.partition(" : ")[0].split(", ")
    }
    own = {each for each in inspect.signature(thing).parameters if each[0] != "_"}
    assert own <= described.keys()
    if left_to_torch := {each for each in own if described[each] == "As in torch."}:
        twin = getattr(torch.nn if inspect.isclass(thing) else torch.nn.functional, thing.__name__)
        assert left_to_torch <= inspect.signature(twin).parameters.keys()


@pytest.mark.parametrize("name", [name for name in lossext.__all__ if re.match(".+Loss$", name)])
def test_a_losss_help_explains_its_reductions_and_names_the_methods(name):
    text = getattr(lossext, name).__doc__
    (choices,) = re.findall(r"^reduction : \{(.*)\}\n +.*mean.*sum", text, re.MULTILINE)
    assert choices == '"mean", "sum", "none"' + ', "batchmean"' * (name == "KLDivLoss")
    assert "`lossext.Loss`" in text


@pytest.mark.parametrize("name", PUBLIC)
def test_help_shows_short_signatures(name):
    """An alias such as ArrayLike is spelled out unless its module postpones its annotations."""
    thing = PUBLIC[name]
    methods = inspect.getmembers(thing, inspect.isfunction) if inspect.isclass(thing) else []
    for key, function in methods or [(name, thing)]:
        if str(function.__module__).startswith("lossext") and not re.match("_[a-z]", key):
            signature = inspect.signature(function)
            assert len(str(signature)) <= 450, key
            for each in signature.parameters.values():
                assert len(str(each)) <= 90, key


def test_the_package_imports_without_docstrings():
    subprocess.run([sys.executable, "-OO", "-c", "import lossext"], check=True)


def test_the_reference_covers_every_module():
    assert {"lossext.Tables", "lossext.torch.nn.DiceLoss"} <= PUBLIC.keys()
    listed = re.findall(
        r"^generated/(.+)/\*", (ROOT / "docs/reference.md").read_text(), re.MULTILINE
    )
    assert set(listed) == {name.rpartition(".")[0] for name in PUBLIC}

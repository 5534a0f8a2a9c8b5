"""The models show what can be built without lossext's internals."""

import re
from pathlib import Path

import lossext.models


def test_the_models_import_no_private_module():
    sources = list(Path(lossext.models.__file__).parent.glob("*.py"))
    assert len(sources) > 2
    for path in sources:
        assert not re.search(r"(\.\.|lossext\.)_", path.read_text("utf-8")), path

"""The manual's examples on words, graphs and movies do what they say."""

import runpy
import sys
from pathlib import Path

import pytest
from gensim.models import KeyedVectors

EXAMPLES = Path(__file__).parents[2] / "docs/examples"


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def run_word_vectors(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["word_vectors.py", *map(str, arguments)])
    example("word_vectors")["main"]()


def test_the_word_vectors_learn():
    model = example("word_vectors")["demonstrate"]()
    assert "right" in dict(model.nearest("left", k=5))
    assert "raised" in dict(model.nearest("exception", k=10))


def test_the_script_writes_the_vectors_of_any_text(tmp_path, monkeypatch):
    text, output = tmp_path / "text", tmp_path / "vectors"
    text.write_text("l'été est chaud\nl'hiver est froid\n" * 50, "cp1252")
    run_word_vectors(monkeypatch, text, "--output", output, "--encoding", "cp1252")
    vectors = KeyedVectors.load_word2vec_format(output)
    assert (len(vectors), vectors["l'été"].shape) == (5, (100,))
    for path, words in (text, "not plain text in utf-8"), (tmp_path / "lost", "No such file.*lost"):
        with pytest.raises(SystemExit, match=words):
            run_word_vectors(monkeypatch, path)


def test_deepwalk_finds_the_digits():
    assert example("deepwalk")["demonstrate"]() > 0.9


def test_the_text_classifier_learns():
    assert example("text_classifier")["demonstrate"]() > 0.9


# On this split, implicit's BPR has a precision of 0.118, and LightFM's WARP at best 0.156.
@pytest.mark.parametrize(("name", "least"), [("recommender", 0.165), ("two_towers", 0.12)])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # from the data's old pickle
def test_the_recommenders_on_movielens(name, least, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    found, baseline = example("movies")["report"](example(name)["recommend"])
    assert found > max(least, 1.2 * baseline)

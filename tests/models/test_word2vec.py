"""Word2Vec: what it reads, what it learns, and what it writes."""

import bz2
import gzip
import lzma
import pickle
import tracemalloc
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from support.helpers import assert_same_bits

from lossext.models import Word2Vec, _corpus, _word2vec

SENTENCES = [
    ["नमस्ते", "दुनिया", "don't", "Don't", "don't,"],
    [],
    ["größe", "don't", "naïve"],
    ["दुनिया", "größe", "don't"],
]


@pytest.fixture
def gensim():
    """It has no build for free-threaded Python."""
    return pytest.importorskip("gensim")


def quiet(**options):
    return Word2Vec(**{"width": 8, "min_count": 1, "subsample": 0, "progress": False} | options)


def learned(model):
    return np.array(model.vocabulary, str), model.vectors


def topics(rng, names, sentences=3000):
    """Each sentence has eight words of one topic, which has twenty words of falling frequency."""
    odds = 1 / np.arange(2, 22)
    words = rng.choice(20, (sentences, 8), p=odds / odds.sum())
    return [[f"{names[k % len(names)]}{word}" for word in each] for k, each in enumerate(words)]


def separation(words, vectors):
    """How much higher the cosines are within topics than between them."""
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    topic = np.array([word[0] for word in words])
    same, cosines = topic == topic[:, None], unit @ unit.T
    return cosines[same].mean() - cosines[~same].mean()


@pytest.mark.parametrize("cbow", [False, True])
def test_it_learns_as_gensim_does(gensim, cbow, rng):
    """Without word2vec's whole step for each word of a bag, CBOW's vectors come out shorter."""
    corpus = topics(rng, "abcdefghijklmnop", 6000)
    ours = Word2Vec(32, cbow=cbow, progress=False).fit(corpus)
    theirs = gensim.models.Word2Vec(corpus, vector_size=32, sg=not cbow, workers=1).wv
    assert sorted(ours.vocabulary) == sorted(theirs.index_to_key)
    expected = theirs[ours.vocabulary]
    assert separation(ours.vocabulary, ours.vectors) > separation(ours.vocabulary, expected) - 0.02
    assert np.linalg.norm(ours.vectors) == pytest.approx(np.linalg.norm(expected), rel=0.1)


@pytest.mark.parametrize("cbow", [False, True])
def test_four_words_do_not_diverge(cbow, rng):
    model = quiet(width=100, cbow=cbow).fit([rng.integers(0, 4, 1000)])
    assert 0.1 < np.linalg.norm(model.vectors, axis=1).max() < 3


@pytest.mark.parametrize("cbow", [False, True])
def test_the_vectors_follow_the_seed_and_not_the_threads(cbow, rng, on_threads):
    corpus, model = topics(rng, "abcdefghijklmnopqrstuvwxyz"), quiet(width=40, epochs=1, cbow=cbow)
    found = on_threads(lambda: model.fit(corpus).vectors)
    assert_same_bits(*found)
    assert found[0].flags.c_contiguous
    assert not np.array_equal(
        found[0], quiet(width=40, epochs=1, cbow=cbow, seed=1).fit(corpus).vectors
    )


@pytest.mark.parametrize("cbow", [False, True])
def test_no_window_crosses_a_sentence(cbow, monkeypatch):
    """So a word that is always alone keeps the vector that it starts with."""
    monkeypatch.setattr(_word2vec, "_PAIRS_AT_A_TIME", 100)
    corpus = [["a", "b", "c"], ["alone"], ["c", "d"]] * 20
    start, end = (quiet(epochs=epochs, cbow=cbow).fit(corpus) for epochs in (0, 2))
    moved = (start.vectors != end.vectors).any(1)
    assert moved.tolist() == [word != "alone" for word in end.vocabulary]


def test_the_vocabulary_is_commonest_first_without_the_rare_words(rng):
    corpus = rng.zipf(1.5, (300, 10))
    counts = Counter(corpus.ravel().tolist())
    model = quiet(min_count=5).fit(corpus)
    assert model.vocabulary == [word for word, count in counts.most_common() if count >= 5]
    assert {type(word) for word in model.vocabulary} == {int}
    assert (model.vectors.shape, model.vectors.dtype) == ((len(model.vocabulary), 8), np.float32)


@pytest.mark.parametrize("block", [1, 7, 1000])
@pytest.mark.parametrize(
    ("space", "newline", "start", "encoding"),
    [
        (" ", "\n", "", "utf-8"),
        ("\t", "\r\n", "\N{BYTE ORDER MARK}", "utf-8"),
        (" \N{NO-BREAK SPACE}", " \r", " ", "utf-8"),
        ("\N{IDEOGRAPHIC SPACE}", "\n", "", "utf-16"),
    ],
)
def test_a_file_gives_what_its_lists_do(
    space, newline, start, encoding, block, tmp_path, monkeypatch
):
    monkeypatch.setattr(_corpus, "_BLOCK_CHARACTERS", block)
    text = start + "".join(space.join(sentence) + newline for sentence in SENTENCES)
    (path := tmp_path / "text").write_bytes(text.encode(encoding))
    assert_same_bits(learned(quiet().fit(path, encoding)), learned(quiet().fit(SENTENCES)))


def test_files_with_byte_order_marks_may_be_joined(tmp_path):
    (path := tmp_path / "text").write_bytes("oak elm\r\n".encode("utf-8-sig") * 20)
    assert sorted(quiet().fit(path).vocabulary) == ["elm", "oak"]


def test_a_program_may_have_no_stream_for_the_progress_bar(monkeypatch):
    monkeypatch.setattr("sys.stderr", None)
    assert_same_bits(learned(quiet(progress=True).fit(SENTENCES)), learned(quiet().fit(SENTENCES)))


@pytest.mark.parametrize("text", ["a b", "a b\nb c ", "a b c\n" * 9 + "c a", "a b\n" * 9 + "c a "])
def test_the_last_line_needs_no_newline(text, tmp_path):
    (path := tmp_path / "text").write_text(text)
    expected = quiet().fit(map(str.split, text.splitlines()))
    assert_same_bits(learned(quiet().fit(path)), learned(expected))


@pytest.mark.parametrize(("name", "module"), [("a.txt.gz", gzip), ("a.bz2", bz2), ("A.XZ", lzma)])
def test_a_compressed_file_gives_what_its_lists_do(name, module, tmp_path):
    text = "".join(" ".join(sentence) + "\r\n" for sentence in SENTENCES)
    (path := tmp_path / name).write_bytes(module.compress(text.encode("utf-8-sig")))
    assert_same_bits(learned(quiet().fit(path)), learned(quiet().fit(SENTENCES)))


def test_any_iterable_of_sentences_will_do(monkeypatch):
    expected = learned(quiet().fit(SENTENCES))
    monkeypatch.setattr(_corpus, "_BLOCK_TOKENS", 3)
    for corpus in pd.Series(SENTENCES), map(tuple, SENTENCES), map(np.array, SENTENCES):
        assert_same_bits(learned(quiet().fit(corpus)), expected)


def test_memory_does_not_follow_the_corpus(tmp_path, monkeypatch):
    """Even if it is on one line."""
    monkeypatch.setattr(_corpus, "_BLOCK_CHARACTERS", 2**16)
    monkeypatch.setattr(_word2vec, "_PAIRS_AT_A_TIME", 2**17)
    peaks = []
    for repeats in 100, 1000:
        (path := tmp_path / "text").write_text("".join(f"{k} " for k in range(1000)) * repeats)
        tracemalloc.start()
        quiet(epochs=1, subsample=1e-6).fit(path)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_partial_fit_takes_in_new_words_and_resumes_from_a_pickle(rng):
    first, second = topics(rng, "abcd", 1000), topics(rng, "cdef", 2000)
    model = quiet(width=16).partial_fit(first)
    assert_same_bits(learned(model), learned(quiet(width=16).fit(first)))
    before, stored = dict(zip(model.vocabulary, model.vectors, strict=True)), pickle.dumps(model)
    model.partial_fit(second)
    assert_same_bits(learned(model), learned(pickle.loads(stored).partial_fit(second)))
    counts = Counter(word for sentence in first + second for word in sentence)
    assert [counts[word] for word in model.vocabulary] == sorted(counts.values(), reverse=True)
    assert_same_bits(model.vectors[model.vocabulary.index("a3")], before["a3"])
    assert {word[0] for word, _ in model.nearest("f3")} == {"f"}
    assert b"_word2vec" not in stored


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_fit_that_diverges_changes_nothing(method, rng):
    model = quiet().fit(SENTENCES)
    model.lr = 1e4
    before = pickle.dumps(model)
    with pytest.raises(FloatingPointError):
        getattr(model, method)(topics(rng, "ab", 100))
    assert pickle.dumps(model) == before


def test_only_fit_takes_another_width():
    """NumPy would spread a vector of width 1 over any other."""
    model = quiet(width=1).fit(SENTENCES)
    model.width = 3
    with pytest.raises(ValueError, match=r"width is 3, but .* of width 1; call fit"):
        model.partial_fit(SENTENCES)
    assert model.fit(SENTENCES).vectors.shape[1] == 3


def test_nearest_agrees_with_gensim(gensim, rng):
    model = quiet(epochs=1).fit(topics(rng, "ab", 100))
    (theirs := gensim.models.KeyedVectors(8)).add_vectors(model.vocabulary, model.vectors)
    for k in 3, 100:
        found, expected = dict(model.nearest("a1", k)), dict(theirs.most_similar("a1", topn=k))
        assert found == pytest.approx(expected, abs=1e-6)
        assert list(found.values()) == sorted(found.values(), reverse=True)
    with pytest.raises(KeyError, match="'oak' is not among the 40 words"):
        model.nearest("oak")
    with pytest.raises(TypeError, match=r"word must be one token, .*top_k"):
        model.nearest(model.vectors[0])


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("name", ["vectors", "vectors.gz", "vectors.bz2", "vectors.xz"])
def test_gensim_loads_both_formats(gensim, name, binary, tmp_path):
    model = quiet().fit([*SENTENCES, [17, "größe"]])
    model.save(path := tmp_path / name, binary=binary)
    loaded = gensim.models.KeyedVectors.load_word2vec_format(path, binary=binary)
    assert_same_bits((np.array(loaded.index_to_key), loaded.vectors), learned(model))


def test_bytes_are_saved_as_their_text(gensim, tmp_path):
    quiet().fit(["größe naïve".encode().split()]).save(path := tmp_path / "vectors")
    with pytest.raises(ValueError, match="call fit first"):
        quiet().save(path)
    assert gensim.models.KeyedVectors.load_word2vec_format(path).index_to_key == ["größe", "naïve"]


@pytest.mark.parametrize("sentence", [["new york", "a"], ["", "a"], [1, "1"], ["\ud800", "a"]])
def test_words_that_the_formats_cannot_hold_leave_the_file_as_it_was(sentence, tmp_path):
    (path := tmp_path / "vectors").write_text("old")
    with pytest.raises(ValueError, match=r"distinct words without white space|surrogates"):
        quiet().fit([sentence]).save(path)
    assert path.read_text() == "old"


@pytest.mark.parametrize(
    ("corpus", "error", "words"),
    [
        ([], ValueError, "the corpus is empty"),
        (b" \n\n", ValueError, "the corpus is empty"),
        ([["a", "b"]], ValueError, "no word .* min_count=2 times; the highest count is 1"),
        (b"a\nb\na\nb\n", ValueError, "no sentence .* two words"),
        ("größe größe".encode("cp1252"), ValueError, "not plain text in utf-8; give its encoding"),
        ("a b a b".encode("utf-16-le"), ValueError, "not plain text in utf-8; .* utf-16-le"),
        (gzip.compress(b"a b a b", mtime=0), ValueError, "compressed file's name in one of .gz"),
        (np.array([[1, 2, np.nan]] * 2), ValueError, "NaN as a token"),
        ([["a", "a"], {"a", "b"}], TypeError, "a set as its item 1"),
        (["a b", "a b"], TypeError, "item 0 is the str 'a b'; split"),
        ([["a", "a"], np.nan], TypeError, "item 1 is the float nan"),
        ("no-such-file", FileNotFoundError, "no-such-file"),
    ],
)
def test_a_bad_corpus_is_named_and_changes_nothing(corpus, error, words, tmp_path):
    if isinstance(corpus, bytes):
        (tmp_path / "text").write_bytes(corpus)
        corpus = tmp_path / "text"
    model = quiet(min_count=2).fit(SENTENCES)
    before = pickle.dumps(model)
    with pytest.raises(error, match=words):
        model.fit(corpus)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    "option",
    [{"width": 0}, {"epochs": 1.5}, {"lr": np.nan}, {"cbow": "no"}]
    + [{"subsample": share} for share in (-1, 100)],
)
def test_a_bad_option_is_refused_at_once(option):
    with pytest.raises((TypeError, ValueError), match=f"{next(iter(option))} must be"):
        Word2Vec(**option)


def test_progress_shows_unless_it_is_turned_off(capsys):
    quiet().fit(SENTENCES)
    assert capsys.readouterr() == ("", "")
    quiet(progress=True).fit(SENTENCES)
    assert "100%" in capsys.readouterr().err

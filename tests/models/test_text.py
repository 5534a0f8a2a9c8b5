"""tokenize against str.split, and what window_pairs says of bad tokens."""

import sys

import numpy as np
import pytest

import lossext as lx

SPACES = [each for each in map(chr, range(sys.maxunicode + 1)) if each.isspace()]


def check(text):
    vocabulary, tokens, offsets = lx.tokenize(text)
    assert vocabulary == list(dict.fromkeys(text.split()))
    lines = [[vocabulary[i] for i in line] for line in np.split(tokens, offsets[1:])]
    assert offsets[0] == 0
    assert lines == [line.split() for line in text.split("\n")]


@pytest.mark.parametrize("text", ["", " ", "\n", "a", "a\n", "\n\na b\r\n a", "नमस्ते don't दुनिया"])
def test_short_texts(text):
    check(text)


def test_random_texts_split_as_str_split_does(rng):
    letters = [*"ab\0\x08\x0e\x1b!é\u200b\u2020\ufeff\ud800\U0001f333"] * 8 + SPACES
    check("".join(letters[i] for i in rng.integers(0, len(letters), 100_000)))
    check(" ".join(map(str, range(6553))))  # as full as the hash table gets


def test_bytes_are_refused():
    with pytest.raises(TypeError, match="must be a str, not bytes"):
        lx.tokenize(b"a b")


@pytest.mark.parametrize(
    ("token", "keep", "words"),
    [
        (-1, None, r"-1 .* cannot be negative, at tokens\[1\]"),
        (-1, [1, 1], r"-1 .* cannot be negative, at tokens\[1\]"),
        (2, [1, 1], r"2 .* the 2 entries of keep, at tokens\[1\]"),
        (2.0**64, None, r"ids in int64, at tokens\[1\]"),
    ],
)
def test_a_bad_token_gets_its_real_cause(token, keep, words):
    with pytest.raises(IndexError, match=words):
        lx.window_pairs([0, token], keep=keep)

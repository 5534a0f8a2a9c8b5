"""Turning a text into ids."""

from __future__ import annotations

from .._core.arrays import Array
from .._kernels.sampled import text as kernel

_SPACES_BEYOND_ASCII = [each for each in map(chr, range(0x80, 0x3001)) if each.isspace()]


def tokenize(text: str) -> tuple[list[str], Array, Array]:
    r"""Split a text at white space, as `str.split` does, and give each distinct token an id.

    Parameters
    ----------
    text : str
        Its lines end in ``"\n"``.

    Returns
    -------
    vocabulary : list of str
        The distinct tokens, in the order in which they first appear.
    tokens : ndarray of int64
        The text, as indices into `vocabulary`.
    offsets : ndarray of int64
        Where each line starts in `tokens`, as `window_pairs` takes them.

    Examples
    --------
    >>> print(*lossext.tokenize("to be, or\nnot to be"))
    ['to', 'be,', 'or', 'not', 'be'] [0 1 2 3 0 4] [0 3]
    """
    if not isinstance(text, str):
        raise TypeError(f"text must be a str, not {type(text).__name__}")
    for space in _SPACES_BEYOND_ASCII:
        text = text.replace(space, " ")
    distinct, tokens, offsets = kernel.tokenize(text.encode(errors="surrogatepass") + b" ")
    return distinct.decode(errors="surrogatepass").split(), tokens, offsets

# built once
"""Splitting a text into tokens, and numbering them with a hash table."""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport int64_t, uint64_t, uint8_t
from libc.string cimport memcmp, memcpy

from ..simd.random cimport mix

cnp.import_array()

cdef struct Vocabulary:
    uint8_t* letters  # the distinct tokens, each with a space after it
    int64_t* starts  # (size + 1,), in `letters`
    int64_t size
    int64_t* slots  # an id + 1, or 0 if free; a token takes the first free one from its hash on
    uint64_t mask  # the number of slots, less 1


cdef inline bint is_space(uint8_t byte) noexcept nogil:
    """The ASCII characters at which `str.split` splits."""
    return (<uint8_t>(byte - 9) < 5) | (<uint8_t>(byte - 28) < 5)


cdef inline int64_t find_or_add(Vocabulary* vocabulary, const uint8_t* token, Py_ssize_t length,
                                uint64_t hashed) noexcept nogil:
    cdef int64_t* starts = vocabulary.starts
    cdef uint64_t slot = mix(hashed) & vocabulary.mask
    cdef int64_t id
    while vocabulary.slots[slot]:
        id = vocabulary.slots[slot] - 1
        if (starts[id + 1] - starts[id] == length + 1
                and memcmp(vocabulary.letters + starts[id], token, length) == 0):
            return id
        slot = (slot + 1) & vocabulary.mask
    id = vocabulary.size
    memcpy(vocabulary.letters + starts[id], token, length)
    vocabulary.letters[starts[id] + length] = c' '
    starts[id + 1] = starts[id] + length + 1
    vocabulary.slots[slot] = vocabulary.size = id + 1
    return id


cdef void split(const uint8_t* text, Py_ssize_t size, Vocabulary* vocabulary, int64_t* ids,
                int64_t* offsets) noexcept nogil:
    cdef Py_ssize_t start, i = 0, count = 0, line = 0
    cdef uint64_t hashed
    while i < size:
        start, hashed = i, 0xcbf29ce484222325ULL  # FNV-1a
        while not is_space(text[i]):
            hashed = (hashed ^ text[i]) * 0x100000001b3ULL
            i += 1
        if i > start:
            ids[count] = find_or_add(vocabulary, text + start, i - start, hashed)
            count += 1
        if text[i] == c'\n':
            line += 1
            offsets[line] = count
        i += 1


def tokenize(bytes text not None):
    """`text` ends in a space. Returns its distinct tokens with spaces between, the id of each
    token, and the offset of each line among the tokens."""
    cdef const uint8_t* data = text
    cdef Py_ssize_t i, size = len(text), count = not is_space(data[0])
    for i in range(1, size):
        count += is_space(data[i - 1]) & ~is_space(data[i])
    cdef cnp.ndarray ids = np.empty(count, np.int64)
    cdef cnp.ndarray offsets = np.zeros(text.count(b"\n") + 1, np.int64)
    cdef cnp.ndarray letters = np.empty(size, np.uint8), starts = np.zeros(count + 1, np.int64)
    cdef cnp.ndarray slots = np.zeros(2 ** int(count + count // 4).bit_length(), np.int64)
    cdef Vocabulary vocabulary = Vocabulary(
        letters=<uint8_t*>letters.data, starts=<int64_t*>starts.data, size=0,
        slots=<int64_t*>slots.data, mask=len(slots) - 1)
    with nogil:
        split(data, size, &vocabulary, <int64_t*>ids.data, <int64_t*>offsets.data)
    return letters[:starts[vocabulary.size]].tobytes(), ids, offsets

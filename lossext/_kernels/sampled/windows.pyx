# built once
"""Skip-gram's pairs of a centre and a context.

A task is a run of TASK tokens. One pass counts what each task will write and the next writes it,
first for the tokens that survive and then for their pairs. Each token's two random numbers depend
on its position alone.
"""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport int64_t, uint64_t

from ..arrays.operands cimport ceil_div, data_of
from ..embedding.segments cimport Segments, cut_segments, first_from, start_of
from ..runtime.interface cimport Task
from ..runtime.threads cimport run, team_size
from ..simd.random cimport mix, random_bits, unit_interval

cnp.import_array()

cdef enum:
    TASK = 4096

cdef struct Text:
    const int64_t* tokens
    Segments sentences
    const double* keep  # or NULL
    uint64_t key
    int64_t window
    int64_t* counts  # by task: what it will write, and then where
    bint writes
    # Of the survivors:
    int64_t* kept
    int64_t* kept_starts  # of the sentences
    int64_t* centres
    int64_t* contexts


cdef inline bint survives(const Text* text, Py_ssize_t position) noexcept nogil:
    return unit_interval(random_bits(text.key, 2 * position)) < text.keep[text.tokens[position]]


cdef void keep_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Text* text = <Text*>context
    cdef int64_t kept[TASK + 1]
    cdef Py_ssize_t i, count = 0, first = task * TASK
    cdef Py_ssize_t end = min(first + TASK, text.sentences.entries)
    cdef Py_ssize_t sentence = first_from(&text.sentences, first)
    if not text.writes:
        for i in range(first, end):
            count += survives(text, i)
        text.counts[task] = count
        return
    for i in range(first, end):
        while start_of(&text.sentences, sentence) == i:
            text.kept_starts[sentence], sentence = text.counts[task] + count, sentence + 1
        kept[count] = text.tokens[i]
        count += survives(text, i)
    for i in range(count):
        text.kept[text.counts[task] + i] = kept[i]


cdef void pair_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Text* text = <Text*>context
    cdef Py_ssize_t i, j, reach, low, high, first = task * TASK
    cdef Py_ssize_t sentence = first_from(&text.sentences, first + 1) - 1
    cdef Py_ssize_t index = text.counts[task] if text.writes else 0
    for i in range(first, min(first + TASK, text.sentences.entries)):
        while start_of(&text.sentences, sentence + 1) <= i:
            sentence += 1
        reach = 1 + <int64_t>(unit_interval(random_bits(text.key, 2 * i + 1)) * text.window)
        low = max(i - reach, start_of(&text.sentences, sentence))
        high = min(i + reach + 1, start_of(&text.sentences, sentence + 1))
        if text.writes:
            for j in range(low, high - 1):
                text.centres[index + j - low] = text.tokens[i]
                text.contexts[index + j - low] = text.tokens[j + (j >= i)]
        index += high - low - 1
    if not text.writes:
        text.counts[task] = index


cdef void run_pass(Task task, Text* text, bint writes) noexcept nogil:
    cdef Py_ssize_t tasks = ceil_div(text.sentences.entries, TASK)
    text.writes = writes
    run(task, text, tasks, team_size(tasks, 8 * text.sentences.entries))


cdef Py_ssize_t count_pass(Task task, Text* text) except -1:
    """Leave each task's first index, and return the total."""
    cdef Py_ssize_t k, total = 0
    with nogil:
        run_pass(task, text, False)
    for k in range(ceil_div(text.sentences.entries, TASK)):
        text.counts[k], total = total, total + text.counts[k]
        if total >> 40:
            raise MemoryError("there are more pairs than the limit of 2**40")
    return total


def window_pairs(cnp.ndarray tokens, cnp.ndarray starts, keep, int64_t window, uint64_t seed):
    """`tokens` (length,) and the sentences' `starts` are int64, and `keep` (vocabulary,) is float64
    or None. All are checked and contiguous."""
    cdef Text text
    cdef cnp.ndarray counts = np.empty(ceil_div(len(tokens), TASK), np.int64), kept, kept_starts
    text.tokens, text.keep = <int64_t*>tokens.data, <double*>data_of(keep)
    text.counts = <int64_t*>counts.data
    text.key, text.window = mix(~seed), window
    cut_segments(&text.sentences, <int64_t*>starts.data, len(starts), len(tokens), 1)
    if text.keep:
        kept = np.empty(count_pass(keep_task, &text), np.int64)
        kept_starts = np.full(len(starts), len(kept), np.int64)
        text.kept, text.kept_starts = <int64_t*>kept.data, <int64_t*>kept_starts.data
        with nogil:
            run_pass(keep_task, &text, True)
        text.tokens = text.kept
        text.sentences.starts, text.sentences.entries = text.kept_starts, len(kept)
    cdef cnp.ndarray centres = np.empty(count_pass(pair_task, &text), np.int64)
    cdef cnp.ndarray contexts = np.empty_like(centres)
    text.centres, text.contexts = <int64_t*>centres.data, <int64_t*>contexts.data
    with nogil:
        run_pass(pair_task, &text, True)
    return centres, contexts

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

cdef struct Job:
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


cdef inline bint survives(const Job* job, Py_ssize_t position) noexcept nogil:
    return unit_interval(random_bits(job.key, 2 * position)) < job.keep[job.tokens[position]]


cdef void keep_task(void* context, Py_ssize_t task, int member) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef int64_t kept[TASK + 1]
    cdef Py_ssize_t i, count = 0, first = task * TASK
    cdef Py_ssize_t end = min(first + TASK, job.sentences.entries)
    cdef Py_ssize_t sentence = first_from(&job.sentences, first)
    if not job.writes:
        for i in range(first, end):
            count += survives(job, i)
        job.counts[task] = count
        return
    for i in range(first, end):
        while start_of(&job.sentences, sentence) == i:
            job.kept_starts[sentence], sentence = job.counts[task] + count, sentence + 1
        kept[count] = job.tokens[i]
        count += survives(job, i)
    for i in range(count):
        job.kept[job.counts[task] + i] = kept[i]


cdef void pair_task(void* context, Py_ssize_t task, int member) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef Py_ssize_t i, j, reach, low, high, first = task * TASK
    cdef Py_ssize_t sentence = first_from(&job.sentences, first + 1) - 1
    cdef Py_ssize_t place = job.counts[task] if job.writes else 0
    for i in range(first, min(first + TASK, job.sentences.entries)):
        while start_of(&job.sentences, sentence + 1) <= i:
            sentence += 1
        reach = 1 + <int64_t>(unit_interval(random_bits(job.key, 2 * i + 1)) * job.window)
        low = max(i - reach, start_of(&job.sentences, sentence))
        high = min(i + reach + 1, start_of(&job.sentences, sentence + 1))
        if job.writes:
            for j in range(low, high - 1):
                job.centres[place + j - low] = job.tokens[i]
                job.contexts[place + j - low] = job.tokens[j + (j >= i)]
        place += high - low - 1
    if not job.writes:
        job.counts[task] = place


cdef void run_pass(Task task, Job* job, bint writes) noexcept nogil:
    cdef Py_ssize_t tasks = ceil_div(job.sentences.entries, TASK)
    job.writes = writes
    run(task, job, tasks, team_size(tasks, 8 * job.sentences.entries))


cdef Py_ssize_t count_pass(Task task, Job* job) except -1:
    """Leave each task's first place, and return the total."""
    cdef Py_ssize_t k, total = 0
    with nogil:
        run_pass(task, job, False)
    for k in range(ceil_div(job.sentences.entries, TASK)):
        job.counts[k], total = total, total + job.counts[k]
        if total >> 40:
            raise MemoryError("there are more pairs than the limit of 2**40")
    return total


def window_pairs(cnp.ndarray tokens, cnp.ndarray starts, keep, int64_t window, uint64_t seed):
    """The arrays are checked and contiguous: `keep` float64 or None, and the others int64."""
    cdef Job job
    cdef cnp.ndarray counts = np.empty(ceil_div(len(tokens), TASK), np.int64), kept, kept_starts
    job.tokens, job.keep = <int64_t*>tokens.data, <double*>data_of(keep)
    job.counts = <int64_t*>counts.data
    job.key, job.window = mix(~seed), window
    cut_segments(&job.sentences, <int64_t*>starts.data, len(starts), len(tokens), 1)
    if job.keep:
        kept = np.empty(count_pass(keep_task, &job), np.int64)
        kept_starts = np.full(len(starts), len(kept), np.int64)
        job.kept, job.kept_starts = <int64_t*>kept.data, <int64_t*>kept_starts.data
        with nogil:
            run_pass(keep_task, &job, True)
        job.tokens = job.kept
        job.sentences.starts, job.sentences.entries = job.kept_starts, len(kept)
    cdef cnp.ndarray centres = np.empty(count_pass(pair_task, &job), np.int64)
    cdef cnp.ndarray contexts = np.empty_like(centres)
    job.centres, job.contexts = <int64_t*>centres.data, <int64_t*>contexts.data
    with nogil:
        run_pass(pair_task, &job, True)
    return centres, contexts

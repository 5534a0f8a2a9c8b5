"""Grouping the positions of indices by row, with a stable radix sort.

Time and memory follow the number of indices; the table's size only sets the number of passes.
"""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport UINT32_MAX, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from ..arrays.operands cimport Frame, Operand, allocate, bind, c_frame, ceil_div, read_whole
from ..arrays.outcomes cimport BLOCK, Outcome, conclude, fail, fresh_outcome
from ..runtime.threads cimport run, team_size

cnp.import_array()

# An entry is two of these: a row, then its position.
ctypedef fused word:
    uint32_t
    uint64_t

cdef enum Step:
    READ, COUNT, SCATTER, COUNT_ROWS, WRITE_ROWS

cdef struct Job:
    Step step
    bint wide_words
    Operand indices
    int64_t table_rows, padding
    Py_ssize_t size, per_task
    void* entries
    void* spare
    int shift
    Py_ssize_t digits
    Py_ssize_t* counts  # `digits` for each task
    Outcome* outcomes
    int64_t* rows
    int64_t* starts


cdef inline void read_entries(const Job* job, word* entries, Py_ssize_t start, Py_ssize_t end,
                              Outcome* outcome) noexcept nogil:
    """Padding gets the key after the last row, and so sorts to the end."""
    cdef int64_t buffer[BLOCK]
    cdef const int64_t* raw
    cdef int64_t bad, rows = job.table_rows, padding = job.padding
    cdef Py_ssize_t i, n
    outcome[0] = fresh_outcome()
    while start < end and not outcome.failed:
        n = min(end - start, <Py_ssize_t>BLOCK)
        raw = read_whole(&job.indices, start, n, buffer)
        bad = 0
        for i in range(n):
            bad |= <uint64_t>raw[i] >= <uint64_t>rows
            entries[2 * (start + i)] = <word>(rows if raw[i] == padding else raw[i])
            entries[2 * (start + i) + 1] = <word>(start + i)
        for i in range(n if bad else 0):
            if <uint64_t>raw[i] >= <uint64_t>rows:
                fail(outcome, 0, start + i)
        start += n


cdef inline void do_step(const Job* job, Py_ssize_t task, word* entries) noexcept nogil:
    cdef word* spare = <word*>job.spare
    cdef Py_ssize_t* counts = job.counts + task * job.digits
    cdef Py_ssize_t start = min(task * job.per_task, job.size)
    cdef Py_ssize_t i, at, end = min(start + job.per_task, job.size)
    cdef word digit, mask = <word>(job.digits - 1)
    cdef int shift = job.shift
    if job.step == READ:
        read_entries(job, entries, start, end, &job.outcomes[task])
    if job.step == READ and job.outcomes[task].failed:
        return
    if job.step == READ or job.step == COUNT:
        memset(counts, 0, job.digits * sizeof(Py_ssize_t))
        for i in range(start, end):
            counts[(entries[2 * i] >> shift) & mask] += 1
    elif job.step == SCATTER:
        for i in range(start, end):
            digit = (entries[2 * i] >> shift) & mask
            at = counts[digit]
            counts[digit] = at + 1
            memcpy(spare + 2 * at, entries + 2 * i, 2 * sizeof(word))
    elif job.step == COUNT_ROWS:
        at = start == 0 and end > 0
        for i in range(max(start, 1), end):
            at += entries[2 * i] != entries[2 * i - 2]
        counts[0] = at
    else:
        # Backwards, a row's first entry writes last, with no branch on where rows change. A row
        # that began in an earlier task is left to it.
        while 0 < start < end and entries[2 * start] == entries[2 * start - 2]:
            start += 1
        at = counts[0]
        for i in range(end - 1, start - 1, -1):
            at -= i == end - 1 or entries[2 * i] != entries[2 * i + 2]
            job.rows[at] = entries[2 * i]
            job.starts[at] = i


cdef void task(void* context, Py_ssize_t index, int member) noexcept nogil:
    cdef const Job* job = <Job*>context
    if job.wide_words:
        do_step(job, index, <uint64_t*>job.entries)
    else:
        do_step(job, index, <uint32_t*>job.entries)


cdef void run_step(Job* job, Step step, int team) noexcept nogil:
    # A stable sort has one answer, so the tasks may follow the number of threads.
    job.step = step
    run(task, job, team, team)


cdef void sort(Job* job, int passes, int bits, int team) noexcept nogil:
    """The first pass's digits are already counted."""
    cdef Py_ssize_t digit, member, before
    cdef Py_ssize_t* count
    cdef int done
    for done in range(passes):
        job.shift = done * bits
        if done:
            run_step(job, COUNT, team)
        before = 0
        for digit in range(job.digits):
            for member in range(team):
                count = job.counts + member * job.digits + digit
                count[0], before = before, before + count[0]
        run_step(job, SCATTER, team)
        job.entries, job.spare = job.spare, job.entries


def group(cnp.ndarray indices, int64_t table_rows, int64_t padding):
    """The distinct rows in order, where each one's positions start (and the last one's end), and
    the positions. `padding` is a row to leave out, or -1. Raises BadElement."""
    cdef Job job
    cdef Frame frame
    c_frame(&frame, indices)
    bind(&job.indices, indices, &frame)
    job.size, job.table_rows, job.padding, job.shift = frame.size, table_rows, padding, 0
    job.wide_words = max(table_rows, job.size) > UINT32_MAX
    cdef int needed = max((<object>table_rows).bit_length(), 1)
    cdef int passes = ceil_div(needed, 12 if job.size > 8192 else 8)
    cdef int bits = ceil_div(needed, passes)
    cdef int member, team = team_size(job.size, 4 * job.size)
    job.digits, job.per_task = 1 << bits, ceil_div(job.size, team)
    cdef cnp.ndarray both = np.empty((2, job.size, 2), np.uint64 if job.wide_words else np.uint32)
    job.entries, job.spare = both.data, both.data + both.strides[0]
    _owner = allocate(team * (job.digits * sizeof(Py_ssize_t) + sizeof(Outcome)),
                      <void**>&job.counts)
    job.outcomes = <Outcome*>(job.counts + team * job.digits)
    with nogil:
        run_step(&job, READ, team)
    conclude(job.outcomes, team, 1, &frame)

    cdef Py_ssize_t distinct = 0
    with nogil:
        sort(&job, passes, bits, team)
        run_step(&job, COUNT_ROWS, team)
        for member in range(team):
            distinct += job.counts[member * job.digits]
            job.counts[member * job.digits] = distinct
    cdef cnp.ndarray rows = np.empty(distinct, np.int64)
    cdef cnp.ndarray starts = np.empty(distinct + 1, np.int64)
    job.rows, job.starts = <int64_t*>rows.data, <int64_t*>starts.data
    with nogil:
        run_step(&job, WRITE_ROWS, team)
    job.starts[distinct] = job.size
    if distinct and job.rows[distinct - 1] == table_rows:
        distinct -= 1
    return rows[:distinct], starts[:distinct + 1], both[passes % 2, :job.starts[distinct], 1]


def as_int64(cnp.ndarray array):
    """A flat copy, with the smallest int64 for each element that is not a whole number."""
    cdef Frame frame
    cdef Operand operand
    c_frame(&frame, array)
    bind(&operand, array, &frame)
    cdef cnp.ndarray copy = np.empty(frame.size, np.int64)
    cdef const int64_t* found
    if frame.size:
        found = read_whole(&operand, 0, frame.size, <int64_t*>copy.data)
        if found != <int64_t*>copy.data:
            memcpy(copy.data, found, frame.size * sizeof(int64_t))
    return copy


def first_unsorted(cnp.ndarray rows, int64_t table_rows):
    """The place of the first of contiguous int64 rows that is out of range or order, or -1."""
    cdef const int64_t* row = <int64_t*>rows.data
    cdef Py_ssize_t i, n = rows.shape[0]
    cdef int64_t bad = n and (row[0] < 0 or row[n - 1] >= table_rows)
    for i in range(1, n):
        bad |= row[i] <= row[i - 1]
    for i in range(n if bad else 0):
        if not 0 <= row[i] < table_rows:
            return i
    for i in range(1, n if bad else 0):
        if row[i] <= row[i - 1]:
            return i
    return -1

"""Grouping the positions of ids by row, with a stable radix sort.

Time and memory follow the number of ids; the table's size only sets the number of passes. A stable
sort has one answer, so here the tasks may follow the threads: each takes an equal run of entries.
"""

import numpy as np

from .. import BadElement

cimport numpy as cnp
from libc.stdint cimport UINT32_MAX, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from ..arrays.operands cimport (
    INT64, Frame, allocate, bind, bind_memory, c_frame, carve, ceil_div, read_whole, whole_lines,
)
from ..arrays.outcomes cimport BLOCK, fail, fresh_outcome
from ..runtime.threads cimport Work, run, run_all, team_size
from .segments cimport cut_segments

cnp.import_array()

# An entry is two of these: a row, then its position.
ctypedef fused word:
    uint32_t
    uint64_t

cdef enum Stage:
    READ, COUNT_DIGITS, SCATTER, COUNT_ROWS, WRITE_ROWS

cdef struct Pass:
    Grouping* job
    Stage stage


cdef inline void read_entries(const Grouping* job, word* entries, Py_ssize_t start, Py_ssize_t end,
                              Outcome* outcome) noexcept nogil:
    """Padding gets the key after the last row, and so sorts to the end."""
    cdef int64_t buffer[BLOCK]
    cdef const int64_t* ids
    cdef int64_t bad, rows = job.table_rows, padding = job.padding
    cdef Py_ssize_t i, n
    outcome[0] = fresh_outcome()
    while start < end:
        n = min(end - start, <Py_ssize_t>BLOCK)
        ids = read_whole(&job.ids, start, n, buffer)
        bad = 0
        for i in range(n):
            bad |= <uint64_t>ids[i] >= <uint64_t>rows
            entries[2 * (start + i)] = <word>(rows if ids[i] == padding else ids[i])
            entries[2 * (start + i) + 1] = <word>(start + i)
        if job.labels:
            for i in range(start, start + n):
                entries[2 * i + 1] = <word>job.labels[i]
        if bad:
            for i in range(n):
                if <uint64_t>ids[i] >= <uint64_t>rows:
                    fail(outcome, 0, start + i)
        start += n


cdef inline void count_digits(const Grouping* job, const word* entries, Py_ssize_t start,
                              Py_ssize_t end, Py_ssize_t* counts) noexcept nogil:
    cdef word mask = (1 << job.bits) - 1
    cdef int shift = job.shift
    cdef Py_ssize_t i
    memset(counts, 0, sizeof(Py_ssize_t) << job.bits)
    for i in range(start, end):
        counts[(entries[2 * i] >> shift) & mask] += 1


cdef inline void scatter(const Grouping* job, const word* entries, Py_ssize_t start, Py_ssize_t end,
                         Py_ssize_t* places) noexcept nogil:
    cdef word* spare = <word*>job.spare
    cdef word digit, mask = (1 << job.bits) - 1
    cdef int shift = job.shift
    cdef Py_ssize_t i, place
    for i in range(start, end):
        digit = (entries[2 * i] >> shift) & mask
        place = places[digit]
        places[digit] = place + 1
        memcpy(spare + 2 * place, entries + 2 * i, 2 * sizeof(word))


cdef inline Py_ssize_t count_rows(const word* entries, Py_ssize_t start,
                                  Py_ssize_t end) noexcept nogil:
    """Those that begin among these entries."""
    cdef Py_ssize_t i, count = start == 0 and end > 0
    for i in range(max(start, 1), end):
        count += entries[2 * i] != entries[2 * i - 2]
    return count


cdef inline void write_rows(const Grouping* job, const word* entries, Py_ssize_t start,
                            Py_ssize_t end, Py_ssize_t place) noexcept nogil:
    """`place` is the number of rows that begin before `end`.

    Going backwards, a row's first entry writes last, so no branch asks where rows change.
    """
    cdef int64_t* rows = job.rows
    cdef int64_t* starts = job.starts
    cdef int64_t* positions = job.positions
    cdef Py_ssize_t i
    for i in range(start, end):
        positions[i] = entries[2 * i + 1]
    while 0 < start < end and entries[2 * start] == entries[2 * start - 2]:
        start += 1  # past a row that an earlier task began
    for i in range(end - 1, start - 1, -1):
        place -= i == end - 1 or entries[2 * i] != entries[2 * i + 2]
        rows[place], starts[place] = entries[2 * i], i


cdef inline void do_stage(const Grouping* job, Stage stage, Py_ssize_t task,
                          word* entries) noexcept nogil:
    cdef Py_ssize_t* counts = job.counts + (task << job.bits)
    cdef Py_ssize_t per_task = ceil_div(job.size, job.team)
    cdef Py_ssize_t start = min(task * per_task, job.size), end = min(start + per_task, job.size)
    if stage == READ:
        read_entries(job, entries, start, end, &job.outcomes[task])
    if stage == READ or stage == COUNT_DIGITS:
        count_digits(job, entries, start, end, counts)
    elif stage == SCATTER:
        scatter(job, entries, start, end, counts)
    elif stage == COUNT_ROWS:
        counts[0] = count_rows(entries, start, end)
    else:
        write_rows(job, entries, start, end, counts[0])


cdef void stage_task(void* context, Py_ssize_t task, int member) noexcept nogil:
    cdef const Pass* current = <Pass*>context
    if current.job.has_long_words:
        do_stage(current.job, current.stage, task, <uint64_t*>current.job.entries)
    else:
        do_stage(current.job, current.stage, task, <uint32_t*>current.job.entries)


cdef void run_stage(Grouping* job, Stage stage) noexcept nogil:
    cdef Pass current = Pass(job, stage)
    run(stage_task, &current, job.team, job.team)


cdef void sort_entries(Grouping* job) noexcept nogil:
    """The first pass's digits are already counted."""
    cdef Py_ssize_t digit, member, before
    cdef Py_ssize_t* count
    cdef int done
    for done in range(job.passes):
        job.shift = done * job.bits
        if done:
            run_stage(job, COUNT_DIGITS)
        before = 0
        for digit in range(1 << job.bits):
            for member in range(job.team):
                count = job.counts + (member << job.bits) + digit
                count[0], before = before, before + count[0]
        run_stage(job, SCATTER)
        job.entries, job.spare = job.spare, job.entries


cdef void group(void* context, Py_ssize_t task, int member) noexcept nogil:
    cdef Grouping* job = <Grouping*>context
    cdef Py_ssize_t k
    job.shift, job.distinct, job.kept, job.bad_position = 0, 0, job.size, -1
    run_stage(job, READ)
    for k in range(job.team):
        if job.outcomes[k].failed:
            job.bad_position = job.outcomes[k].bad_position
            return
    sort_entries(job)
    run_stage(job, COUNT_ROWS)
    for k in range(job.team):
        job.distinct += job.counts[k << job.bits]
        job.counts[k << job.bits] = job.distinct
    job.positions = <int64_t*>job.spare
    run_stage(job, WRITE_ROWS)
    if job.distinct and job.rows[job.distinct - 1] == job.table_rows:
        job.distinct -= 1
        job.kept = job.starts[job.distinct]


cdef inline Py_ssize_t entry_bytes(const Grouping* job) noexcept nogil:
    return job.size * (16 if job.has_long_words else 8)


cdef inline Py_ssize_t row_list_bytes(const Grouping* job) noexcept nogil:
    return (min(job.size, job.table_rows) + 1) * sizeof(int64_t)


cdef Py_ssize_t plan_grouping(Grouping* job, Py_ssize_t size, int64_t table_rows,
                              int team) noexcept nogil:
    """Choose the passes, and return the bytes needed. They also do for fewer ids."""
    cdef int key_bits = 1
    while key_bits < 63 and table_rows >> key_bits:
        key_bits += 1
    job.size, job.table_rows, job.team = size, table_rows, team
    job.has_long_words = max(table_rows, size) > UINT32_MAX
    cdef int most_bits = 12 if size > 8192 else 10 if size > 512 else 8
    job.passes = ceil_div(key_bits, most_bits)
    job.bits = ceil_div(key_bits, job.passes)
    return (2 * whole_lines(entry_bytes(job)) + 2 * whole_lines(row_list_bytes(job))
            + whole_lines(team * sizeof(Py_ssize_t) << most_bits)
            + whole_lines(team * sizeof(Outcome)))


cdef void give_grouping_memory(Grouping* job, char** memory) noexcept nogil:
    job.entries = carve(memory, entry_bytes(job))
    job.spare = carve(memory, entry_bytes(job))
    job.rows = <int64_t*>carve(memory, row_list_bytes(job))
    job.starts = <int64_t*>carve(memory, row_list_bytes(job))
    job.counts = <Py_ssize_t*>carve(memory, job.team * sizeof(Py_ssize_t) << job.bits)
    job.outcomes = <Outcome*>carve(memory, job.team * sizeof(Outcome))


cdef void group_here(Grouping* job, char** memory) noexcept nogil:
    """From within another task, in memory that `plan_grouping` sized for a team of 1."""
    plan_grouping(job, job.size, job.table_rows, 1)
    give_grouping_memory(job, memory)
    group(job, 0, 0)


cdef void sum_groups(Sum* total, const Grouping* job, Py_ssize_t width) noexcept nogil:
    """Give a sum one segment for each distinct row, whose members are that row's positions."""
    cut_segments(&total.segments, job.starts, job.distinct, job.kept, width)
    bind_memory(&total.members, job.positions, INT64, sizeof(int64_t), job.kept)
    total.rows = job.rows


cdef object run_groupings(Grouping* jobs, Py_ssize_t count):
    """Group the ids of all the jobs, and return the owner of the results.

    A job with more than a thread's share of all the ids is sorted by the whole team, and each other
    job by one thread. Raises BadElement, with a job's place and a position.
    """
    cdef Py_ssize_t k, ids = 0, small = 0, size = whole_lines(count * sizeof(Work))
    for k in range(count):
        ids += jobs[k].size
    cdef int team = team_size(ids, 24 * ids), own_team
    for k in range(count):
        own_team = team_size(ids, 4 * jobs[k].size) if jobs[k].size * team > ids else 1
        size += plan_grouping(&jobs[k], jobs[k].size, jobs[k].table_rows, own_team)
    cdef char* memory
    owner = allocate(size, <void**>&memory)
    cdef Work* works = <Work*>carve(&memory, count * sizeof(Work))
    with nogil:
        for k in range(count):
            give_grouping_memory(&jobs[k], &memory)
            if jobs[k].team > 1:
                group(&jobs[k], 0, 0)
            else:
                works[small] = Work(group, &jobs[k], 1)
                small += 1
        run_all(works, small, team)
    for k in range(count):
        if jobs[k].bad_position >= 0:
            raise BadElement(k, (jobs[k].bad_position,))
    return owner


cdef object group_ids(Grouping* job, cnp.ndarray ids, int64_t table_rows, int64_t padding):
    cdef Frame frame
    c_frame(&frame, ids)
    bind(&job.ids, ids, &frame)
    job.size, job.table_rows, job.padding, job.labels = frame.size, table_rows, padding, NULL
    return run_groupings(job, 1)


cdef cnp.ndarray distinct_rows_of(const Grouping* job):
    cdef cnp.ndarray rows = np.empty(job.distinct, np.int64)
    memcpy(rows.data, job.rows, job.distinct * sizeof(int64_t))
    return rows


def distinct_rows(cnp.ndarray ids, int64_t table_rows):
    """In order. Raises BadElement with a flat position."""
    cdef Grouping job
    _owner = group_ids(&job, ids, table_rows, -1)
    return distinct_rows_of(&job)


def distinct_rows_and_places(cnp.ndarray ids, int64_t table_rows):
    """Also, for each id, its row's place among the distinct ones."""
    cdef Grouping job
    cdef Py_ssize_t k, entry
    _owner = group_ids(&job, ids, table_rows, -1)
    cdef cnp.ndarray places = np.empty(job.size, np.int64)
    cdef int64_t* place = <int64_t*>places.data
    for k in range(job.distinct):
        for entry in range(job.starts[k], job.starts[k + 1] if k + 1 < job.distinct else job.size):
            place[job.positions[entry]] = k
    return distinct_rows_of(&job), places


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
    if not bad:
        return -1
    for i in range(n):
        if not 0 <= row[i] < table_rows:
            return i
    for i in range(1, n):
        if row[i] <= row[i - 1]:
            return i
    return -1

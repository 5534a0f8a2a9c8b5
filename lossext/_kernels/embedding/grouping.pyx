# built once
"""Grouping entries by row, with a stable radix sort.

Time and memory follow the number of entries; the table's size only sets the number of passes. A
stable sort has one answer, so here the tasks may follow the threads: each takes an equal run.
"""

cimport numpy as cnp
from libc.stdint cimport UINT32_MAX, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from ..arrays.operands cimport allocate, carve, ceil_div, whole_lines
from ..arrays.outcomes cimport BLOCK
from ..runtime.threads cimport run, team_size
from .bags cimport bind_flat, flat_int64, raise_if_failed, read_rows
from .rows cimport MOST_AHEAD

cnp.import_array()

# An entry is two of these: a row, then its label.
ctypedef fused word:
    uint32_t
    uint64_t

cdef enum:
    MOST_COUNTED = 65536  # rows, whose counts stay in the second-level cache

cdef enum Stage:
    COUNT_DIGITS, SCATTER_ENTRIES, SCATTER_LABELS, COUNT_ROWS, WRITE_ROWS


# ---- planning

cdef inline Py_ssize_t entry_bytes(const Grouping* groups) noexcept nogil:
    return groups.size * (16 if groups.has_long_words else 8) + MOST_AHEAD * sizeof(int64_t)


cdef inline Py_ssize_t row_list_bytes(const Grouping* groups) noexcept nogil:
    return (min(groups.size, groups.table_rows) + 1) * sizeof(int64_t)


cdef Py_ssize_t plan_grouping(Grouping* groups, Py_ssize_t size, int64_t table_rows,
                              int team) noexcept nogil:
    """Choose the passes, and return the bytes needed. They also do for fewer entries.

    A table with fewer rows than there are entries takes one pass, whose digit is the whole row.
    """
    cdef int key_bits = 1, most_bits = 12 if size > 8192 else 10 if size > 512 else 8
    while key_bits < 63 and table_rows >> key_bits:
        key_bits += 1
    groups.size, groups.table_rows, groups.team = size, table_rows, team
    groups.has_long_words = max(table_rows, size) > UINT32_MAX
    groups.is_counted = table_rows < min(size // team, <Py_ssize_t>MOST_COUNTED)
    groups.passes = 1 if groups.is_counted else ceil_div(key_bits, most_bits)
    groups.bits = ceil_div(key_bits, groups.passes)
    groups.digits = max(table_rows + 1, 16) if groups.is_counted else 1 << groups.bits
    return (2 * whole_lines(entry_bytes(groups)) + 2 * whole_lines(row_list_bytes(groups))
            + whole_lines(team * max(groups.digits, 1 << most_bits) * sizeof(Py_ssize_t)))


cdef void give_grouping_memory(Grouping* groups, char** memory) noexcept nogil:
    groups.entries = carve(memory, entry_bytes(groups))
    groups.spare = carve(memory, entry_bytes(groups))
    groups.rows = <int64_t*>carve(memory, row_list_bytes(groups))
    groups.starts = <int64_t*>carve(memory, row_list_bytes(groups))
    groups.counts = <Py_ssize_t*>carve(memory, groups.team * groups.digits * sizeof(Py_ssize_t))
    groups.labels = <int64_t*>groups.spare


# ---- entering ids

cdef inline void write_entries(word* entries, word table_rows, const int64_t* rows,
                               const int64_t* labels, Py_ssize_t first,
                               Py_ssize_t n) noexcept nogil:
    """A skipped entry gets the key after the last row, and so sorts to the end."""
    cdef Py_ssize_t i
    entries += 2 * first
    if labels:
        for i in range(n):
            entries[2 * i] = min(<word>rows[i], table_rows)
            entries[2 * i + 1] = <word>labels[first + i]
    else:
        for i in range(n):
            entries[2 * i] = min(<word>rows[i], table_rows)
            entries[2 * i + 1] = <word>first + <word>i


cdef void enter_ids(Grouping* groups, Py_ssize_t at, Lookup* lookup, Py_ssize_t start,
                    Py_ssize_t end, const int64_t* labels) noexcept nogil:
    """The lookup's id i becomes entry e = at + i, for i from `start` to `end`. Its label is
    labels[e], which is below 2^32; or e, if `labels` is NULL."""
    cdef int64_t rows[BLOCK]
    cdef Py_ssize_t n
    while start < end:
        n = min(end - start, <Py_ssize_t>BLOCK)
        read_rows(lookup, start, n, rows)
        if groups.has_long_words:
            write_entries(<uint64_t*>groups.entries, <uint64_t>groups.table_rows, rows, labels,
                          at + start, n)
        else:
            write_entries(<uint32_t*>groups.entries, <uint32_t>groups.table_rows, rows, labels,
                          at + start, n)
        start += n


# ---- the sort

cdef inline Py_ssize_t count_rows(const word* entries, Py_ssize_t start,
                                  Py_ssize_t end) noexcept nogil:
    """Those that begin among these sorted entries."""
    cdef Py_ssize_t i, count = start == 0 and end > 0
    for i in range(max(start, 1), end):
        count += entries[2 * i] != entries[2 * i - 2]
    return count


cdef inline void write_rows(const Grouping* groups, const word* entries, Py_ssize_t start,
                            Py_ssize_t end, Py_ssize_t k) noexcept nogil:
    """`k` rows begin before `end`.

    Going backwards, a row's first entry writes last, so no branch asks where rows change.
    """
    cdef int64_t* rows = groups.rows
    cdef int64_t* starts = groups.starts
    cdef int64_t* labels = <int64_t*>groups.spare
    cdef word row, later = <word>-1
    cdef Py_ssize_t i
    for i in range(start, end):
        labels[i] = entries[2 * i + 1]
    while 0 < start < end and entries[2 * start] == entries[2 * start - 2]:
        start += 1  # past a row that an earlier task began
    if start < end:
        later = ~entries[2 * end - 2]
    for i in range(end - 1, start - 1, -1):
        row = entries[2 * i]
        k -= row != later
        rows[k], starts[k], later = row, i, row


cdef inline void do_stage(const Grouping* groups, Stage stage, Py_ssize_t task,
                          const word* entries) noexcept nogil:
    cdef Py_ssize_t* counts = groups.counts + task * groups.digits
    cdef Py_ssize_t i, to, start = groups.size * task // groups.team
    cdef Py_ssize_t end = groups.size * (task + 1) // groups.team
    cdef word* spare = <word*>groups.spare
    cdef word digit, mask = (1 << groups.bits) - 1
    cdef int shift = groups.shift
    if stage == COUNT_DIGITS:
        memset(counts, 0, groups.digits * sizeof(Py_ssize_t))
        for i in range(start, end):
            counts[(entries[2 * i] >> shift) & mask] += 1
    elif stage == SCATTER_ENTRIES:
        for i in range(start, end):
            digit = (entries[2 * i] >> shift) & mask
            to = counts[digit]
            counts[digit] = to + 1
            memcpy(spare + 2 * to, entries + 2 * i, 2 * sizeof(word))
    elif stage == SCATTER_LABELS:
        for i in range(start, end):
            digit = entries[2 * i]
            to = counts[digit]
            counts[digit] = to + 1
            (<int64_t*>spare)[to] = entries[2 * i + 1]
    elif stage == COUNT_ROWS:
        counts[0] = count_rows(entries, start, end)
    else:
        write_rows(groups, entries, start, end, counts[0])


cdef struct Pass:
    const Grouping* groups
    Stage stage


cdef void stage_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Pass* current = <Pass*>context
    if current.groups.has_long_words:
        do_stage(current.groups, current.stage, task, <const uint64_t*>current.groups.entries)
    else:
        do_stage(current.groups, current.stage, task, <const uint32_t*>current.groups.entries)


cdef void run_stage(const Grouping* groups, Stage stage) noexcept nogil:
    cdef Pass current = Pass(groups, stage)
    run(stage_task, &current, groups.team, groups.team)


cdef void find_destinations(Grouping* groups, int shift) noexcept nogil:
    """Leave in `counts` the index at which each thread's first entry of each digit belongs."""
    cdef Py_ssize_t digit, thread, before = 0, digits = groups.digits, team = groups.team
    cdef Py_ssize_t* count = groups.counts
    groups.shift = shift
    run_stage(groups, COUNT_DIGITS)
    if team == 1:
        for digit in range(digits):
            count[digit], before = before, before + count[digit]
        return
    for digit in range(digits):
        for thread in range(team):
            count = groups.counts + thread * digits + digit
            count[0], before = before, before + count[0]


cdef Py_ssize_t sort_by_counting(Grouping* groups) noexcept nogil:
    """Returns the number of distinct rows, as `sort_by_digits` does."""
    cdef const Py_ssize_t* ends = groups.counts + (groups.team - 1) * groups.digits
    cdef Py_ssize_t row, k = 0, start = 0
    find_destinations(groups, 0)
    run_stage(groups, SCATTER_LABELS)
    for row in range(groups.table_rows + 1):
        groups.rows[k], groups.starts[k] = row, start
        k += ends[row] != start
        start = ends[row]
    return k


cdef Py_ssize_t sort_by_digits(Grouping* groups) noexcept nogil:
    cdef Py_ssize_t thread, distinct = 0
    cdef int done
    for done in range(groups.passes):
        find_destinations(groups, done * groups.bits)
        run_stage(groups, SCATTER_ENTRIES)
        groups.entries, groups.spare = groups.spare, groups.entries
    run_stage(groups, COUNT_ROWS)
    for thread in range(groups.team):
        distinct += groups.counts[thread * groups.digits]
        groups.counts[thread * groups.digits] = distinct
    run_stage(groups, WRITE_ROWS)
    return distinct


cdef void sort_by_row(Grouping* groups) noexcept nogil:
    groups.distinct = sort_by_counting(groups) if groups.is_counted else sort_by_digits(groups)
    groups.labels, groups.kept = <int64_t*>groups.spare, groups.size
    if groups.distinct and groups.rows[groups.distinct - 1] == groups.table_rows:
        groups.distinct -= 1
        groups.kept = groups.starts[groups.distinct]
    memset(groups.labels + groups.kept, 0, MOST_AHEAD * sizeof(int64_t))


# ---- arrays of ids

cdef struct Positions:
    Grouping* groups
    Lookup lookup


cdef void enter_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Positions* ids = <Positions*>context
    cdef Py_ssize_t size = ids.groups.size, team = ids.groups.team
    enter_ids(ids.groups, 0, &ids.lookup, size * task // team, size * (task + 1) // team, NULL)


cdef object group_positions(Grouping* groups, cnp.ndarray ids, int64_t table_rows, object padding):
    """Each id's label is its flat position. Returns the owner of the results' memory."""
    cdef Positions positions
    cdef char* memory
    positions.groups = groups
    bind_flat(&positions.lookup, ids, table_rows, padding)
    cdef Py_ssize_t size = positions.lookup.bags.entries
    cdef int team = team_size(size, 4 * size)
    owner = allocate(plan_grouping(groups, size, table_rows, team), <void**>&memory)
    give_grouping_memory(groups, &memory)
    with nogil:
        run(enter_task, &positions, team, team)
        sort_by_row(groups)
    raise_if_failed(&positions.lookup, 1)
    return owner


cdef cnp.ndarray distinct_rows_of(const Grouping* groups):
    cdef cnp.npy_intp count = groups.distinct
    cdef cnp.ndarray rows = cnp.PyArray_EMPTY(1, &count, cnp.NPY_INT64, 0)
    memcpy(rows.data, groups.rows, count * sizeof(int64_t))
    return rows


def distinct_rows(cnp.ndarray ids not None, int64_t table_rows):
    """`ids` has any shape, and the result is sorted. Raises BadElement with a flat position."""
    cdef Grouping groups
    _owner = group_positions(&groups, ids, table_rows, None)
    return distinct_rows_of(&groups)


def distinct_rows_and_inverse(cnp.ndarray ids not None, int64_t table_rows):
    """Also, for each id in C order, the index of its row among the distinct ones."""
    cdef Grouping groups
    cdef Py_ssize_t k, entry, end
    _owner = group_positions(&groups, ids, table_rows, None)
    cdef cnp.npy_intp size = groups.size
    cdef cnp.ndarray inverse = cnp.PyArray_EMPTY(1, &size, cnp.NPY_INT64, 0)
    for k in range(groups.distinct):
        end = groups.starts[k + 1] if k + 1 < groups.distinct else groups.size
        for entry in range(groups.starts[k], end):
            (<int64_t*>inverse.data)[groups.labels[entry]] = k
    return distinct_rows_of(&groups), inverse


def as_int64(cnp.ndarray ids not None):
    """A flat copy, with the smallest int64 for each element that is not a whole number."""
    return flat_int64("indices", ids)


def first_unsorted(cnp.ndarray rows not None, int64_t table_rows):
    """The index of the first of contiguous int64 rows that is out of range or order, or -1."""
    cdef const int64_t* row = <int64_t*>rows.data
    cdef Py_ssize_t i, n = rows.shape[0]
    cdef uint64_t signs = 0  # of every row, and of every gap between two
    for i in range(1, n):
        signs |= <uint64_t>row[i] | (<uint64_t>row[i] - <uint64_t>row[i - 1] - 1)
    if not n or not (signs >> 63 or row[0] < 0 or row[n - 1] >= table_rows):
        return -1
    for i in range(n):
        if not 0 <= row[i] < table_rows:
            return i
    for i in range(1, n):
        if row[i] <= row[i - 1]:
            return i
    return -1

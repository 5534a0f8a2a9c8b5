"""Drawing from a fixed distribution, by Walker's alias method.

Each of n slots holds its own item up to a threshold, and one other item above it, so a draw takes
one random number and one look. Draw number i depends on the key and on i alone, and a task is any
run of draws.
"""

import numpy as np

from .. import BadElement

cimport numpy as cnp
from libc.math cimport log, pow
from libc.stdint cimport UINT32_MAX, int32_t, int64_t, uint32_t, uint64_t

from ..arrays.operands cimport allocate, ceil_div
from ..arrays.outcomes cimport Outcome, fail, fresh_outcome
from ..embedding.rows cimport prefetch_bytes
from ..runtime.threads cimport run, team_size
from ..simd.random cimport mix, random_bits, unit_interval

cnp.import_array()

cdef enum:
    TASK = 4096  # draws
    TRIES = 16  # after which a draw that keeps meeting excluded items is made from the rest
    USERS_AHEAD = 8

ctypedef fused index:
    int32_t
    int64_t

cdef struct Draws:
    const uint64_t* slots  # the other item in the high half, and the threshold in the low
    const uint64_t* mass_before  # each item, and after the last
    uint64_t items, key, position
    int64_t* out
    Py_ssize_t size
    # To exclude each user's items. A user has `per_user` neighbouring draws.
    const int64_t* users
    Py_ssize_t per_user
    const void* starts
    const void* owned
    bint has_long_indices
    Outcome* outcomes


cdef inline int64_t draw_one(const Draws* job, uint64_t bits) noexcept nogil:
    """bits / 2^64 times the number of slots: its whole part is a slot, and its fraction chooses."""
    cdef uint64_t scaled = (bits >> 32) * job.items + ((bits & UINT32_MAX) * job.items >> 32)
    cdef uint64_t slot = job.slots[scaled >> 32]
    return (scaled if (scaled & UINT32_MAX) < (slot & UINT32_MAX) else slot) >> 32


cdef inline bint contains(const index* items, Py_ssize_t count, int64_t item) noexcept nogil:
    """A binary search without branches, which would be mispredicted."""
    while count > 1:
        items += (count >> 1) & -<Py_ssize_t>(items[count >> 1] <= item)
        count -= count >> 1
    return count and items[0] == item


cdef int64_t draw_from_the_rest(const Draws* job, uint64_t bits, const index* owned,
                                Py_ssize_t count) noexcept nogil:
    """Exact, however little mass the sorted `owned` items leave; -1 if they leave none."""
    cdef const uint64_t* before = job.mass_before
    cdef uint64_t point, rest = before[job.items]
    cdef Py_ssize_t k, middle, low = 0, high = job.items
    for k in range(count):
        if <uint64_t>owned[k] < job.items:
            rest -= before[owned[k] + 1] - before[owned[k]]
    if not rest:
        return -1
    point = min(<uint64_t>(unit_interval(bits) * rest), rest - 1)
    for k in range(count):
        if <uint64_t>owned[k] < job.items and before[owned[k]] <= point:
            point += before[owned[k] + 1] - before[owned[k]]
    while high - low > 1:
        middle = (low + high) // 2
        if before[middle] <= point:
            low = middle
        else:
            high = middle
    return low


cdef inline void prefetch_owned(const Draws* job, Py_ssize_t place, Py_ssize_t last,
                                const index* starts) noexcept nogil:
    """Each probe of a search waits for the one before, so a user's items are fetched early, and the
    place where they start earlier still."""
    cdef const index* start = starts + job.users[min(place + 2 * USERS_AHEAD, last)]
    prefetch_bytes(<const char*>start, 2 * sizeof(index), False)
    start = starts + job.users[min(place + USERS_AHEAD, last)]
    prefetch_bytes(<const char*>(<const index*>job.owned + start[0]),
                   (start[1] - start[0]) * sizeof(index), False)


cdef void redraw_owned(const Draws* job, Py_ssize_t first, Py_ssize_t end, const index* starts,
                       Outcome* outcome) noexcept nogil:
    cdef Py_ssize_t i, count, tries, place = first // job.per_user, drawn = first % job.per_user
    cdef Py_ssize_t last = (end - 1) // job.per_user
    cdef const index* owned
    cdef uint64_t key
    for i in range(first, end):
        if drawn == 0:
            prefetch_owned(job, place, last, starts)
        owned = <const index*>job.owned + starts[job.users[place]]
        count, tries = starts[job.users[place] + 1] - starts[job.users[place]], 0
        while contains(owned, count, job.out[i]):
            key, tries = random_bits(job.key, job.position + i), tries + 1
            if tries == TRIES:
                job.out[i] = draw_from_the_rest(job, random_bits(key, tries), owned, count)
                break
            job.out[i] = draw_one(job, random_bits(key, tries))
        if job.out[i] < 0:
            fail(outcome, 0, place)
            return
        drawn += 1
        if drawn == job.per_user:
            place, drawn = place + 1, 0


cdef void task(void* context, Py_ssize_t number, int member) noexcept nogil:
    cdef Draws job = (<Draws*>context)[0]
    cdef Py_ssize_t i, first = number * TASK, end = min(first + TASK, job.size)
    job.outcomes[number] = fresh_outcome()
    for i in range(first, end):
        job.out[i] = draw_one(&job, random_bits(job.key, job.position + i))
    if job.users and job.has_long_indices:
        redraw_owned(<Draws*>context, first, end, <const int64_t*>job.starts, &job.outcomes[number])
    elif job.users:
        redraw_owned(<Draws*>context, first, end, <const int32_t*>job.starts, &job.outcomes[number])


cdef void fill_slots(uint64_t* slots, double* share, uint32_t* stack, Py_ssize_t n) noexcept nogil:
    """Vose's method. `share` is each item's probability times n, and is used up. The items that
    have less than a slot's worth stack up from the front, and the others from the back."""
    cdef Py_ssize_t item, donor, small = 0, large = n
    for item in range(n):
        slots[item] = <uint64_t>item << 32
        if share[item] < 1:
            stack[small], small = item, small + 1
        else:
            stack[large - 1], large = item, large - 1
    while small and large < n:
        item, donor = stack[small - 1], stack[large]
        slots[item] = <uint64_t>donor << 32 | <uint32_t>(share[item] * 4294967296.0)
        share[donor] = (share[donor] + share[item]) - 1
        if share[donor] < 1:
            stack[small - 1], large = donor, large + 1
        else:
            small -= 1


cdef class AliasTable:
    """Of probabilities in proportion to counts ** power. `counts` is contiguous float64, finite,
    non-negative and not all 0; an item of count 0 is never drawn."""

    cdef cnp.ndarray slots, mass_before
    cdef readonly cnp.ndarray log_q

    def __init__(self, cnp.ndarray counts not None, double power):
        cdef Py_ssize_t item, n = counts.shape[0]
        cdef cnp.ndarray shares = np.empty(n), stack = np.empty(n, np.uint32)
        self.slots, self.log_q = np.empty(n, np.uint64), np.empty(n)
        self.mass_before = np.zeros(n + 1, np.uint64)
        cdef const double* count = <double*>counts.data
        cdef double* share = <double*>shares.data
        cdef uint64_t* before = <uint64_t*>self.mass_before.data
        cdef double total = 0, largest = counts.max()
        # The C library's functions give the same table on every instruction set.
        with nogil:
            for item in range(n):
                share[item] = pow(count[item] / largest, power) if count[item] else 0
                total += share[item]
            for item in range(n):
                (<double*>self.log_q.data)[item] = log(share[item] / total)
                before[item + 1] = before[item] + max(<uint64_t>(share[item] / total * 2.0 ** 62),
                                                      <uint64_t>(count[item] > 0))
                share[item] *= n / total
            fill_slots(<uint64_t*>self.slots.data, share, <uint32_t*>stack.data, n)

    def draw(self, cnp.ndarray out not None, uint64_t seed, uint64_t position,
             cnp.ndarray users=None,
             cnp.ndarray starts=None, cnp.ndarray owned=None):
        """Fill contiguous int64. `starts` and `owned` are a checked CSR matrix's contiguous arrays,
        of one type, and `users` are its rows, in int64. Raises BadElement with a place in `users`
        for one who owns every item."""
        cdef Draws job
        job.slots, job.mass_before = <uint64_t*>self.slots.data, <uint64_t*>self.mass_before.data
        job.items, job.key, job.position = self.slots.shape[0], mix(seed), position
        job.out, job.size, job.users = <int64_t*>out.data, cnp.PyArray_SIZE(out), NULL
        if users is not None and job.size:
            job.users, job.per_user = <int64_t*>users.data, job.size // cnp.PyArray_SIZE(users)
            job.starts, job.owned = starts.data, owned.data
            job.has_long_indices = cnp.PyArray_ITEMSIZE(owned) == 8
        cdef Py_ssize_t number, tasks = ceil_div(job.size, TASK)
        cdef int team = team_size(tasks, job.size * (32 if job.users else 4))
        _owner = allocate(tasks * sizeof(Outcome), <void**>&job.outcomes)
        with nogil:
            run(task, &job, tasks, team)
        for number in range(tasks):
            if job.outcomes[number].failed:
                raise BadElement(0, (job.outcomes[number].bad_position,))

# built once
"""Drawing from a fixed distribution, by Walker's alias method.

Each of n slots holds its own item up to a threshold, and one other item above it, so a draw takes
one random number and one look. Draw number i depends on the key and on i alone, and a task is any
run of draws.
"""

import numpy as np

cimport numpy as cnp
from libc.math cimport log, pow
from libc.stdint cimport UINT32_MAX, int32_t, int64_t, uint32_t, uint64_t

from ..arrays.operands cimport ceil_div
from ..embedding.rows cimport prefetch_bytes
from ..runtime.threads cimport run, team_size
from ..simd.random cimport mix, random_bits, unit_interval

cnp.import_array()

cdef enum:
    TASK = 4096  # draws
    TRIES = 16  # after which a draw that keeps meeting excluded items is made from the rest
    USERS_AHEAD = 8

cdef struct Draws:
    const uint64_t* slots
    uint64_t items, key, position
    int64_t* out
    Py_ssize_t size
    # To exclude each user's items. A user has `per_user` neighbouring draws.
    const int64_t* users
    Py_ssize_t per_user
    const void* indptr
    const void* owned
    bint has_long_indices


cdef inline int64_t draw_one(const Draws* draws, uint64_t bits) noexcept nogil:
    return item_at(draws.slots,
                   (bits >> 32) * draws.items + ((bits & UINT32_MAX) * draws.items >> 32))


cdef inline bint contains(const index* items, Py_ssize_t count, int64_t item) noexcept nogil:
    """A binary search without branches, which would be mispredicted."""
    cdef Py_ssize_t half
    while count > 1:
        half = count >> 1
        items += half & -<Py_ssize_t>(items[half] <= item)
        count -= half
    return count and items[0] == item


cdef inline void prefetch_owned(const Draws* draws, Py_ssize_t at, Py_ssize_t last,
                                const index* indptr) noexcept nogil:
    """Each probe of a search waits for the one before, so a user's items are fetched early, and the
    index where they start earlier still."""
    cdef const index* start = indptr + draws.users[min(at + 2 * USERS_AHEAD, last)]
    prefetch_bytes(<const char*>start, 2 * sizeof(index), False)
    start = indptr + draws.users[min(at + USERS_AHEAD, last)]
    prefetch_bytes(<const char*>(<const index*>draws.owned + start[0]),
                   (start[1] - start[0]) * sizeof(index), False)


cdef void redraw_owned(const Draws* draws, Py_ssize_t first, Py_ssize_t end,
                       const index* indptr) noexcept nogil:
    """Leaves -1 where all the tries fail."""
    cdef Py_ssize_t i, count, tries, at = first // draws.per_user, drawn = first % draws.per_user
    cdef Py_ssize_t last = (end - 1) // draws.per_user
    cdef const index* owned
    cdef uint64_t key
    for i in range(first, end):
        if drawn == 0:
            prefetch_owned(draws, at, last, indptr)
        owned = <const index*>draws.owned + indptr[draws.users[at]]
        count, tries = indptr[draws.users[at] + 1] - indptr[draws.users[at]], 0
        while tries < TRIES and contains(owned, count, draws.out[i]):
            key, tries = random_bits(draws.key, draws.position + i), tries + 1
            draws.out[i] = draw_one(draws, random_bits(key, tries)) if tries < TRIES else -1
        drawn += 1
        if drawn == draws.per_user:
            at, drawn = at + 1, 0


cdef void task(void* context, Py_ssize_t number, int thread) noexcept nogil:
    cdef Draws draws = (<Draws*>context)[0]
    cdef Py_ssize_t i, first = number * TASK, end = min(first + TASK, draws.size)
    for i in range(first, end):
        draws.out[i] = draw_one(&draws, random_bits(draws.key, draws.position + i))
    if draws.users and draws.has_long_indices:
        redraw_owned(<Draws*>context, first, end, <const int64_t*>draws.indptr)
    elif draws.users:
        redraw_owned(<Draws*>context, first, end, <const int32_t*>draws.indptr)


cdef void fill_slots(uint64_t* slots, double* share, uint32_t* stack, Py_ssize_t n) noexcept nogil:
    """Vose's method. `share` is each item's probability times n, and is used up. The items that
    have less than a slot's worth stack up from the front, and the others from the back."""
    cdef Py_ssize_t item, donor, small = 0, large = n, likeliest = 0
    for item in range(n):
        likeliest = item if share[item] > share[likeliest] else likeliest
    for item in range(n):
        # Rounding may leave an item without a donor. One with no share is still never drawn.
        slots[item] = <uint64_t>(item if share[item] else likeliest) << 32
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


cdef double fill_from_weights(uint64_t* slots, double* weights, uint32_t* stack,
                              Py_ssize_t n) noexcept nogil:
    """Uses the weights up, and returns their sum."""
    cdef Py_ssize_t item
    cdef double total = 0
    for item in range(n):
        total += weights[item]
    if total:
        for item in range(n):
            weights[item] *= n / total
    fill_slots(slots, weights, stack, n)
    return total


def alias_tables(cnp.ndarray weights not None, cnp.ndarray edges not None):
    """The slots of a table for each run of float64 `weights` between two int64 `edges`."""
    cdef cnp.ndarray spent = weights.copy(), stack = np.empty(len(weights), np.uint32)
    cdef cnp.ndarray slots = np.empty(len(weights), np.uint64)
    cdef const int64_t* edge = <int64_t*>edges.data
    cdef Py_ssize_t k
    for k in range(edges.shape[0] - 1):
        fill_from_weights(<uint64_t*>slots.data + edge[k], <double*>spent.data + edge[k],
                          <uint32_t*>stack.data, edge[k + 1] - edge[k])
    return slots


cdef class AliasTable:
    """Of probabilities in proportion to counts ** power. `counts` is contiguous float64, finite,
    non-negative and not all 0; an item of count 0 is never drawn."""

    cdef cnp.ndarray slots
    cdef cnp.ndarray mass_before  # each item, and after the last; 2^62 in all
    cdef readonly cnp.ndarray log_q

    def __init__(self, cnp.ndarray counts not None, double power):
        cdef Py_ssize_t item, n = counts.shape[0]
        cdef cnp.ndarray shares = np.empty(n), stack = np.empty(n, np.uint32)
        self.slots, self.log_q = np.empty(n, np.uint64), np.empty(n)
        self.mass_before = np.zeros(n + 1, np.uint64)
        cdef const double* count = <double*>counts.data
        cdef double* share = <double*>shares.data
        cdef uint64_t* before = <uint64_t*>self.mass_before.data
        cdef double total = 0, likeliest = counts.max()
        if power < 0:
            likeliest = counts.min(where=counts > 0, initial=likeliest)
        # The C library's functions give the same table on every instruction set.
        with nogil:
            for item in range(n):
                share[item] = pow(count[item] / likeliest, power) if count[item] else 0
                total += share[item]
            for item in range(n):
                (<double*>self.log_q.data)[item] = log(share[item] / total)
                before[item + 1] = before[item] + max(<uint64_t>(share[item] / total * 2.0 ** 62),
                                                      <uint64_t>(count[item] > 0))
            fill_from_weights(<uint64_t*>self.slots.data, share, <uint32_t*>stack.data, n)

    def draw(self, cnp.ndarray out not None, uint64_t seed, uint64_t position,
             cnp.ndarray users=None, cnp.ndarray indptr=None, cnp.ndarray owned=None):
        """Fill contiguous int64. `indptr` and `owned` are a checked CSR matrix's contiguous arrays,
        of one type, and `users` are its rows, in int64. A -1 is left for `draw_from_the_rest`."""
        cdef Draws draws
        draws.slots, draws.items = <uint64_t*>self.slots.data, self.slots.shape[0]
        draws.key, draws.position = mix(seed), position
        draws.out, draws.size, draws.users = <int64_t*>out.data, cnp.PyArray_SIZE(out), NULL
        if users is not None and draws.size:
            draws.users, draws.per_user = <int64_t*>users.data, draws.size // users.shape[0]
            draws.indptr, draws.owned = indptr.data, owned.data
            draws.has_long_indices = cnp.PyArray_ITEMSIZE(owned) == 8
        cdef Py_ssize_t tasks = ceil_div(draws.size, TASK)
        cdef int team = team_size(tasks, draws.size * (32 if draws.users else 4))
        with nogil:
            run(task, &draws, tasks, team)

    def draw_from_the_rest(self, cnp.ndarray numbers not None, uint64_t seed, uint64_t position,
                           cnp.ndarray owned not None):
        """The draws with these int64 numbers, which skip the sorted `owned` items. It is exact
        however little mass those leave, and gives None if they leave none."""
        before = self.mass_before
        owned = owned[(owned >= 0) & (owned < len(self.slots))].astype(np.int64)
        skipped = np.zeros(len(owned) + 1, np.uint64)  # the owned mass before each owned item
        np.cumsum(before[owned + 1] - before[owned], out=skipped[1:])
        cdef uint64_t bits, rest = before[len(self.slots)] - skipped[len(owned)]
        if not rest:
            return None
        cdef cnp.ndarray points = np.empty(numbers.shape[0], np.uint64)  # in the remaining mass
        cdef Py_ssize_t i
        for i in range(numbers.shape[0]):
            bits = random_bits(mix(seed), position + (<int64_t*>numbers.data)[i])
            (<uint64_t*>points.data)[i] = min(
                <uint64_t>(unit_interval(random_bits(bits, TRIES)) * rest), rest - 1)
        points += skipped[(before[owned] - skipped[:len(owned)]).searchsorted(points, "right")]
        return before.searchsorted(points, "right") - 1

    def split(self):
        """Each bundle's probability, (bundles,); the chance that two draws from it are equal,
        (bundles,); and its own slots, (bundles, depth), whose item j is the row j * BUNDLES +
        bundle."""
        cdef Py_ssize_t b, j, row, rows = self.slots.shape[0], depth = ceil_div(rows, BUNDLES)
        cdef Py_ssize_t bundles = min(rows, <Py_ssize_t>BUNDLES)
        cdef cnp.ndarray mass = np.empty(bundles), repeats = np.empty(bundles)
        cdef cnp.ndarray slots = np.empty((bundles, depth), np.uint64)
        cdef cnp.ndarray weights = np.empty(depth), stack = np.empty(depth, np.uint32)
        cdef const uint64_t* before = <uint64_t*>self.mass_before.data
        cdef double* weight = <double*>weights.data
        cdef double total, squares
        with nogil:
            for b in range(bundles):
                squares = 0
                for j in range(depth):
                    row = j * BUNDLES + b
                    weight[j] = before[row + 1] - before[row] if row < rows else 0
                    squares += weight[j] * weight[j]
                total = fill_from_weights(<uint64_t*>slots.data + b * depth, weight,
                                          <uint32_t*>stack.data, depth)
                (<double*>mass.data)[b] = total / before[rows]
                (<double*>repeats.data)[b] = squares / (total * total) if total else 0
        return mass, repeats, slots

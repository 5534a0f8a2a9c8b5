# built once
"""Counting a run of pairs, dealing the rows to parts, and sorting the pairs into blocks.

The sort is a counting sort, whose tasks are ranges of chunks. Pairs of weight 0 are dropped.
"""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport int64_t, uint32_t, uint64_t, uint8_t

from ..arrays.operands cimport Frame, Operand, bind, c_frame, ceil_div, load, read_whole
from ..runtime.threads cimport run, team_size
from ..simd.random cimport random_bits
from .alias cimport BUNDLES

cnp.import_array()

cdef enum:
    MOST_TASKS = 32
    TASK_CHUNKS = 128  # at least
    MISMATCH_COST = 30  # of a part whose two loads differ, beside that of one that is too full

cdef struct Sort:
    Operand queries, targets, weights
    uint64_t query_rows, target_rows
    Py_ssize_t size, run, runs, chunks, tasks
    uint32_t* counts  # (threads, 2, BUNDLES)
    const uint8_t* query_part  # (BUNDLES,)
    const uint8_t* row_part
    Py_ssize_t parts, blocks
    int64_t* cursors  # (tasks, blocks)
    const int64_t* ends  # (tasks, blocks)
    const int64_t* edges  # (blocks + 1,)
    Pair* pairs
    uint64_t key
    bint spoiled  # by another thread's write to the ids

cdef struct Chunk:
    int64_t query_buffer[CHUNK]
    int64_t target_buffer[CHUNK]
    double weight[CHUNK]
    const int64_t* query
    const int64_t* target
    Py_ssize_t size


cdef void read_chunk(const Sort* sort, Py_ssize_t number, Chunk* chunk) noexcept nogil:
    cdef Py_ssize_t start = index_in_call(number * CHUNK, sort.run, sort.runs)
    chunk.size = min(sort.size - start, <Py_ssize_t>CHUNK)
    chunk.query = read_whole(&sort.queries, start, chunk.size, chunk.query_buffer)
    chunk.target = read_whole(&sort.targets, start, chunk.size, chunk.target_buffer)
    if sort.weights.data:
        load(&sort.weights, start, chunk.size, &chunk.weight[0])


cdef inline Py_ssize_t first_chunk(const Sort* sort, Py_ssize_t task) noexcept nogil:
    return sort.chunks * task // sort.tasks


cdef inline uint64_t bundle_of(uint64_t row) noexcept nogil:
    return row % BUNDLES


cdef void count_bundles(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Sort* sort = <Sort*>context
    cdef uint32_t* counts = sort.counts + thread * 2 * BUNDLES
    cdef bint weighted = sort.weights.data != NULL
    cdef Chunk chunk
    cdef Py_ssize_t number, k
    for number in range(first_chunk(sort, task), first_chunk(sort, task + 1)):
        read_chunk(sort, number, &chunk)
        for k in range(chunk.size):
            if not weighted or chunk.weight[k]:
                counts[bundle_of(chunk.query[k])] += 1
                counts[BUNDLES + bundle_of(chunk.target[k])] += 1


cdef inline void sweep_blocks(Sort* sort, Py_ssize_t task, bint writes) noexcept nogil:
    """Move the cursor of each pair's block, and put the pair there if it `writes`."""
    cdef int64_t* cursor = sort.cursors + task * sort.blocks
    cdef const int64_t* end = sort.ends + task * sort.blocks if writes else NULL
    cdef const uint8_t* query_part = sort.query_part
    cdef const uint8_t* row_part = sort.row_part
    cdef Pair* pairs = sort.pairs
    cdef bint weighted = sort.weights.data != NULL
    cdef Chunk chunk
    cdef uint64_t query, target, query_rows = sort.query_rows, target_rows = sort.target_rows
    cdef Py_ssize_t number, k, part, shift, block, parts = sort.parts
    for number in range(first_chunk(sort, task), first_chunk(sort, task + 1)):
        read_chunk(sort, number, &chunk)
        for k in range(chunk.size):
            if weighted and not chunk.weight[k]:
                continue
            query, target = chunk.query[k], chunk.target[k]
            part = query_part[bundle_of(query)]
            shift = row_part[bundle_of(target)] - part
            block = (shift + (parts & -<Py_ssize_t>(shift < 0))) * parts + part
            if writes:
                if cursor[block] == end[block] or query >= query_rows or target >= target_rows:
                    sort.spoiled = True
                    return
                pairs[cursor[block]] = Pair(query, target, number * CHUNK + k)
            cursor[block] += 1


cdef void count_blocks(void* context, Py_ssize_t task, int thread) noexcept nogil:
    sweep_blocks(<Sort*>context, task, False)


cdef void fill_blocks(void* context, Py_ssize_t task, int thread) noexcept nogil:
    sweep_blocks(<Sort*>context, task, True)


cdef void shuffle_block(void* context, Py_ssize_t block, int thread) noexcept nogil:
    """Fisher and Yates's shuffle."""
    cdef const Sort* sort = <Sort*>context
    cdef Pair* pairs = sort.pairs + sort.edges[block]
    cdef uint64_t i, j, key = random_bits(sort.key, block)
    for i in range(1, <uint64_t>(sort.edges[block + 1] - sort.edges[block])):
        j = (random_bits(key, i) >> 32) * (i + 1) >> 32
        pairs[i], pairs[j] = pairs[j], pairs[i]


cdef class Run:
    """Run `number` of the `runs` that share the pairs of `queries` and `targets`, (pairs,), which
    are checked rows of tables of at most 2^32. `weights` is (pairs,), or None."""

    cdef Sort sort
    cdef tuple arrays
    cdef int team
    cdef readonly Py_ssize_t number, runs

    def __init__(self, cnp.ndarray queries not None, cnp.ndarray targets not None,
                 cnp.ndarray weights, uint64_t query_rows, uint64_t target_rows, Py_ssize_t number,
                 Py_ssize_t runs):
        cdef Sort* sort = &self.sort
        cdef Frame frame
        self.arrays, self.number, self.runs = (queries, targets, weights), number, runs
        c_frame(&frame, queries)
        bind(&sort.queries, queries, &frame)
        bind(&sort.targets, targets, &frame)
        bind(&sort.weights, weights, &frame)
        sort.query_rows, sort.target_rows = query_rows, target_rows
        sort.size, sort.run, sort.runs = frame.size, number, runs
        sort.chunks = ceil_div(max(ceil_div(frame.size, CHUNK) - number, 0), runs)
        sort.tasks = max(min(sort.chunks // TASK_CHUNKS, <Py_ssize_t>MOST_TASKS), 1)
        self.team = team_size(sort.tasks, sort.chunks * CHUNK * 4)

    def count(self):
        """How many queries and how many targets each bundle has, as (2, BUNDLES) float64."""
        cdef cnp.ndarray counts = np.zeros((self.team, 2, BUNDLES), np.uint32)
        self.sort.counts = <uint32_t*>counts.data
        with nogil:
            run(count_bundles, &self.sort, self.sort.tasks, self.team)
        return counts.sum(0, np.float64)

    def into_blocks(self, cnp.ndarray query_part not None, cnp.ndarray row_part not None,
                    Py_ssize_t parts, uint64_t key):
        """Given each bundle's part as (BUNDLES,) uint8, return the pairs as (pairs, 3) uint32, and
        the blocks' edges in them. Block r * parts + i has the queries of part i and the targets of
        part (i + r) % parts, in a random order."""
        cdef Sort* sort = &self.sort
        cdef cnp.ndarray cursors = np.zeros((sort.tasks, parts * parts), np.int64)
        sort.query_part, sort.row_part = <uint8_t*>query_part.data, <uint8_t*>row_part.data
        sort.parts, sort.blocks, sort.key, sort.spoiled = parts, parts * parts, key, False
        sort.cursors = <int64_t*>cursors.data
        with nogil:
            run(count_blocks, sort, sort.tasks, self.team)

        cdef cnp.ndarray edges = np.zeros(sort.blocks + 1, np.int64)
        np.cumsum(cursors.sum(0), out=edges[1:])
        cdef cnp.ndarray ends = cursors.cumsum(0) + edges[:sort.blocks]
        cdef cnp.ndarray pairs = np.empty((edges[sort.blocks], 3), np.uint32)
        np.subtract(ends, cursors, out=cursors)
        sort.ends, sort.edges = <int64_t*>ends.data, <int64_t*>edges.data
        sort.pairs = <Pair*>pairs.data
        with nogil:
            run(fill_blocks, sort, sort.tasks, self.team)
        if sort.spoiled or (cursors != ends).any():
            raise RuntimeError("queries, target or sample_weight changed during the call")
        with nogil:
            run(shuffle_block, sort, sort.blocks, min(self.team, <int>sort.blocks))
        return pairs, edges


def deal(cnp.ndarray first not None, cnp.ndarray second not None, cnp.ndarray order not None,
         int parts):
    """Each bundle's part, as (BUNDLES,) uint8, given two float64 loads for each bundle.

    In the int64 `order`, each goes where it adds least to the sum over the parts of
    first^2 + second^2 + MISMATCH_COST (first - second)^2.
    """
    cdef cnp.ndarray part_of = np.zeros(BUNDLES, np.uint8)
    cdef double total[256]  # first + second, of each part
    cdef double gap[256]  # first - second
    cdef double size, difference, cost, least
    cdef Py_ssize_t k, bundle
    cdef int part, best
    for part in range(parts):
        total[part] = gap[part] = 0
    for k in range(order.shape[0]):
        bundle = (<int64_t*>order.data)[k]
        size = (<double*>first.data)[bundle] + (<double*>second.data)[bundle]
        difference = (<double*>first.data)[bundle] - (<double*>second.data)[bundle]
        best, least = 0, 1e300
        for part in range(parts):
            cost = size * total[part] + (1 + 2 * MISMATCH_COST) * difference * gap[part]
            if cost < least:
                best, least = part, cost
        total[best] += size
        gap[best] += difference
        (<uint8_t*>part_of.data)[bundle] = best
    return part_of

# What the steps of `train_pairs` share. A group is a few pairs whose scores are found together.

from libc.stdint cimport int64_t

from ..embedding.rows cimport Table
from ..embedding.updates cimport Update
from .blocks cimport Pair
from .scores cimport Scoring

cdef enum Parameter:
    QUERIES, ROWS, BIAS, PARAMETERS

cdef struct Model:
    Scoring scoring
    Table queries
    bint trains[<int>PARAMETERS]
    Update update[<int>PARAMETERS]  # of those that train

cdef struct Group:
    Py_ssize_t size
    const Pair* pairs
    Py_ssize_t per_set  # neighbouring pairs that have the same negatives
    Py_ssize_t draws  # sets times negatives
    int64_t* drawn  # (negatives, sets)
    int64_t* rows  # (1 + negatives, size): the targets, then the negatives or SKIP
    int64_t steps_before  # in this run
    double lr_scale

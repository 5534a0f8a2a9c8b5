# How a formula that is written for whole rows runs on rows that are too long to hold.
#
# sections.pyx cuts such a tile into sections, each with a range of the classes. A sweep runs the
# formula on every section, as far as its first reduction over the classes whose result is not yet
# known. That reduction records the section's part and halts the formula, by leaving the tile no
# rows to loop over. The next sweep knows the total, and so gets further. The sweep that is not
# halted gives the results.
#
# Reductions are told apart by their order, so a formula must meet the same ones in every section.

from libc.math cimport INFINITY

from ..simd.vmath cimport real
from .tiles cimport Combining, MOST_PENDING, Part, Section, Tile


cdef inline Part no_part(Combining how) noexcept nogil:
    return Part(-INFINITY if how == Combining.LARGEST else 0, 0)


cdef inline void combine_parts(Combining how, Part* total, Part part) noexcept nogil:
    if how == Combining.ADDED:
        total.value += part.value
    elif part.value > total.value:
        total[0] = part


cdef inline bint needs_reducing(const Tile* tile) noexcept nogil:
    """False where `carry` will replace the next reduction's result."""
    cdef const Section* section = tile.section
    return not section or (not section.halted and section.met >= section.known.count)


cdef inline bint is_first_visit(const Tile* tile) noexcept nogil:
    """Whether this sweep is the one that newly reaches this point of the formula."""
    cdef const Section* section = tile.section
    return not section or (not section.halted and section.met == section.known.count)


cdef inline void halt_if_pending(const Tile* tile) noexcept nogil:
    if tile.section.met > tile.section.known.count:
        tile.section.halted = True
        (<Tile*>tile).rows = 0


cdef inline void begin_together(const Tile* tile) noexcept nogil:
    """No reduction from here to `end_together` depends on another, so one sweep finds them all."""
    if tile.section:
        tile.section.together += 1


cdef inline void end_together(const Tile* tile) noexcept nogil:
    if tile.section:
        tile.section.together -= 1
        if not tile.section.together:
            halt_if_pending(tile)


cdef inline void carry(const Tile* tile, Combining how, real* values,
                       Py_ssize_t* classes) noexcept nogil:
    """Replace a section's result for each item by the whole row's, or else record it.

    `classes` is NULL, or says where each largest value lies.
    """
    cdef Section* section = tile.section
    cdef Py_ssize_t k, number = section.met, waiting = number - section.known.count
    cdef Part part
    if not section.halted and waiting >= 0:
        if waiting == section.pending.count:
            section.pending.count += 1
            section.pending.how[waiting] = how
            for k in range(tile.items):
                section.pending.parts[waiting][k] = no_part(how)
        for k in range(tile.items):
            combine_parts(how, &section.pending.parts[waiting][k],
                          Part(values[k], classes[k] if classes else 0))
    else:
        for k in range(tile.items):
            part = Part(0, 0) if section.halted else section.known.parts[number][k]
            values[k] = <real>part.value
            if classes:
                classes[k] = part.found_at
    section.met += not section.halted
    if not section.together or waiting + 1 == MOST_PENDING:
        halt_if_pending(tile)


cdef inline void carry_sum(const Tile* tile, real* sums) noexcept nogil:
    if tile.section:
        carry(tile, Combining.ADDED, sums, NULL)

"""The driver of a loss on logits that are first interpolated linearly to the labels' size.

The large logits exist only a tile at a time. Along each spatial axis, a pixel blends two
neighbouring logits; the gradient goes back to them with the same two shares.

The pixels are cut into boxes, and a box into strips as wide as a tile. Going down a strip, the
two source rows in use are held *stretched* to its width. Each tile is then a plain blend of the
two, and its gradient is added to two stretched rows of sums. So the irregular work, stretching
a row and folding its sums back, happens once per source row and not once per row of pixels.

Neighbouring boxes share a source row or column, but boxes two apart share none. So they run in
up to eight rounds, one for each choice of even or odd along each axis, and every sum has one order.
"""

cimport numpy as cnp
from libc.string cimport memset

from ..arrays.operands cimport (Frame, Operand, bind, c_frame, ceil_div, data_of, holds, load,
                                locate, move_axis, store)
from ..arrays.outcomes cimport Outcome, conclude, fresh_outcome
from ..runtime.threads cimport run, team_size
from ..simd.vmath cimport fma, prefetch, real, times
from .driver cimport (TILE_BYTES, add_class_sums, give_memory, items_in, place_all, reserve_tile,
                      size_tiles, start_job, unpack)
from .one_tile cimport Job, do_tile
from .tiles cimport ITEMS, RowFormula, fill

cnp.import_array()

cdef extern from "simd/transpose.h" nogil:
    void transpose "lx_transpose"(const void* source, Py_ssize_t rows, Py_ssize_t columns,
                                  void* to, size_t itemsize)

cdef enum:
    Z, Y, X, AXES  # with fewer spatial axes, the first have length 1

cdef enum:
    BOX_HEIGHT = 32  # in pixels, roughly
    BOX_WIDTH = 256
    AHEAD = 8  # classes

# Tiles of a thread's scratch memory, beside the driver's. A pair has a tile for each parity of
# source row. A tile of columns holds up to two for each pixel, as (columns, classes).
cdef enum:
    STRETCHED = 0
    SUMS = STRETCHED + 2
    BY_PIXEL = SUMS + 2  # (pixels, classes)
    COLUMNS = BY_PIXEL + 1
    OTHER_COLUMNS = COLUMNS + 2
    TILES = OTHER_COLUMNS + 2

cdef struct Axis:
    Py_ssize_t sources, pixels
    double scale, shift  # a pixel lies at scale * pixel + shift among the sources
    Py_ssize_t box_sources, boxes

# The two sources of a pixel, and the second one's share.
cdef struct Blend:
    Py_ssize_t low, high
    double share

cdef struct Strip:
    Py_ssize_t sample, plane, first, width
    Blend depth
    Py_ssize_t count  # of the source columns that it reads
    Py_ssize_t column[2 * ITEMS]
    Blend blend[ITEMS]  # of each pixel, as places in `column`
    Py_ssize_t held[2]  # the source row in each stretched tile, or -1

cdef struct Resized:
    Job job
    Axis axis[AXES]
    Operand source, gradient  # over (samples, z, y, x, classes)
    Py_ssize_t tiles  # the offset of the first one
    int parity[AXES]  # of this round's boxes


# ---- where pixels lie

cdef inline Blend blend_at(const Axis* axis, Py_ssize_t pixel) noexcept nogil:
    cdef double place = max(axis.scale * pixel + axis.shift, 0.0)
    cdef Py_ssize_t low = min(<Py_ssize_t>place, axis.sources - 1)
    return Blend(low, min(low + 1, axis.sources - 1), place - low)


cdef Py_ssize_t first_pixel(const Axis* axis, Py_ssize_t box) noexcept nogil:
    """A box holds the pixels whose lower source is one of its own."""
    cdef Py_ssize_t middle, low = 0, high = axis.pixels
    while low < high:
        middle = (low + high) // 2
        if blend_at(axis, middle).low < box * axis.box_sources:
            low = middle + 1
        else:
            high = middle
    return low


cdef Py_ssize_t place_of_column(Strip* strip, Py_ssize_t column) noexcept nogil:
    """Columns arrive in rising order, but for a step back to the one before the last."""
    if not strip.count or column > strip.column[strip.count - 1]:
        strip.column[strip.count] = column
        strip.count += 1
    return strip.count - 1 - (column < strip.column[strip.count - 1])


cdef void find_columns(const Axis* axis, Strip* strip) noexcept nogil:
    cdef Blend* blend
    cdef Py_ssize_t j
    strip.count = 0
    for j in range(strip.width):
        blend = &strip.blend[j]
        blend[0] = blend_at(axis, strip.first + j)
        blend.low = place_of_column(strip, blend.low)
        blend.high = place_of_column(strip, blend.high)


# ---- a source row

cdef inline real* tile_at(const Resized* resized, real* scratch, int number) noexcept nogil:
    return <real*>(<char*>scratch + resized.tiles + number * resized.job.tile_bytes)


cdef inline bint lies_by_class(const Operand* operand, Py_ssize_t classes,
                               real* like) noexcept nogil:
    """Whether each class is a packed image of `real`, as with channels first."""
    cdef int last = operand.ndim - 1
    return (holds(operand, like) and last and operand.shape[last] == classes > 1
            and operand.strides[last - 1] == sizeof(real))


cdef inline void move_by_class(const Operand* operand, const Strip* strip, Py_ssize_t first_source,
                               Py_ssize_t classes, real* columns, bint storing) noexcept nogil:
    """The classes' cache lines evict each other, so each is visited only once."""
    cdef Py_ssize_t c, j, offset, stride = operand.strides[operand.ndim - 1]
    cdef real* row
    locate(operand, first_source * classes, 1, &offset)
    for c in range(classes):
        row = <real*>(operand.data + offset + c * stride)
        prefetch(<char*>(row + strip.column[0]) + AHEAD * stride)
        for j in range(strip.count):
            if storing:
                row[strip.column[j]] = columns[j * classes + c]
            else:
                columns[j * classes + c] = row[strip.column[j]]


cdef void move_columns(const Resized* resized, const Operand* operand, const Strip* strip,
                       Py_ssize_t z, Py_ssize_t y, real* columns, bint storing) noexcept nogil:
    """Load or store the strip's columns of a source row, a run of neighbours at a time."""
    cdef Py_ssize_t start, end, first = 0, classes = resized.job.layout.classes
    cdef Py_ssize_t row = (strip.sample * resized.axis[Z].sources + z) * resized.axis[Y].sources + y
    if resized.axis[X].sources > 1 and lies_by_class(operand, classes, columns):
        move_by_class(operand, strip, row * resized.axis[X].sources, classes, columns, storing)
        return
    while first < strip.count:
        end = first + 1
        while end < strip.count and strip.column[end] == strip.column[end - 1] + 1:
            end += 1
        start = (row * resized.axis[X].sources + strip.column[first]) * classes
        if storing:
            store(operand, start, (end - first) * classes, columns + first * classes)
        else:
            load(operand, start, (end - first) * classes, columns + first * classes)
        first = end


cdef inline void mix(const real* low, const real* high, double share, Py_ssize_t n,
                     real* to) noexcept nogil:
    cdef real of_low = <real>(1 - share), of_high = <real>share
    cdef Py_ssize_t i
    for i in range(n):
        to[i] = fma(of_high, high[i], of_low * low[i])


cdef inline void add_share(double share, const real* x, Py_ssize_t n, real* to) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        to[i] = fma(<real>share, x[i], to[i])


cdef void stretch(const Resized* resized, const Strip* strip, Py_ssize_t y,
                  real* scratch) noexcept nogil:
    cdef real* columns = tile_at(resized, scratch, COLUMNS)
    cdef real* deeper = tile_at(resized, scratch, OTHER_COLUMNS)
    cdef real* by_pixel = tile_at(resized, scratch, BY_PIXEL)
    cdef Py_ssize_t i, j, classes = resized.job.layout.classes
    cdef real of_low = <real>(1 - strip.depth.share), of_high = <real>strip.depth.share
    move_columns(resized, &resized.source, strip, strip.depth.low, y, columns, False)
    if strip.depth.share:
        move_columns(resized, &resized.source, strip, strip.depth.high, y, deeper, False)
        for i in range(strip.count * classes):
            columns[i] = fma(of_high, deeper[i], of_low * columns[i])
    for j in range(strip.width):
        mix(columns + strip.blend[j].low * classes, columns + strip.blend[j].high * classes,
            strip.blend[j].share, classes, by_pixel + j * classes)
    transpose(by_pixel, strip.width, classes, tile_at(resized, scratch, STRETCHED + y % 2),
              sizeof(real))
    if resized.gradient.data:
        fill(tile_at(resized, scratch, SUMS + y % 2), strip.width * classes, <real>0)


cdef void fold(const Resized* resized, const Strip* strip, Py_ssize_t y,
               real* scratch) noexcept nogil:
    """Add a stretched row's sums to the gradient: the transpose of `stretch`."""
    cdef real* columns = tile_at(resized, scratch, COLUMNS)
    cdef real* total = tile_at(resized, scratch, OTHER_COLUMNS)
    cdef real* by_pixel = tile_at(resized, scratch, BY_PIXEL)
    cdef const Blend* blend
    cdef Py_ssize_t j, z, classes = resized.job.layout.classes
    cdef double share
    if y < 0 or not resized.gradient.data:
        return
    transpose(tile_at(resized, scratch, SUMS + y % 2), classes, strip.width, by_pixel, sizeof(real))
    fill(columns, strip.count * classes, <real>0)
    for j in range(strip.width):
        blend = &strip.blend[j]
        add_share(1 - blend.share, by_pixel + j * classes, classes, columns + blend.low * classes)
        add_share(blend.share, by_pixel + j * classes, classes, columns + blend.high * classes)
    for j in range(2 if strip.depth.share else 1):
        z = strip.depth.high if j else strip.depth.low
        share = strip.depth.share if j else 1 - strip.depth.share
        move_columns(resized, &resized.gradient, strip, z, y, total, False)
        add_share(share, columns, strip.count * classes, total)
        move_columns(resized, &resized.gradient, strip, z, y, total, True)


cdef inline void hold(const Resized* resized, Strip* strip, Py_ssize_t y,
                      real* scratch) noexcept nogil:
    if strip.held[y % 2] != y:
        fold(resized, strip, strip.held[y % 2], scratch)
        stretch(resized, strip, y, scratch)
        strip.held[y % 2] = y


# ---- a box

cdef void add_to_sums(const real* gradient, const real* factor, Py_ssize_t classes, Py_ssize_t n,
                      double share, real* low, real* high) noexcept nogil:
    cdef real term, of_low = <real>(1 - share), of_high = <real>share
    cdef Py_ssize_t c, i, j
    for c in range(classes):
        for j in range(n):
            i = c * n + j
            term = times(factor[j], gradient[i])
            low[i] = fma(of_low, term, low[i])
            high[i] = fma(of_high, term, high[i])


cdef void do_strip(const Resized* resized, Strip* strip, Py_ssize_t top, Py_ssize_t bottom,
                   real* scratch, double* class_sums, Outcome* outcome) noexcept nogil:
    cdef const Job* job = &resized.job
    cdef real* logits = <real*>(<char*>scratch + job.array[0].offset)
    cdef real* gradient = <real*>(<char*>scratch + job.gradient[0].offset)
    cdef real factor[ITEMS]
    cdef Blend rows
    cdef Py_ssize_t y, start, n = strip.width, classes = job.layout.classes
    find_columns(&resized.axis[X], strip)
    strip.held[0] = strip.held[1] = -1
    for y in range(top, bottom):
        rows = blend_at(&resized.axis[Y], y)
        hold(resized, strip, rows.low, scratch)
        hold(resized, strip, rows.high, scratch)
        mix(tile_at(resized, scratch, STRETCHED + rows.low % 2),
            tile_at(resized, scratch, STRETCHED + rows.high % 2), rows.share, classes * n, logits)
        start = (strip.sample * resized.axis[Z].pixels + strip.plane) * resized.axis[Y].pixels + y
        do_tile(job, scratch, start * resized.axis[X].pixels + strip.first, n, NULL,
                &factor[0], class_sums, outcome)
        if outcome.failed:
            return
        if resized.gradient.data:
            add_to_sums(gradient, &factor[0], classes, n, rows.share,
                        tile_at(resized, scratch, SUMS + rows.low % 2),
                        tile_at(resized, scratch, SUMS + rows.high % 2))
    fold(resized, strip, strip.held[0], scratch)
    fold(resized, strip, strip.held[1], scratch)


cdef inline Py_ssize_t boxes_in_round(const Resized* resized, int a) noexcept nogil:
    return (resized.axis[a].boxes + 1 - resized.parity[a]) // 2


cdef void do_box(void* context, Py_ssize_t index, int member) noexcept nogil:
    """`index` counts this round's boxes, and `number` all of them."""
    cdef const Resized* resized = <Resized*>context
    cdef const Job* job = &resized.job
    cdef char* scratch = job.scratch + member * job.member_bytes
    cdef Outcome outcome = fresh_outcome()
    cdef Strip strip
    cdef Py_ssize_t first[AXES]
    cdef Py_ssize_t end[AXES]
    cdef Py_ssize_t box, plane, number = 0, boxes = 1
    cdef int a
    for a in reversed(range(AXES)):
        box = 2 * (index % boxes_in_round(resized, a)) + resized.parity[a]
        index //= boxes_in_round(resized, a)
        first[a] = first_pixel(&resized.axis[a], box)
        end[a] = first_pixel(&resized.axis[a], box + 1)
        number += box * boxes
        boxes *= resized.axis[a].boxes
    strip.sample = index
    number += index * boxes
    cdef double* class_sums = job.class_sums + number * job.sums
    memset(class_sums, 0, job.sums * sizeof(double))
    for plane in range(first[Z], end[Z]):
        strip.plane, strip.depth, strip.first = plane, blend_at(&resized.axis[Z], plane), first[X]
        while strip.first < end[X] and not outcome.failed:
            strip.width = min(end[X] - strip.first, job.tile_items)
            if job.request.in_float64:
                do_strip(resized, &strip, first[Y], end[Y], <double*>scratch, class_sums, &outcome)
            else:
                do_strip(resized, &strip, first[Y], end[Y], <float*>scratch, class_sums, &outcome)
            strip.first += strip.width
    job.outcomes[number] = outcome


# ---- cutting the work

cdef Axis make_axis(Py_ssize_t sources, Py_ssize_t pixels, bint align_corners,
                    Py_ssize_t box_pixels) noexcept:
    """With align_corners the end pixels' centres lie on the end sources'. Otherwise the edges of
    the two grids meet."""
    cdef Axis axis
    axis.sources, axis.pixels = sources, pixels
    axis.scale = <double>sources / pixels
    axis.shift = 0.5 * axis.scale - 0.5
    if align_corners:
        axis.scale, axis.shift = <double>(sources - 1) / max(pixels - 1, 1), 0
    axis.box_sources = max(<Py_ssize_t>(<double>box_pixels * sources / pixels), 1)
    axis.boxes = ceil_div(sources, axis.box_sources)
    return axis


cdef Py_ssize_t cut_boxes(Resized* resized, const Frame* sources, const Frame* items,
                          bint align_corners) noexcept:
    """Returns the number of boxes in a sample."""
    cdef Py_ssize_t box_pixels[AXES]
    cdef Py_ssize_t boxes = 1
    cdef int a, k
    box_pixels[:] = [1, BOX_HEIGHT, BOX_WIDTH if items.ndim > 2 else BOX_HEIGHT * BOX_WIDTH]
    for a in range(AXES):
        k = items.ndim - AXES + a  # among the items' axes, of which 0 is the samples'
        resized.axis[a] = make_axis(sources.shape[sources.order[k]] if k > 0 else 1,
                                    items.shape[k] if k > 0 else 1, align_corners, box_pixels[a])
        boxes *= resized.axis[a].boxes
    return boxes


cdef void run_rounds(Resized* resized, Py_ssize_t samples, int team) noexcept nogil:
    cdef Py_ssize_t tasks
    cdef int a, number
    for number in range(1 << AXES):
        tasks = samples
        for a in range(AXES):
            resized.parity[a] = number >> a & 1
            tasks *= boxes_in_round(resized, a)
        if tasks:
            run(do_box, resized, tasks, <int>min(<Py_ssize_t>team, tasks))


def evaluate(RowFormula formula not None, tuple arrays, int axis, request, *, cnp.ndarray large,
             bint align_corners, labels=None, class_weight=None, cnp.ndarray class_sums=None,
             Py_ssize_t groups=1):
    """As the plain driver's, to first order. `large` is a broadcast array of the resized shape, and
    not empty. The input's gradient has the type computed in, and holds zeros."""
    cdef Resized resized
    cdef Job* job = &resized.job
    cdef Frame frame, items, sources
    cdef tuple gradients = request.gradients or (None,)
    start_job(job, formula, large, axis, &frame, &items)
    unpack(job, &items, request, labels, class_weight, class_sums, groups)
    job.layout.by_item = False
    move_axis(&frame, axis, 0)
    size_tiles(job, items_in(job, TILE_BYTES))
    place_all(job, &frame, ((None, *arrays[1:]), (), (None, *gradients[1:]), (), ()))
    job.array[0].offset = reserve_tile(job)
    resized.tiles = job.member_bytes
    job.member_bytes += TILES * job.tile_bytes

    c_frame(&sources, arrays[0])
    move_axis(&sources, axis, sources.ndim - 1)
    bind(&resized.source, arrays[0], &sources)
    bind(&resized.gradient, gradients[0], &sources)
    cdef Py_ssize_t tasks = items.shape[0] * cut_boxes(&resized, &sources, &items, align_corners)
    cdef int team = team_size(tasks, 4 * frame.size)
    cdef double* total_sums = <double*>data_of(class_sums)
    job.group_tasks = tasks // groups
    _owner = give_memory(job, tasks, team)
    with nogil:
        run_rounds(&resized, items.shape[0], team)
        add_class_sums(job, tasks, total_sums)
    return conclude(job.outcomes, tasks, request.divisor, &frame)

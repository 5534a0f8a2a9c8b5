"""The driver of a loss on logits that are first interpolated linearly to the labels' size.

The large logits exist only a tile at a time. Along each spatial axis, a pixel blends two
neighbouring logits; the gradient goes back to them with the same two shares.

The pixels are cut into boxes, and a box into strips as wide as a tile. Going down a strip, the
two source rows in use are held *stretched* to its width. Each tile is then a blend of the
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
from ..arrays.request cimport Labels, Request
from ..runtime.threads cimport run, team_size
from ..simd.vmath cimport fma, prefetch, real, times
from .driver cimport (TILE_BYTES, add_class_sums, bind_all, give_memory, items_in, reserve_tile,
                      size_tiles, start_call, unpack)
from .one_tile cimport TiledCall, do_tile
from .tiles cimport ITEMS, RowFormula, fill
from .transfer cimport transpose

cnp.import_array()

cdef enum:
    Z, Y, X, AXES  # with fewer spatial axes, the first have length 1

cdef enum:
    BOX_HEIGHT = 32  # in pixels, roughly; both sides are twice as long for few classes
    BOX_WIDTH = 256
    AHEAD = 8  # classes
    FEW = 8  # classes, from which a pixel's are worth a vector
    APART = 16  # pixels that seldom share a column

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
    # Each pixel's two sources, as indices into `column`, and their shares in the type computed in.
    int low[ITEMS]
    int high[ITEMS]
    double shares[2 * ITEMS]
    Py_ssize_t held[2]  # the source row in each stretched tile, or -1

cdef struct ResizedCall:
    TiledCall call
    Axis axis[AXES]
    Operand source, gradient  # over (samples, z, y, x, classes)
    Py_ssize_t tiles  # the offset of the first one
    int parity[AXES]  # of this round's boxes


# ---- where pixels lie

cdef inline Blend blend_at(const Axis* axis, Py_ssize_t pixel) noexcept nogil:
    cdef double position = max(axis.scale * pixel + axis.shift, 0.0)
    cdef Py_ssize_t low = min(<Py_ssize_t>position, axis.sources - 1)
    return Blend(low, min(low + 1, axis.sources - 1), position - low)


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


cdef Py_ssize_t index_of_column(Strip* strip, Py_ssize_t column) noexcept nogil:
    """Columns arrive in rising order, but for a step back to the one before the last."""
    if not strip.count or column > strip.column[strip.count - 1]:
        strip.column[strip.count] = column
        strip.count += 1
    return strip.count - 1 - (column < strip.column[strip.count - 1])


cdef inline real* shares_of(const Strip* strip, real* like) noexcept nogil:
    """The low sources'. The high ones' are ITEMS further on."""
    return <real*>strip.shares


cdef void find_columns(const Axis* axis, Strip* strip, real* like) noexcept nogil:
    cdef real* share = shares_of(strip, like)
    cdef Blend blend
    cdef Py_ssize_t j
    strip.count = 0
    for j in range(strip.width):
        blend = blend_at(axis, strip.first + j)
        strip.low[j] = <int>index_of_column(strip, blend.low)
        strip.high[j] = <int>index_of_column(strip, blend.high)
        share[j], share[ITEMS + j] = <real>(1 - blend.share), <real>blend.share


# ---- a source row

cdef inline real* tile_at(const ResizedCall* resized, real* scratch, int number) noexcept nogil:
    return <real*>(<char*>scratch + resized.tiles + number * resized.call.tile_bytes)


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


cdef void move_columns(const ResizedCall* resized, const Operand* operand, const Strip* strip,
                       Py_ssize_t z, Py_ssize_t y, real* columns, bint storing) noexcept nogil:
    """Load or store the strip's columns of a source row, a run of neighbours at a time."""
    cdef Py_ssize_t start, end, first = 0, classes = resized.call.layout.classes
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


cdef inline void mix(real of_low, const real* low, real of_high, const real* high, Py_ssize_t n,
                     real* to) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        to[i] = fma(of_high, high[i], of_low * low[i])


cdef inline void add_share(real share, const real* x, Py_ssize_t n, real* to) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        to[i] = fma(share, x[i], to[i])


cdef inline void spread_columns(const Strip* strip, Py_ssize_t classes, const real* columns,
                                real* by_pixel, real* to) noexcept nogil:
    """From (columns, classes) to (classes, pixels)."""
    cdef const real* share = shares_of(strip, to)
    cdef Py_ssize_t c, j, width = strip.width
    if classes >= FEW:
        for j in range(width):
            mix(share[j], columns + strip.low[j] * classes, share[ITEMS + j],
                columns + strip.high[j] * classes, classes, by_pixel + j * classes)
        transpose(by_pixel, width, classes, to)
        return
    for c in range(classes):
        for j in range(width):
            to[c * width + j] = fma(share[ITEMS + j], columns[strip.high[j] * classes + c],
                                    share[j] * columns[strip.low[j] * classes + c])


cdef inline void gather_columns(const Strip* strip, Py_ssize_t classes, const real* sums,
                                real* by_pixel, real* columns) noexcept nogil:
    """The transpose of `spread_columns`."""
    cdef const real* share = shares_of(strip, columns)
    cdef Py_ssize_t c, j, first, step, width = strip.width
    cdef real term
    fill(columns, strip.count * classes, <real>0)
    if classes >= FEW:
        transpose(sums, classes, width, by_pixel)
        for j in range(width):
            add_share(share[j], by_pixel + j * classes, classes, columns + strip.low[j] * classes)
            add_share(share[ITEMS + j], by_pixel + j * classes, classes,
                      columns + strip.high[j] * classes)
        return
    for c in range(classes):
        for first in range(min(width, <Py_ssize_t>APART)):  # so that no sum waits for the last
            for step in range(ceil_div(width - first, APART)):
                j = first + step * APART
                term = sums[c * width + j]
                columns[strip.low[j] * classes + c] += share[j] * term
                columns[strip.high[j] * classes + c] += share[ITEMS + j] * term


cdef void stretch(const ResizedCall* resized, const Strip* strip, Py_ssize_t y,
                  real* scratch) noexcept nogil:
    cdef real* columns = tile_at(resized, scratch, COLUMNS)
    cdef real* deeper = tile_at(resized, scratch, OTHER_COLUMNS)
    cdef real* to = tile_at(resized, scratch, STRETCHED + y % 2)
    cdef Py_ssize_t classes = resized.call.layout.classes
    cdef real of_low = <real>(1 - strip.depth.share), of_high = <real>strip.depth.share
    move_columns(resized, &resized.source, strip, strip.depth.low, y, columns, False)
    if strip.depth.share:
        move_columns(resized, &resized.source, strip, strip.depth.high, y, deeper, False)
        mix(of_low, columns, of_high, deeper, strip.count * classes, columns)
    if classes == 1:  # as a constant, for binary masks
        spread_columns(strip, 1, columns, to, to)
    else:
        spread_columns(strip, classes, columns, tile_at(resized, scratch, BY_PIXEL), to)
    if resized.gradient.data:
        fill(tile_at(resized, scratch, SUMS + y % 2), strip.width * classes, <real>0)


cdef void fold(const ResizedCall* resized, const Strip* strip, Py_ssize_t y,
               real* scratch) noexcept nogil:
    """Add a stretched row's sums to the gradient: the transpose of `stretch`."""
    cdef real* columns = tile_at(resized, scratch, COLUMNS)
    cdef real* total = tile_at(resized, scratch, OTHER_COLUMNS)
    cdef Py_ssize_t j, z, classes = resized.call.layout.classes
    cdef double share
    if y < 0 or not resized.gradient.data:
        return
    cdef const real* sums = tile_at(resized, scratch, SUMS + y % 2)
    if classes == 1:
        gather_columns(strip, 1, sums, columns, columns)
    else:
        gather_columns(strip, classes, sums, tile_at(resized, scratch, BY_PIXEL), columns)
    for j in range(2 if strip.depth.share else 1):
        z = strip.depth.high if j else strip.depth.low
        share = strip.depth.share if j else 1 - strip.depth.share
        move_columns(resized, &resized.gradient, strip, z, y, total, False)
        add_share(<real>share, columns, strip.count * classes, total)
        move_columns(resized, &resized.gradient, strip, z, y, total, True)


cdef inline void hold(const ResizedCall* resized, Strip* strip, Py_ssize_t y,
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


cdef void do_strip(const ResizedCall* resized, Strip* strip, Py_ssize_t top, Py_ssize_t bottom,
                   real* scratch, double* class_sums, Outcome* outcome) noexcept nogil:
    cdef const TiledCall* call = &resized.call
    cdef real* logits = <real*>(<char*>scratch + call.array[0].offset)
    cdef real* gradient = <real*>(<char*>scratch + call.gradient[0].offset)
    cdef real factor[ITEMS]
    cdef Blend rows
    cdef Py_ssize_t y, start, n = strip.width, classes = call.layout.classes
    find_columns(&resized.axis[X], strip, scratch)
    strip.held[0] = strip.held[1] = -1
    for y in range(top, bottom):
        rows = blend_at(&resized.axis[Y], y)
        hold(resized, strip, rows.low, scratch)
        hold(resized, strip, rows.high, scratch)
        mix(<real>(1 - rows.share), tile_at(resized, scratch, STRETCHED + rows.low % 2),
            <real>rows.share, tile_at(resized, scratch, STRETCHED + rows.high % 2), classes * n,
            logits)
        start = (strip.sample * resized.axis[Z].pixels + strip.plane) * resized.axis[Y].pixels + y
        do_tile(call, scratch, start * resized.axis[X].pixels + strip.first, n, &factor[0],
                class_sums, outcome)
        if outcome.failed:
            return
        if resized.gradient.data:
            add_to_sums(gradient, &factor[0], classes, n, rows.share,
                        tile_at(resized, scratch, SUMS + rows.low % 2),
                        tile_at(resized, scratch, SUMS + rows.high % 2))
    fold(resized, strip, strip.held[0], scratch)
    fold(resized, strip, strip.held[1], scratch)


cdef inline Py_ssize_t boxes_in_round(const ResizedCall* resized, int a) noexcept nogil:
    return (resized.axis[a].boxes + 1 - resized.parity[a]) // 2


cdef void do_box(void* context, Py_ssize_t index, int thread) noexcept nogil:
    """`index` counts this round's boxes, and `number` all of them."""
    cdef const ResizedCall* resized = <ResizedCall*>context
    cdef const TiledCall* call = &resized.call
    cdef char* scratch = call.scratch + thread * call.thread_bytes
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
    cdef double* class_sums = call.class_sums + number * call.sums
    memset(class_sums, 0, call.sums * sizeof(double))
    for plane in range(first[Z], end[Z]):
        strip.plane, strip.depth, strip.first = plane, blend_at(&resized.axis[Z], plane), first[X]
        while strip.first < end[X] and not outcome.failed:
            strip.width = min(end[X] - strip.first, call.tile_items)
            if call.request.in_float64:
                do_strip(resized, &strip, first[Y], end[Y], <double*>scratch, class_sums, &outcome)
            else:
                do_strip(resized, &strip, first[Y], end[Y], <float*>scratch, class_sums, &outcome)
            strip.first += strip.width
    call.outcomes[number] = outcome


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


cdef Py_ssize_t cut_boxes(ResizedCall* resized, const Frame* sources, const Frame* items,
                          int spatial_axes, bint align_corners) noexcept:
    """Returns the number of boxes in a sample."""
    cdef Py_ssize_t box_pixels[AXES]
    cdef Py_ssize_t boxes = 1, times_longer = 2 if resized.call.layout.classes < FEW else 1
    cdef Py_ssize_t height = times_longer * BOX_HEIGHT, width = times_longer * BOX_WIDTH
    cdef int a, k
    box_pixels[:] = [1, height, width if spatial_axes > 1 else BOX_HEIGHT * width]
    for a in range(AXES):
        k = items.ndim - AXES + a  # among the items' axes
        resized.axis[a] = make_axis(1, 1, align_corners, 1)
        if a >= AXES - spatial_axes:
            resized.axis[a] = make_axis(sources.shape[sources.order[k]], items.shape[k],
                                        align_corners, box_pixels[a])
        boxes *= resized.axis[a].boxes
    return boxes


cdef void run_rounds(ResizedCall* resized, Py_ssize_t samples, int team) noexcept nogil:
    cdef Py_ssize_t tasks
    cdef int a, number
    for number in range(1 << AXES):
        tasks = samples
        for a in range(AXES):
            resized.parity[a] = number >> a & 1
            tasks *= boxes_in_round(resized, a)
        if tasks:
            run(do_box, resized, tasks, <int>min(<Py_ssize_t>team, tasks))


def evaluate(RowFormula formula not None, tuple arrays, int axis, Request request not None, *,
             cnp.ndarray large, int spatial_axes, bint align_corners, Labels labels=None,
             cnp.ndarray class_input=None, cnp.ndarray class_sums=None, Py_ssize_t groups=1):
    """As `driver.evaluate`, to first order.

    `large` is a broadcast array of the resized shape, and not empty. The last `spatial_axes` of the
    items' axes are resized, and those before count the samples. The input's gradient has the type
    computed in, and is added to.
    """
    cdef ResizedCall resized
    cdef TiledCall* call = &resized.call
    cdef Frame frame, items, sources
    cdef tuple gradients = request.gradients or (None,)
    start_call(call, formula, large, axis, &frame, &items)
    unpack(call, formula, &items, request, labels, class_input, class_sums, groups)
    call.layout.by_item = False
    move_axis(&frame, axis, 0)
    size_tiles(call, items_in(call, TILE_BYTES))
    bind_all(call, &frame, ((None, *arrays[1:]), (), (None, *gradients[1:]), ()))
    call.array[0].offset = reserve_tile(call)
    resized.tiles = call.thread_bytes
    call.thread_bytes += TILES * call.tile_bytes

    c_frame(&sources, arrays[0])
    move_axis(&sources, axis, sources.ndim - 1)
    bind(&resized.source, arrays[0], &sources)
    bind(&resized.gradient, gradients[0], &sources)
    cdef Py_ssize_t boxes = cut_boxes(&resized, &sources, &items, spatial_axes, align_corners)
    cdef Py_ssize_t samples = items.size // (resized.axis[Z].pixels * resized.axis[Y].pixels
                                             * resized.axis[X].pixels)
    cdef Py_ssize_t tasks = samples * boxes
    cdef int team = team_size(tasks, 4 * frame.size)
    cdef double* total_sums = <double*>data_of(class_sums)
    call.group_tasks = tasks // groups
    _owner = give_memory(call, tasks, team)
    with nogil:
        run_rounds(&resized, samples, team)
        add_class_sums(call, tasks, total_sums)
    return conclude(call.outcomes, tasks, request.divisor, &frame)

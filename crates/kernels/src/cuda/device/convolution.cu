// The copies around a convolution's matrix products (see `args/unfolding.rs`), and the direct
// kernels of a depthwise convolution.
#include "planes.cuh"
#include "reduce.cuh"

// The rows of a matrix that one thread takes, so that it locates its columns only once.
constexpr u32 BAND_ROWS = 8;

// One axis of a tile's side of the images. The arithmetic wraps, so a place before the image is
// above its size.
struct Walk {
    PlaneDivisor positions, count, stride;
    u32 size, dilation, origin;

    __device__ u32 start(u32 position) const { return position * stride.value + origin; }

    // Whether the place is a phase of some position.
    __device__ bool reaches(u32 place) const {
        for (u32 index = 0; index < count.value; index++) {
            u32 offset = place - origin - index * dilation;
            if (int(offset) >= 0 && stride.divide(offset).remainder == 0) return true;
        }
        return false;
    }
};

// A matrix `[groups * group_rows, stride]` whose columns are positions, from `first` on in the
// images' first example. A group's rows are `[channels, taps or phases]`, and then padding.
struct Tile {
    Walk height, width;
    PlaneDivisor group_rows, threads_across;
    u32 channels, rows, first, columns, stride;
    u64 example_len;
    Floats images, matrix, bias;
    bool accumulate;

    __device__ u32 threads() const { return (rows + BAND_ROWS - 1) / BAND_ROWS * threads_across.value; }
};

// Where a column starts in the images.
struct Column {
    u64 example;
    u32 row, column;
};

__device__ inline Column locate_column(const Tile& tile, u32 column) {
    Pixel at = locate(tile.first + column, tile.height.positions, tile.width.positions);
    return {at.plane * tile.example_len, tile.height.start(at.row), tile.width.start(at.column)};
}

// What a row adds to each column's start.
struct Row {
    u32 channel, row, column;
    bool is_padding;

    __device__ Row(const Tile& tile, u32 index) {
        Division group = tile.group_rows.divide(index);
        Pixel at = locate(group.remainder, tile.height.count, tile.width.count);
        channel = group.quotient * tile.channels + at.plane, is_padding = at.plane >= tile.channels;
        row = at.row * tile.height.dilation, column = at.column * tile.width.dilation;
    }

    // Calls `visit(offset)` if the element is inside the images.
    template <class Visit>
    __device__ void meet(const Tile& tile, Column start, Visit visit) const {
        u32 y = start.row + row, x = start.column + column, width = tile.width.size;
        if (is_padding || y >= tile.height.size || x >= width) return;
        visit(start.example + u64(channel) * (tile.height.size * width) + (y * width + x));
    }
};

// Fills the matrix from the images, padding included. A warp writes 128 neighbouring columns.
KERNEL unfold(Tile tile) {
    for_each_index(tile.threads(), [&](u32 thread) {
        Division own = tile.threads_across.divide(thread);
        u32 column = 4 * own.remainder, band = own.quotient * BAND_ROWS;
        Column starts[4];
#pragma unroll
        for (u32 at = 0; at < 4; at++) starts[at] = locate_column(tile, column + at);
#pragma unroll 2
        for (u32 index = band; index < min(band + BAND_ROWS, tile.rows); index++) {
            Row row(tile, index);
            Quad values = splat(0);
#pragma unroll
            for (u32 at = 0; at < 4; at++) {
                if (column + at >= tile.columns) continue;
                row.meet(tile, starts[at], [&](u64 offset) { values[at] = load_pixel(tile.images, offset); });
            }
            store(tile.matrix, index * tile.stride + column, values, 4);
        }
    });
}

// Writes the matrix to the images, with the bias.
KERNEL place_results(Tile tile) {
    for_each_index(tile.threads(), [&](u32 thread) {
        Division own = tile.threads_across.divide(thread);
        Column start = locate_column(tile, own.remainder);
        u32 band = own.quotient * BAND_ROWS;
#pragma unroll 2
        for (u32 index = band; index < min(band + BAND_ROWS, tile.rows); index++) {
            Row row(tile, index);
            float value = load_pixel(tile.matrix, index * tile.stride + own.remainder);
            if (tile.bias.data) value += load_pixel(tile.bias, row.channel);
            row.meet(tile, start, [&](u64 offset) { store_pixel(tile.images, offset, value, tile.accumulate); });
        }
    });
}

struct Gaps {
    Walk height, width;
    PlaneDivisor channels, rows, columns;
    u32 first_channel, len;
    Floats images, bias;
    bool accumulate;
};

// Writes the bias, or zero, to the elements that `place_results` does not reach.
KERNEL fill_gaps(Gaps args) {
    for_each_index(args.len, [&](u32 index) {
        Pixel at = locate(index, args.rows, args.columns);
        if (args.height.reaches(at.row) && args.width.reaches(at.column)) return;
        u32 channel = args.channels.divide(args.first_channel + at.plane).remainder;
        store_pixel(args.images, index, args.bias.data ? load_pixel(args.bias, channel) : 0, args.accumulate);
    });
}

struct KernelAxis {
    PlaneDivisor phases, taps;
    u32 size, tap_step;
};

struct Arrangement {
    KernelAxis height, width;
    PlaneDivisor group_rows, depth;
    // In kernels: from a group, a written channel and a read channel to the next.
    u32 group_step, target_step, source_step;
    u32 source_channels, len;
    Floats weight, out;
};

// Writes the left matrices `[groups, channels * phases, padded depth]`.
KERNEL arrange_weights(Arrangement args) {
    for_each_index(args.len, [&](u32 index) {
        Pixel at = locate(index, args.group_rows, args.depth);
        Pixel phase = locate(at.row, args.height.phases, args.width.phases);
        Pixel tap = locate(at.column, args.height.taps, args.width.taps);
        u32 row = phase.row + tap.row * args.height.tap_step;
        u32 column = phase.column + tap.column * args.width.tap_step;
        u32 kernel = at.plane * args.group_step + phase.plane * args.target_step + tap.plane * args.source_step;
        bool exists = tap.plane < args.source_channels && row < args.height.size && column < args.width.size;
        u32 offset = (kernel * args.height.size + row) * args.width.size + column;
        store_pixel(args.out, index, exists ? load_pixel(args.weight, offset) : 0);
    });
}

struct DepthwiseAxis {
    PlaneDivisor input, output, kernel, stride;
    u32 dilation, padding;

    // What a tap joins to a position on the other side, or `NONE`.
    __device__ u32 joined(bool is_reversed, u32 position, u32 tap) const {
        if (!is_reversed) {
            u32 place = position * stride.value + tap * dilation - padding;
            return place < input.value ? place : NONE;
        }
        u32 offset = position + padding - tap * dilation;
        Division place = stride.divide(offset);
        return int(offset) >= 0 && place.remainder == 0 && place.quotient < output.value ? place.quotient : NONE;
    }
};

struct Depthwise {
    DepthwiseAxis height, width;
    // The written channels, the outputs of each input channel, and the quads of a written row.
    PlaneDivisor channels, multiplier, quads;
    u32 first_channel, len;
    // Both start with the example of the first plane.
    Floats source, out;
    Floats weight, bias;
    bool accumulate;
};

// A thread sums four neighbouring elements, which share each weight that it reads.
template <bool IS_REVERSED>
__device__ inline void convolve_depthwise(const Depthwise& args) {
    auto written = [](const DepthwiseAxis& axis) { return IS_REVERSED ? axis.input : axis.output; };
    auto read = [](const DepthwiseAxis& axis) { return IS_REVERSED ? axis.output.value : axis.input.value; };
    u32 width = written(args.width).value, readers = IS_REVERSED ? args.multiplier.value : 1;
    for_each_index(args.len, [&](u32 index) {
        Pixel at = locate(index, written(args.height), args.quads);
        u32 plane = args.first_channel + at.plane, channel = args.channels.divide(plane).remainder;
        u64 source = IS_REVERSED ? u64(plane) * readers : args.multiplier.divide(plane).quotient;
        Quad sums = splat(0);
        for (u32 reader = 0; reader < readers; reader++) {
            for (u32 row_tap = 0; row_tap < args.height.kernel.value; row_tap++) {
                u32 row = args.height.joined(IS_REVERSED, at.row, row_tap);
                if (row == NONE) continue;
                u64 start = ((source + reader) * read(args.height) + row) * read(args.width);
                u32 weights = (channel * readers + reader) * args.height.kernel.value + row_tap;
                for (u32 tap = 0; tap < args.width.kernel.value; tap++) {
                    float weight = load_pixel(args.weight, weights * args.width.kernel.value + tap);
#pragma unroll
                    for (u32 own = 0; own < 4; own++) {
                        u32 column = args.width.joined(IS_REVERSED, 4 * at.column + own, tap);
                        if (column != NONE) sums[own] += weight * load_pixel(args.source, start + column);
                    }
                }
            }
        }
        u64 offset = (u64(plane) * written(args.height).value + at.row) * width + 4 * at.column;
        int count = min(width - 4 * at.column, 4u);
        if (args.bias.data) sums = sums + splat(load_pixel(args.bias, channel));
        if (args.accumulate) sums = sums + load(args.out, offset, count);
        store(args.out, offset, sums, count);
    });
}

KERNEL depthwise(Depthwise args) { convolve_depthwise<false>(args); }

KERNEL depthwise_input_gradient(Depthwise args) { convolve_depthwise<true>(args); }

struct DepthwiseWeightGradient {
    // Of `[output channels * quads of taps, examples * positions, 1]`.
    ReduceLayout layout;
    DepthwiseAxis height, width;
    PlaneDivisor multiplier, quads;
    u32 input_channels;
    Floats input, gradient, out;
    bool accumulate;
};

// Neighbouring threads take neighbouring positions, for four taps at once.
KERNEL depthwise_weight_gradient(DepthwiseWeightGradient args) {
    u32 taps = args.height.kernel.value * args.width.kernel.value;
    auto read = [&](u32 outer, u32 index, u64) {
        Division own = args.quads.divide(outer);
        Pixel at = locate(index, args.height.output, args.width.output);
        u64 planes = u64(at.plane) * args.input_channels;
        u64 input = planes + args.multiplier.divide(own.quotient).quotient;
        u64 output = planes * args.multiplier.value + own.quotient;
        output = (output * args.height.output.value + at.row) * args.width.output.value + at.column;
        float gradient = load_pixel(args.gradient, output);
        Quad terms = splat(0);
#pragma unroll
        for (u32 place = 0; place < 4; place++) {
            Division tap = args.width.kernel.divide(4 * own.remainder + place);
            u32 row = args.height.joined(false, at.row, tap.quotient);
            u32 column = args.width.joined(false, at.column, tap.remainder);
            if (row == NONE || column == NONE) continue;
            u64 offset = (input * args.height.input.value + row) * args.width.input.value + column;
            terms[place] = gradient * load_pixel(args.input, offset);
        }
        return terms;
    };
    auto write = [&](u32 outer, u64, Quad sums) {
        Division own = args.quads.divide(outer);
        u32 offset = own.quotient * taps + 4 * own.remainder;
        int count = min(taps - 4 * own.remainder, 4u);
        store(args.out, offset, args.accumulate ? sums + load(args.out, offset, count) : sums, count);
    };
    reduce_middle(args.layout, splat(0), read, [](Quad x, Quad y) { return x + y; }, write);
}

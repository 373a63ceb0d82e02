// Pooling and upsampling. Forward, an output gathers its window. Backward, an input gathers from
// the outputs that read it, so nothing is summed with atomics.
#include "planes.cuh"

enum class Sampling : u32 { Sliding, Adaptive, Nearest, Linear };

// What one output reads along an axis: `origin + tap * dilation`, for the taps `first` to `end`.
struct Taps {
    int origin;
    u32 first, end;
    float first_weight, other_weight;

    __device__ float weight(u32 tap) const { return tap == first ? first_weight : other_weight; }
};

struct Axis {
    Sampling sampling;
    PlaneDivisor input, output, stride, dilation, most_taps;
    u32 padding, counts_padding;
    // For interpolation: the input's positions for each of the output's, and a centre's offset.
    float scale, half;

    // `args/pooling.rs` has the same function.
    __device__ Taps taps_of(u32 at) const {
        if (sampling == Sampling::Sliding) {
            u32 start = at * stride.value;
            auto taps_before = [&](u32 end) {
                u32 distance = end > start ? end - start : 0;
                return min(dilation.divide(distance + dilation.value - 1).quotient, most_taps.value);
            };
            u32 first = taps_before(padding), end = taps_before(padding + input.value);
            float weight = 1.0f / (counts_padding ? taps_before(2 * padding + input.value) : end - first);
            return {int(start - padding), first, end, weight, weight};
        }
        if (sampling == Sampling::Adaptive) {
            u32 start = u64(at) * input.value / output.value;
            u32 len = (u64(at + 1) * input.value + output.value - 1) / output.value - start;
            return {int(start), 0, len, 1.0f / len, 1.0f / len};
        }
        if (input.value == output.value) return {int(at), 0, 1, 1, 1};
        // Not fused, so that the positions are the CPU's.
        float centre = fmaxf(__fsub_rn(__fmul_rn(scale, at + half), half), 0);
        u32 last = input.value - 1, start = min(u32(centre), last);
        if (sampling == Sampling::Nearest || start == last) return {int(start), 0, 1, 1, 1};
        return {int(start), 0, 2, 1 - (centre - start), centre - start};
    }

    // No output before this one reads the position.
    __device__ u32 first_reader(u32 position) const {
        if (sampling == Sampling::Sliding) {
            u32 last_tap = (most_taps.value - 1) * dilation.value, padded = position + padding;
            return padded > last_tap ? stride.divide(padded - last_tap - 1).quotient + 1 : 0;
        }
        auto reaches = [&](Taps taps) { return taps.origin + taps.end > position; };
        u32 reader = min(u32(float(position) * output.value / input.value), output.value - 1);
        while (reader > 0 && reaches(taps_of(reader - 1))) reader--;
        return reader;
    }

    // Calls `visit(output, tap, weight)` for each output that reads the position.
    template <class Visit>
    __device__ void for_each_reader(u32 position, Visit visit) const {
        for (u32 reader = first_reader(position); reader < output.value; reader++) {
            Taps taps = taps_of(reader);
            if (taps.origin > int(position)) return;
            Division tap = dilation.divide(position - taps.origin);
            if (tap.remainder == 0 && tap.quotient < taps.end) {
                visit(reader, tap.quotient, taps.weight(tap.quotient));
            }
        }
    }
};

struct Pooling {
    Axis height, width;
    // The elements that this launch writes, and the threads that share each, as a power of two.
    u32 len, lane_shift;
    Floats source, out;
    u32* choices;
    // Null, or a sign for each of `channels`. The launch's first plane has `first_channel`.
    const float* signs;
    u32 channels, first_channel;
    u32 choice_words;
    bool has_byte_choices, accumulate;
};

// Several threads of a warp share a large window, so that its rows are read together.
struct Window {
    u32 index, lane, lanes;
    Pixel at;

    __device__ Window(const Pooling& args) {
        u32 thread = blockIdx.x * BLOCK_THREADS + threadIdx.x;
        lanes = 1 << args.lane_shift, lane = thread & (lanes - 1), index = thread >> args.lane_shift;
        at = locate(index, args.height.output, args.width.output);
    }

    // Calls `visit(value, number, weight)` for this thread's taps, by rising number.
    template <class Visit>
    __device__ void for_each_tap(const Pooling& args, Visit visit) const {
        if (index >= args.len) return;
        Taps rows = args.height.taps_of(at.row), columns = args.width.taps_of(at.column);
        u32 width = args.width.input.value, row_taps = args.width.most_taps.value;
        u64 plane = u64(at.plane) * (args.height.input.value * width);
        for (u32 number = rows.first * row_taps + lane; number < rows.end * row_taps; number += lanes) {
            Division tap = args.width.most_taps.divide(number);
            if (tap.remainder < columns.first || tap.remainder >= columns.end) continue;
            u32 row = rows.origin + tap.quotient * args.height.dilation.value;
            u32 column = columns.origin + tap.remainder * args.width.dilation.value;
            float weight = rows.weight(tap.quotient) * columns.weight(tap.remainder);
            visit(load_pixel(args.source, plane + (row * width + column)), number, weight);
        }
    }

    __device__ bool writes(const Pooling& args) const { return lane == 0 && index < args.len; }
};

// Sets each input's gradient to the sum of `term(plane, output, number, weight)` over its readers.
template <class Term>
__device__ inline void gather_gradients(const Pooling& args, Term term) {
    for_each_index(args.len, [&](u32 index) {
        Pixel at = locate(index, args.height.input, args.width.input);
        float sum = 0;
        args.height.for_each_reader(at.row, [&](u32 row, u32 row_tap, float row_weight) {
            args.width.for_each_reader(at.column, [&](u32 column, u32 tap, float weight) {
                u32 number = row_tap * args.width.most_taps.value + tap;
                sum += term(at.plane, row * args.width.output.value + column, number, row_weight * weight);
            });
        });
        store_pixel(args.out, index, sum, args.accumulate);
    });
}

__device__ inline float gradient_of(const Pooling& args, u32 plane, u32 output) {
    return load_pixel(args.source, u64(plane) * (args.height.output.value * args.width.output.value) + output);
}

KERNEL max_pool(Pooling args) {
    Window window(args);
    float sign = args.signs ? args.signs[(args.first_channel + window.at.plane) % args.channels] : 1;
    // Elements are compared by their keys.
    auto key_of = [&](float value) { return sign > 0 ? value : sign < 0 ? -value : 0; };
    float largest = -INFINITY;
    u32 choice = NONE;
    // The first of equal elements, or else the last NaN, in whatever order they come.
    auto offer = [&](float value, u32 number) {
        float key = key_of(value), best = key_of(largest);
        bool is_better = isnan(key) ? !isnan(best) || number > choice
                                    : key > best || (key == best && number < choice);
        if (number != NONE && (is_better || choice == NONE)) largest = value, choice = number;
    };
    window.for_each_tap(args, [&](float value, u32 number, float) { offer(value, number); });
    for (u32 distance = window.lanes / 2; distance > 0; distance /= 2) {
        float value = __shfl_xor_sync(~0u, largest, distance);
        offer(value, __shfl_xor_sync(~0u, choice, distance));
    }
    if (!window.writes(args)) return;
    store_pixel(args.out, window.index, largest);
    if (!args.choices) return;
    u32* words = args.choices + u64(window.at.plane) * args.choice_words;
    u32 output = window.at.row * args.width.output.value + window.at.column;
    if (args.has_byte_choices) {
        reinterpret_cast<unsigned char*>(words)[output] = choice;
    } else {
        words[output] = choice;
    }
}

KERNEL max_pool_backward(Pooling args) {
    gather_gradients(args, [&](u32 plane, u32 output, u32 number, float) {
        const u32* words = args.choices + u64(plane) * args.choice_words;
        u32 choice = args.has_byte_choices ? reinterpret_cast<const unsigned char*>(words)[output] : words[output];
        return choice == number ? gradient_of(args, plane, output) : 0.0f;
    });
}

KERNEL resample(Pooling args) {
    Window window(args);
    float sum = 0;
    window.for_each_tap(args, [&](float value, u32, float weight) { sum += weight * value; });
    for (u32 distance = window.lanes / 2; distance > 0; distance /= 2) {
        sum += __shfl_xor_sync(~0u, sum, distance);
    }
    if (window.writes(args)) store_pixel(args.out, window.index, sum);
}

KERNEL resample_backward(Pooling args) {
    gather_gradients(args, [&](u32 plane, u32 output, u32, float weight) {
        return weight * gradient_of(args, plane, output);
    });
}

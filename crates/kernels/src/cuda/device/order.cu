// Sorting and running sums.
#include "row_threads.cuh"

struct TopK {
    u64 rows, width, count;
    Floats input;
    u32* out;
    RowThreads threads;
    bool descending;
};

// A number that sorts as the value does, and then as its column.
__device__ inline u64 sort_key(float value, u64 column, bool descending) {
    u32 bits = __float_as_uint(value);
    u32 rising = isnan(value) ? ~0u : value < 0 ? ~bits : bits | 1u << 31;
    return u64(descending ? ~rising : rising) << 32 | column;
}

// Each round finds the smallest key above the last round's, so nothing is stored.
KERNEL top_k(TopK args) {
    u64 row = args.threads.row(), least = 0;
    u64 width = row < args.rows ? args.width : 0;
    for (u64 round = 0; round < args.count; round++) {
        u64 best = ~0ull;
        args.threads.for_each_quad(width, [&](u64 column, int count) {
            Quad quad = load(args.input, row * width + column, count);
#pragma unroll
            for (int index = 0; index < 4; index++) {
                u64 key = sort_key(quad[index], column + index, args.descending);
                if (index < count && key >= least) best = min(best, key);
            }
        });
        for (u32 distance = args.threads.size / 2; distance > 0; distance /= 2) {
            u32 high = __shfl_xor_sync(~0u, u32(best >> 32), distance);
            u32 low = __shfl_xor_sync(~0u, u32(best), distance);
            best = min(best, u64(high) << 32 | low);
        }
        if (row < args.rows && args.threads.is_leader()) args.out[row * args.count + round] = best;
        least = best + 1;
    }
}

struct CumulativeSum {
    u64 lanes, len, inner;
    Floats input;
    float* out;
    bool reverse;
};

// One thread adds a whole lane, in the CPU's order.
KERNEL cumulative_sum(CumulativeSum args) {
    for_each_index(args.lanes, [&](u64 lane) {
        u64 start = lane / args.inner * args.len * args.inner + lane % args.inner;
        double total = 0;
        for (u64 step = 0; step < args.len; step++) {
            u64 offset = start + (args.reverse ? args.len - 1 - step : step) * args.inner;
            total += load(args.input, offset, 1)[0];
            args.out[offset] = total;
        }
    });
}

// Reduces the middle dimension of items `[outer, len, inner]` in one launch and in a fixed order.
//
// An item is a quad, or several. Threads (lanes) share each result. If there are too few results to
// fill a card, each is split over several blocks. These write partial results to a scratch array,
// and the last block to finish merges them in order, so timing cannot change the result.
#pragma once

#include "grid.cuh"

constexpr u32 MAX_COLUMNS = 8;
constexpr u32 MAX_SPLIT_BLOCKS = 1024;

// Threads are arranged as `[strips, lanes, columns]`. All three sizes are powers of two.
struct ReduceLayout {
    u64 outer, len, inner;
    u32 lanes, columns;
};

// Merges a value from each of `lanes` threads, `spacing` apart. The first of them gets the result.
template <class Item = Quad, class Merge>
__device__ inline Item merge_lanes(Item value, u32 lanes, u32 spacing, Merge merge) {
    // Two rounds, and so two barriers, are enough for a whole block.
    constexpr u32 RADIX = 16;
    __shared__ Item values[BLOCK_THREADS];
    u32 lane = threadIdx.x / spacing % lanes;
    while (lanes > 1) {
        if (lane < lanes) values[threadIdx.x] = value;
        __syncthreads();
        u32 kept = max(lanes / RADIX, 1u);
        for (u32 other = kept; lane < kept && other < lanes; other += kept) {
            value = merge(value, values[threadIdx.x + other * spacing]);
        }
        lanes = kept;
    }
    return value;
}

// A module's kernels run one at a time on one stream, so they can all share these arrays.
__device__ float4 partial_results[MAX_SPLIT_BLOCKS * MAX_COLUMNS];
__device__ u32 finished_blocks[MAX_SPLIT_BLOCKS];

// Whether the other blocks of this grid column are done, and their writes are visible.
__device__ inline bool is_last_block() {
    __threadfence();
    __syncthreads();
    // The counter wraps to zero with the last arrival, ready for the next launch.
    u32 last = gridDim.y - 1;
    bool is_last = threadIdx.x == 0 && atomicInc(&finished_blocks[blockIdx.x], last) == last;
    __threadfence();
    return __syncthreads_or(is_last);
}

__device__ inline Quad& quad_at(Quad& item, int) { return item; }

template <int COUNT>
__device__ inline Quad& quad_at(Quads<COUNT>& item, int index) {
    return item.quads[index];
}

// Calls `write(outer, inner, result)` with the merge of every `read(outer, index, inner)`.
template <class Item = Quad, class Read, class Merge, class Write>
__device__ inline void reduce_middle(ReduceLayout layout, Item identity, Read read, Merge merge, Write write) {
    u32 column = threadIdx.x % layout.columns, lane = threadIdx.x / layout.columns % layout.lanes;
    u64 strip = (u64(blockIdx.x) * BLOCK_THREADS + threadIdx.x) / (layout.lanes * layout.columns);
    u64 strips_across = (layout.inner + layout.columns - 1) / layout.columns;
    u64 outer = strip / strips_across, inner = strip % strips_across * layout.columns + column;
    bool exists = outer < layout.outer && inner < layout.inner;

    Item value = identity;
    u64 step = gridDim.y * layout.lanes;
    for (u64 index = blockIdx.y * layout.lanes + lane; exists && index < layout.len; index += step) {
        value = merge(value, read(outer, index, inner));
    }
    value = merge_lanes(value, layout.lanes, layout.columns, merge);

    // A result is split over blocks only when each block has a single strip.
    if (gridDim.y > 1) {
        constexpr int QUADS = sizeof(Item) / sizeof(Quad);
        float4* parts = partial_results + (blockIdx.x * layout.columns + column) * gridDim.y * QUADS;
#pragma unroll
        for (int place = 0; place < QUADS; place++) {
            Quad quad = quad_at(value, place);
            if (lane == 0) parts[blockIdx.y * QUADS + place] = {quad[0], quad[1], quad[2], quad[3]};
        }
        if (!is_last_block()) return;
        value = identity;
        for (u32 index = lane; index < gridDim.y; index += layout.lanes) {
            Item part;
#pragma unroll
            for (int place = 0; place < QUADS; place++) {
                // Bypass the L1 cache, which does not see other blocks' writes.
                auto [x, y, z, w] = __ldcg(parts + index * QUADS + place);
                quad_at(part, place) = {{x, y, z, w}};
            }
            value = merge(value, part);
        }
        value = merge_lanes(value, layout.lanes, layout.columns, merge);
    }
    if (exists && lane == 0) write(outer, inner, value);
}

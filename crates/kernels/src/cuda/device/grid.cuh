// Grid-stride loops, for threads that need no cooperation.
//
// Each kernel takes one struct, which the Rust file of the same name mirrors.
#pragma once

#include "floats.cuh"

constexpr u32 BLOCK_THREADS = 256;

#define KERNEL extern "C" __global__ void __launch_bounds__(BLOCK_THREADS)

// The blocks that work on one array, and this block's index among them.
struct BlockGroup {
    u32 index = blockIdx.x;
    u32 size = gridDim.x;
};

template <class Visit>
__device__ inline void for_each_index(u64 len, Visit visit, BlockGroup blocks = {}) {
    u64 step = u64(blocks.size) * BLOCK_THREADS;
    for (u64 index = u64(blocks.index) * BLOCK_THREADS + threadIdx.x; index < len; index += step) {
        visit(index);
    }
}

__device__ inline u64 quads_in(u64 width) { return (width + 3) / 4; }

// How many elements the quad at `column` has: fewer than four at the end of a row.
__device__ inline int quad_count(u64 column, u64 width) { return min(width - column, 4ull); }

// Calls `visit(row, column, count)` for each quad of a matrix.
template <class Visit>
__device__ inline void for_each_quad(u64 rows, u64 width, Visit visit, BlockGroup blocks = {}) {
    u64 quads = quads_in(width);
    auto visit_quad = [&](u64 index) {
        u64 column = index % quads * 4;
        visit(index / quads, column, quad_count(column, width));
    };
    for_each_index(rows * quads, visit_quad, blocks);
}

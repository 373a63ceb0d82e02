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

// Calls `visit(row, column, count)` for each piece of `SIZE` elements of a matrix. A thread divides
// only at its start, and in 32 bits: the blocks must have fewer threads than that counts.
template <u64 SIZE, class Visit>
__device__ inline void for_each_piece(u64 rows, u64 width, Visit visit, BlockGroup blocks = {}) {
    u64 pieces = (width + SIZE - 1) / SIZE;
    if (pieces == 0) return;
    u32 first = blocks.index * BLOCK_THREADS + threadIdx.x, step = blocks.size * BLOCK_THREADS;
    u32 divisor = min(pieces, u64(~0u)), down = step / divisor, across = step % divisor;
    for (u64 row = first / divisor, piece = first % divisor; row < rows; row += down) {
        visit(row, piece * SIZE, int(min(width - piece * SIZE, SIZE)));
        piece += across;
        if (piece >= pieces) piece -= pieces, row++;
    }
}

template <class Visit>
__device__ inline void for_each_quad(u64 rows, u64 width, Visit visit, BlockGroup blocks = {}) {
    for_each_piece<4>(rows, width, visit, blocks);
}

// A few threads of one warp that work on a row together, without barriers or shared memory.
#pragma once

#include "grid.cuh"

struct RowThreads {
    // A power of two, up to the size of a warp.
    u32 size;

    // The grid may end with threads that have no row. They must still take part in `merge`.
    __device__ u64 row() const { return (u64(blockIdx.x) * BLOCK_THREADS + threadIdx.x) / size; }

    __device__ bool is_leader() const { return threadIdx.x % size == 0; }

    // Calls `visit(column, count)` for this thread's pieces, which are the same in every call.
    template <u64 SIZE, class Visit>
    __device__ void for_each_piece(u64 width, Visit visit) const {
        for (u64 column = threadIdx.x % size * SIZE; column < width; column += SIZE * size) {
            visit(column, int(min(width - column, SIZE)));
        }
    }

    template <class Visit>
    __device__ void for_each_quad(u64 width, Visit visit) const {
        for_each_piece<4>(width, visit);
    }

    // Every thread of the row gets the same result.
    template <class Merge>
    __device__ float merge(float value, Merge merge) const {
        for (u32 distance = size / 2; distance > 0; distance /= 2) {
            value = merge(value, __shfl_xor_sync(~0u, value, distance));
        }
        return value;
    }

    __device__ float sum(float value) const {
        return merge(value, [](float x, float y) { return x + y; });
    }
};

// The sum of the first `count` elements.
__device__ inline float sum_of(Quad quad, int count) {
    return (quad[0] + (count > 1 ? quad[1] : 0)) + ((count > 2 ? quad[2] : 0) + (count > 3 ? quad[3] : 0));
}

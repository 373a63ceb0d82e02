// Indexing the planes of images in 32 bits. A 64-bit division takes about a hundred instructions.
#pragma once

#include "grid.cuh"

struct Division {
    u32 quotient, remainder;
};

// Divides numbers below 2^31 by a multiplication and a shift.
struct PlaneDivisor {
    u32 value, multiplier, shift;

    __device__ Division divide(u32 number) const {
        u32 quotient = (__umulhi(number, multiplier) + number) >> shift;
        return {quotient, number - quotient * value};
    }
};

struct Pixel {
    u32 plane, row, column;
};

// Where an index lies in `[planes, height, width]`.
__device__ inline Pixel locate(u32 index, PlaneDivisor height, PlaneDivisor width) {
    Division line = width.divide(index), plane = height.divide(line.quotient);
    return {plane.quotient, plane.remainder, line.remainder};
}

__device__ inline float load_pixel(Floats floats, u64 offset) { return load(floats, offset, 1)[0]; }

__device__ inline void store_pixel(Floats floats, u64 offset, float value, bool accumulate = false) {
    store(floats, offset, splat(accumulate ? value + load_pixel(floats, offset) : value), 1);
}

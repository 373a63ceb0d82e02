// Decodes four-bit NormalFloat codes, with the same bits as `cpu/nf4.rs`.
#include "grid.cuh"

constexpr u32 NF4_BLOCK = 64;
constexpr u32 NF4_WORDS = 1 + NF4_BLOCK / 8;
constexpr int LEVELS = 16;

// Where the code of a block's value at `place` lies in its word.
__device__ inline u32 shift_of(u32 place) { return (place % 8 ^ 1) * 4; }

struct DequantizeNf4 {
    const u32* codes;
    Floats out;
    u64 first, len;
    float levels[LEVELS];
};

KERNEL dequantize_nf4(DequantizeNf4 args) {
    // Parameters that are indexed at run time would be copied to local memory.
    __shared__ float levels[LEVELS];
    if (threadIdx.x == 0) {
#pragma unroll
        for (int level = 0; level < LEVELS; level++) levels[level] = args.levels[level];
    }
    __syncthreads();

    for_each_quad(1, args.len, [&](u64, u64 offset, int count) {
        Quad quad = splat(0);
#pragma unroll
        for (int at = 0; at < 4; at++) {
            if (at >= count) continue;
            u64 index = args.first + offset + at;
            const u32* words = args.codes + index / NF4_BLOCK * NF4_WORDS;
            u32 place = index % NF4_BLOCK, code = words[1 + place / 8] >> shift_of(place) & 15;
            quad[at] = levels[code] * __uint_as_float(words[0]);
        }
        store(args.out, offset, quad, count);
    });
}

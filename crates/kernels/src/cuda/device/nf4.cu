// Four-bit NormalFloat codes, with the same bits as `cpu/nf4.rs`.
#include "grid.cuh"

constexpr u32 NF4_BLOCK = 64;
constexpr u32 NF4_WORDS = 1 + NF4_BLOCK / 8;
constexpr int LEVELS = 16;
constexpr float LOWEST_SCALE = 1e-38f;

// Where the code of a block's value at `place` lies in its word.
__device__ inline u32 shift_of(u32 place) { return (place % 8 ^ 1) * 4; }

struct QuantizeNf4 {
    Floats values;
    u32* out;
    u64 len;
    float levels[LEVELS];
};

// A weight is quantised once, so a thread takes a whole block.
KERNEL quantize_nf4(QuantizeNf4 args) {
    for_each_index((args.len + NF4_BLOCK - 1) / NF4_BLOCK, [&](u64 block) {
        // Past the end this gives zeros, which are the padding.
        auto quad_at = [&](u32 place) {
            u64 index = block * NF4_BLOCK + place;
            return load(args.values, index, index < args.len ? quad_count(index, args.len) : 0);
        };
        u32 largest = 0;
        for (u32 place = 0; place < NF4_BLOCK; place += 4) {
            Quad quad = quad_at(place);
#pragma unroll
            for (int at = 0; at < 4; at++) {
                largest = max(largest, __float_as_uint(quad[at]) & 0x7fffffff);
            }
        }
        u32* words = args.out + block * NF4_WORDS;
        words[0] = largest;

        float factor = 1 / fmaxf(__uint_as_float(largest), LOWEST_SCALE);
        u32 word = 0;
        for (u32 place = 0; place < NF4_BLOCK; place += 4) {
            Quad quad = quad_at(place);
#pragma unroll
            for (int at = 0; at < 4; at++) {
                u32 code = 0;
#pragma unroll
                for (int level = 1; level < LEVELS; level++) {
                    code += quad[at] * factor > (args.levels[level - 1] + args.levels[level]) / 2;
                }
                word |= code << shift_of(place + at);
            }
            if (place % 8 != 0) {
                words[1 + place / 8] = word;
                word = 0;
            }
        }
    });
}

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

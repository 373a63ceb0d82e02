// Counter-based dropout masks.
#pragma once

#include "floats.cuh"

// Gives the same bits as `random_bits` in Rust.
__device__ inline u32 random_bits(const u32* key, u32 counter) {
    u32 bits = (counter + key[0]) * 0x9e3779b1;
    bits = (bits ^ bits >> 16 ^ key[1]) * 0x85ebca6b;
    bits = (bits ^ bits >> 13) * 0xc2b2ae35;
    return bits ^ bits >> 16;
}

struct Mask {
    // Null for no dropout.
    const u32* keys;
    u32 threshold;
    float scale;

    // Applies dropout to a quad of a row. Its counters start at `counter`, and are `step` apart.
    __device__ Quad apply(Quad quad, u64 row, u32 counter, u32 step = 1) const {
        if (!keys) return quad;
        u32 key[2] = {keys[2 * row], keys[2 * row + 1]};
#pragma unroll
        for (int place = 0; place < 4; place++) {
            bool is_kept = random_bits(key, counter + place * step) >= threshold;
            quad[place] = is_kept ? quad[place] * scale : 0;
        }
        return quad;
    }
};

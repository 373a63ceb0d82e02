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

// Gives the same bits as `sub_stream` in Rust.
__device__ inline u64 sub_stream(u64 stream, u64 number) {
    u64 bits = stream + (number + 1) * 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

struct Key {
    u32 words[2];
};

struct Mask {
    // Each row's example and position. Null for no dropout.
    const u32* places;
    u64 stream;
    u32 threshold;
    float scale;

    __device__ bool exists() const { return places; }

    // It costs as much as several elements' bits, so a thread that stays in one row should keep it.
    __device__ Key key(u64 row) const {
        if (!places) return {};
        u64 bits = sub_stream(sub_stream(stream, places[2 * row]), places[2 * row + 1]);
        return {{u32(bits), u32(bits >> 32)}};
    }

    __device__ bool keeps(Key key, u32 counter) const {
        return random_bits(key.words, counter) >= threshold;
    }

    // Applies dropout to some floats of a row. Their counters start at `counter`, and are `step` apart.
    template <class Values>
    __device__ Values apply(Values values, Key key, u32 counter, u32 step = 1) const {
        if (!places) return values;
#pragma unroll
        for (int place = 0; place < sizeof(Values) / sizeof(float); place++) {
            values[place] = keeps(key, counter + place * step) ? values[place] * scale : 0;
        }
        return values;
    }

    template <class Values>
    __device__ Values apply(Values values, u64 row, u32 counter, u32 step = 1) const {
        return apply(values, key(row), counter, step);
    }
};

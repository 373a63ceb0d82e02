// Eight-bit codes, with the same bits as `cpu/codes.rs`. Each block of values is one row.
#include "row_threads.cuh"
#include "random.cuh"

constexpr u32 CODE_BLOCK = 256;
constexpr u32 BLOCK_WORDS = 1 + CODE_BLOCK / 4;
constexpr u32 CUT_BITS = 20;
constexpr u32 STEP = 1 << CUT_BITS;
constexpr u32 HIGHEST_LEVEL = 0x7f800000 - STEP;
constexpr u32 LOWEST_SCALE = (127 - 100) << 23;
constexpr u32 SIGN = 0x80;

struct Encode {
    const float* values;
    u32* out;
    u64 len;
    RowThreads threads;
    u32 is_signed;
    u32 seed;
    u32 first_index;
};

__device__ inline u32 magnitude_of(float value) {
    return min(__float_as_uint(value) & 0x7fffffff, HIGHEST_LEVEL);
}

__device__ inline u32 byte_of(float value, u32 scale, u32 draw, bool is_signed) {
    u32 magnitude = magnitude_of(value), code;
    if (magnitude >= scale) {
        code = ((magnitude - scale + (draw >> (32 - CUT_BITS))) >> CUT_BITS) + 1;
    } else if (is_signed) {
        float chance = float(draw >> 8) * 0x1p-24f;
        code = __float_as_uint(chance * __uint_as_float(scale)) < magnitude;
    } else {
        code = magnitude > 0;
    }
    return is_signed && code > 0 ? (__float_as_uint(value) >> 24 & SIGN) | code : code;
}

KERNEL encode(Encode args) {
    u64 block = args.threads.row(), start = block * CODE_BLOCK;
    // Past the end this gives zeros, whose codes are the padding.
    auto quad_at = [&](u64 index) {
        return load(float32(args.values), index, index < args.len ? quad_count(index, args.len) : 0);
    };

    u32 largest = 0;
    args.threads.for_each_quad(CODE_BLOCK, [&](u64 column, int) {
        Quad quad = quad_at(start + column);
#pragma unroll
        for (int place = 0; place < 4; place++) largest = max(largest, magnitude_of(quad[place]));
    });
    auto larger = [](float x, float y) { return fmaxf(x, y); };
    largest = __float_as_uint(args.threads.merge(__uint_as_float(largest), larger));
    if (start >= args.len) return;

    u32 span = ((args.is_signed ? 127 : 255) - 1) * STEP;
    u32 scale = max((largest + STEP - 1) / STEP * STEP, LOWEST_SCALE + span) - span;
    u32* words = args.out + block * BLOCK_WORDS;
    if (args.threads.is_leader()) words[0] = scale;

    u32 key[2] = {args.seed, args.seed};
    args.threads.for_each_quad(CODE_BLOCK, [&](u64 column, int) {
        Quad quad = quad_at(start + column);
        u32 word = 0;
#pragma unroll
        for (int place = 0; place < 4; place++) {
            u32 draw = random_bits(key, args.first_index + u32(start + column) + place);
            word |= byte_of(quad[place], scale, draw, args.is_signed) << 8 * place;
        }
        words[1 + column / 4] = word;
    });
}

struct Decode {
    const u32* codes;
    float* out;
    u64 len;
    u32 is_signed;
};

KERNEL decode(Decode args) {
    u32 sign = args.is_signed ? SIGN : 0;
    for_each_index(quads_in(args.len), [&](u64 quad_index) {
        u64 index = 4 * quad_index;
        const u32* words = args.codes + index / CODE_BLOCK * BLOCK_WORDS;
        u32 scale = words[0], word = words[1 + index % CODE_BLOCK / 4];
        Quad quad;
#pragma unroll
        for (int place = 0; place < 4; place++) {
            u32 byte = word >> 8 * place & 0xff, code = byte & ~sign;
            u32 magnitude = code == 0 ? 0 : scale + (code - 1) * STEP;
            quad[place] = __uint_as_float((byte & sign) << 24 | magnitude);
        }
        store(float32(args.out), index, quad, quad_count(index, args.len));
    });
}

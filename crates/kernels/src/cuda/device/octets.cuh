// Reading and writing eight floats at a time, which in 16 bits is one access of 16 bytes.
#pragma once

#include "grid.cuh"

using Octet = Quads<2>;

// An octet as it is stored: 16-bit elements fill the first four words.
struct StoredOctet {
    u32 words[8];
};

// How many elements the octet at `column` has: fewer than eight at the end of a row.
__device__ inline int octet_count(u64 column, u64 width) { return min(width - column, 8ull); }

template <class Visit>
__device__ inline void for_each_octet(u64 rows, u64 width, Visit visit, BlockGroup blocks = {}) {
    for_each_piece<8>(rows, width, visit, blocks);
}

__device__ inline bool is_whole_octet(const void* start, int count) {
    return count == 8 && u64(start) % sizeof(uint4) == 0;
}

// Starts to read `count` elements, and pads them with zeros. Fetching all of a kernel's operands
// before widening the first keeps them in flight together.
__device__ inline StoredOctet fetch_octet(Floats floats, u64 offset, int count) {
    bool is_wide = floats.type == Type::F32;
    auto* start = static_cast<const char*>(floats.data) + offset * (is_wide ? 4 : 2);
    if (is_whole_octet(start, count)) {
        auto* vectors = reinterpret_cast<const uint4*>(start);
        uint4 low = vectors[0], high = is_wide ? vectors[1] : uint4{};
        return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
    }
    StoredOctet stored = {};
#pragma unroll
    for (int index = 0; index < 8; index++) {
        if (index >= count) break;
        if (is_wide) stored.words[index] = reinterpret_cast<const u32*>(start)[index];
        else stored.words[index / 2] |= u32(reinterpret_cast<const u16*>(start)[index]) << index % 2 * 16;
    }
    return stored;
}

__device__ inline Octet widen(StoredOctet stored, Type type) {
    auto [a, b, c, d, e, f, g, h] = stored.words;
    StoredQuad low = {a, b, c, d}, high = {e, f, g, h}, second_half = {c, d};
    if (type == Type::F32) return {{widen(low, Type::F32), widen(high, Type::F32)}};
    if (type == Type::F16) return {{widen(low, Type::F16), widen(second_half, Type::F16)}};
    return {{widen(low, Type::BF16), widen(second_half, Type::BF16)}};
}

// Reads `count` elements, and pads them with zeros.
__device__ inline Octet load_octet(Floats floats, u64 offset, int count) {
    return widen(fetch_octet(floats, offset, count), floats.type);
}

// Writes the first `count` elements.
__device__ inline void store(Floats floats, u64 offset, Octet octet, int count) {
    auto scatter = [&](auto* start, auto& elements) {
#pragma unroll
        for (int index = 0; index < 8; index++) {
            if (index < count) start[index] = elements[index];
        }
    };
    if (floats.type == Type::F32) {
        auto* start = static_cast<float*>(floats.data) + offset;
        if (!is_whole_octet(start, count)) return scatter(start, octet);
        __stwb(reinterpret_cast<float4*>(start), {octet[0], octet[1], octet[2], octet[3]});
        return __stwb(reinterpret_cast<float4*>(start) + 1, {octet[4], octet[5], octet[6], octet[7]});
    }
    u32 bits[8];
    auto narrow_all = [&](Type type) {
#pragma unroll
        for (int index = 0; index < 8; index++) bits[index] = narrow(octet[index], type);
    };
    floats.type == Type::F16 ? narrow_all(Type::F16) : narrow_all(Type::BF16);
    auto* start = static_cast<u16*>(floats.data) + offset;
    if (!is_whole_octet(start, count)) return scatter(start, bits);
    auto pair = [&](int index) { return bits[index] | bits[index + 1] << 16; };
    __stwb(reinterpret_cast<uint4*>(start), {pair(0), pair(2), pair(4), pair(6)});
}

// Applies a function of numbers to octets, element by element.
template <class Function, class... Octets>
__device__ inline Octet map_octets(Function function, Octets... octets) {
    return {{map(function, octets.quads[0]...), map(function, octets.quads[1]...)}};
}

// The same for a long function, whose code is then not repeated for the second quad.
template <class Function, class... Octets>
__device__ inline Octet map_halves(Function function, Octets... octets) {
    Octet result = {};
#pragma unroll 1
    for (int half = 0; half < 2; half++) {
        result = {{result.quads[1], map(function, octets.quads[0]...)}};
        ((octets.quads[0] = octets.quads[1]), ...);
    }
    return result;
}

template <int COUNT>
__device__ inline Quads<COUNT> operator+(Quads<COUNT> left, Quads<COUNT> right) {
#pragma unroll
    for (int index = 0; index < COUNT; index++) left.quads[index] = left.quads[index] + right.quads[index];
    return left;
}

__device__ inline Octet operator*(Octet left, Octet right) {
    return map_octets([](float x, float y) { return x * y; }, left, right);
}

// The sum of the first `count` elements.
__device__ inline float sum_of(Octet octet, int count) {
    auto pair = [&](int index) {
        return (index < count ? octet[index] : 0) + (index + 1 < count ? octet[index + 1] : 0);
    };
    return (pair(0) + pair(2)) + (pair(4) + pair(6));
}

// Float32 sums that a kernel sets or adds to.
struct Sums {
    // Null if they are not wanted.
    float* out;
    bool accumulate;

    __device__ void write(u64 column, Octet sums, int count) const {
        if (!out) return;
        if (accumulate) sums = sums + load_octet(float32(out), column, count);
        store(float32(out), column, sums, count);
    }
};

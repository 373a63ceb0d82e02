// Reading and writing floats of any stored type, four at a time.
//
// The type is a run-time tag. Every thread takes the same branch, which costs nothing beside the
// memory traffic, and one kernel serves every mix of types. The conversions need no 16-bit
// arithmetic, so they work on old cards too.
#pragma once

using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

// The index of no row, and the label of no class.
constexpr u32 NONE = ~0u;

enum class Type : u32 { F32, F16, BF16 };

struct Floats {
    // Null for an argument that is absent.
    void* data;
    Type type;
};

// Four neighbouring floats, which one instruction can move.
struct alignas(16) Quad {
    float values[4];

    __device__ float& operator[](int index) { return values[index]; }
    __device__ float operator[](int index) const { return values[index]; }
};

// Several quads that are used as one value.
template <int COUNT>
struct Quads {
    Quad quads[COUNT];

    __device__ float& operator[](int index) { return quads[index / 4][index % 4]; }
    __device__ float operator[](int index) const { return quads[index / 4][index % 4]; }
};

__device__ inline Quad splat(float value) { return {{value, value, value, value}}; }

// A quad as it is stored: 16-bit elements fill the first two words.
using StoredQuad = uint4;

__device__ inline float widen(u16 bits, Type type) {
    if (type == Type::BF16) return __uint_as_float(u32(bits) << 16);
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

// Rounds to the nearest, and ties to even.
__device__ inline u16 narrow(float value, Type type) {
    if (type == Type::BF16) {
        u32 bits = __float_as_uint(value);
        // The carry could turn a NaN into an infinity or a zero.
        return isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

template <class Vector, class Element>
__device__ inline bool is_vector(const Element* start, int count, u64 stride) {
    return count == 4 && stride == 1 && u64(start) % sizeof(Vector) == 0;
}

// Starts to read `count` elements, and pads them with zeros. A thread stalls only when it uses
// what it reads, so fetching several quads before widening the first keeps them all in flight.
__device__ inline StoredQuad fetch(Floats floats, u64 offset, int count, u64 stride = 1) {
    auto gather = [&](auto* start, int index) -> u32 {
        return index < count ? start[index * stride] : 0;
    };
    if (floats.type == Type::F32) {
        auto* start = static_cast<const u32*>(floats.data) + offset;
        if (is_vector<uint4>(start, count, stride)) return *reinterpret_cast<const uint4*>(start);
        return {gather(start, 0), gather(start, 1), gather(start, 2), gather(start, 3)};
    }
    auto* start = static_cast<const u16*>(floats.data) + offset;
    if (is_vector<uint2>(start, count, stride)) {
        uint2 pairs = *reinterpret_cast<const uint2*>(start);
        return {pairs.x, pairs.y};
    }
    return {gather(start, 0) | gather(start, 1) << 16, gather(start, 2) | gather(start, 3) << 16};
}

__device__ inline Quad widen(StoredQuad stored, Type type) {
    auto [x, y, z, w] = stored;
    if (type == Type::F32) {
        return {{__uint_as_float(x), __uint_as_float(y), __uint_as_float(z), __uint_as_float(w)}};
    }
    return {{widen(x, type), widen(x >> 16, type), widen(y, type), widen(y >> 16, type)}};
}

// Reads `count` elements, and pads them with zeros.
__device__ inline Quad load(Floats floats, u64 offset, int count, u64 stride = 1) {
    return widen(fetch(floats, offset, count, stride), floats.type);
}

// Writes the first `count` elements.
__device__ inline void store(Floats floats, u64 offset, Quad quad, int count, u64 stride = 1) {
    auto scatter = [&](auto* start, auto& elements) {
#pragma unroll
        for (int index = 0; index < 4; index++) {
            if (index < count) start[index * stride] = elements[index];
        }
    };
    if (floats.type == Type::F32) {
        auto* start = static_cast<float*>(floats.data) + offset;
        if (!is_vector<float4>(start, count, stride)) return scatter(start, quad);
        // The compiler may split a plain assignment in four, to share code with the other branch.
        return __stwb(reinterpret_cast<float4*>(start), {quad[0], quad[1], quad[2], quad[3]});
    }
    u32 bits[4];
#pragma unroll
    for (int index = 0; index < 4; index++) bits[index] = narrow(quad[index], floats.type);
    auto* start = static_cast<u16*>(floats.data) + offset;
    if (!is_vector<uint2>(start, count, stride)) return scatter(start, bits);
    __stwb(reinterpret_cast<uint2*>(start), {bits[0] | bits[1] << 16, bits[2] | bits[3] << 16});
}

// Where the type is known, this lets the compiler drop the other branches.
__device__ inline Floats float32(const float* data) {
    return {const_cast<float*>(data), Type::F32};
}

// Applies a function of numbers to quads, element by element.
template <class Function, class... Operands>
__device__ inline Quad map(Function function, Operands... quads) {
    return {{function(quads[0]...), function(quads[1]...), function(quads[2]...),
             function(quads[3]...)}};
}

__device__ inline Quad operator+(Quad left, Quad right) {
    return map([](float x, float y) { return x + y; }, left, right);
}

__device__ inline Quad operator*(Quad left, Quad right) {
    return map([](float x, float y) { return x * y; }, left, right);
}

__device__ inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }

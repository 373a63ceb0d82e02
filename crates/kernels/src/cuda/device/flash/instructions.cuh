// The PTX instructions that C++ has no words for. Shared memory is addressed by 32-bit offsets.
#pragma once

#include "../floats.cuh"

constexpr Type TYPE = FLASH_BF16 ? Type::BF16 : Type::F16;
#if FLASH_BF16
#define PTX_TYPE "bf16"
#else
#define PTX_TYPE "f16"
#endif

#define INLINE __device__ __forceinline__

// Starts to copy 16 bytes, or to write zeros without reading.
INLINE void copy_chunk(u32 to, const void* from, bool exists) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(exists ? 16 : 0)
                 : "memory");
}

INLINE void copy_float(u32 to, const float* from, bool exists) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(from), "r"(exists ? 4 : 0)
                 : "memory");
}

// Returns when the copies of the whole block have landed.
INLINE void wait_for_copies() {
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
}

// Four matrices of 8 x 8. Each eight lanes give the addresses of one matrix's rows.
INLINE uint4 load_matrices(u32 row) {
    uint4 out;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out.x), "=r"(out.y), "=r"(out.z), "=r"(out.w)
                 : "r"(row)
                 : "memory");
    return out;
}

INLINE uint4 load_matrices_transposed(u32 row) {
    uint4 out;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out.x), "=r"(out.y), "=r"(out.z), "=r"(out.w)
                 : "r"(row)
                 : "memory");
    return out;
}

// Adds `left`, of 16 x 16, times the 16 x 8 whose halves are `upper` and `lower`.
INLINE void mma(float (&sums)[4], uint4 left, u32 upper, u32 lower) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." PTX_TYPE "." PTX_TYPE ".f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                 : "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w), "r"(upper), "r"(lower));
}

// Rounds two floats to TYPE.
INLINE u32 pack(float first, float second) {
    u32 pair;
    asm("cvt.rn." PTX_TYPE "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}

INLINE float power_of_two(float exponent) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
    return power;
}

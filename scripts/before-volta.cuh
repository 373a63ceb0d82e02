// What candle's kernels use and CUDA lacks below compute capability 7.0. `scripts/with-cuda12` has
// nvcc read this before each source file. It adds nothing for newer cards.
#pragma once

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700

#include <cuda_fp16.h>

#include <cstdio>

// These cards swap whole words only, so the neighbouring half is written back as it was found.
__device__ inline __half atomicAdd(__half* address, __half addend) {
    size_t place = reinterpret_cast<size_t>(address);
    unsigned* word = reinterpret_cast<unsigned*>(place & ~size_t(3));
    unsigned shift = place % 4 * 8;
    for (unsigned expected = *word;;) {
        __half before = __ushort_as_half(expected >> shift);
        unsigned after = __half_as_ushort(__float2half(__half2float(before) + __half2float(addend)));
        unsigned found = atomicCAS(word, expected, (expected & ~(0xffffu << shift)) | after << shift);
        if (found == expected) return before;
        expected = found;
    }
}

// These cards have no tensor cores. Only candle's mixture-of-experts inference kernels ask for them,
// and tealight calls none of those. They compile, and stop with a message if something else does.
namespace nvcuda {
namespace wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major, mem_col_major };

template <class Use, int M, int N, int K, class Element, class Layout = void>
struct fragment {};

__device__ inline void no_tensor_cores() {
    if (threadIdx.x == 0) printf("this kernel needs a card of compute capability 7.0 or more\n");
    __trap();
}

template <class... Any> __device__ void fill_fragment(Any...) { no_tensor_cores(); }
template <class... Any> __device__ void load_matrix_sync(Any...) { no_tensor_cores(); }
template <class... Any> __device__ void mma_sync(Any...) { no_tensor_cores(); }
template <class... Any> __device__ void store_matrix_sync(Any...) { no_tensor_cores(); }

}  // namespace wmma
}  // namespace nvcuda

#endif

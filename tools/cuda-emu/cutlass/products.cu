// Matrix products made of CUTLASS's parts. Each sets row-major float32 `c` to `a` times `b`.
#include <cutlass/cutlass.h>
#include <cutlass/epilogue/thread/linear_combination.h>
#include <cutlass/gemm/kernel/default_gemm.h>
#include <cutlass/gemm/threadblock/threadblock_swizzle.h>

#include <cute/tensor.hpp>

using F16 = cutlass::half_t;
using BF16 = cutlass::bfloat16_t;
using Rows = cutlass::layout::RowMajor;
using Columns = cutlass::layout::ColumnMajor;
using cutlass::gemm::GemmShape;

// The multistage GEMM for Sm80: tiles of 64 x 64 x DEPTH, copied by `cp.async` ALIGN elements at a
// time. It loads a row-major `a` or a column-major `b` by plain `ldmatrix`, and others transposed.
template <class T, class LayoutA, class LayoutB, int ALIGN, int DEPTH, int STAGES>
__device__ void multistage(void* a, void* b, float* c, int m, int n, int k) {
    using Kernel = typename cutlass::gemm::kernel::DefaultGemm<
        T, LayoutA, ALIGN, T, LayoutB, ALIGN, float, Rows, float, cutlass::arch::OpClassTensorOp,
        cutlass::arch::Sm80, GemmShape<64, 64, DEPTH>, GemmShape<32, 32, DEPTH>,
        GemmShape<16, 8, 16>, cutlass::epilogue::thread::LinearCombination<float, 1>,
        cutlass::gemm::threadblock::GemmIdentityThreadblockSwizzle<>, STAGES, false,
        cutlass::arch::OpMultiplyAdd,
        cutlass::gemm::SharedMemoryClearOption::kZfill>::GemmKernel;
    extern __shared__ uint4 memory[];
    typename Kernel::Params params({m, n, k}, {int(gridDim.x), int(gridDim.y), 1},
                                   {(T*)a, LayoutA::packed({m, k})},
                                   {(T*)b, LayoutB::packed({k, n})}, {c, n}, {c, n});
    Kernel()(params, *reinterpret_cast<typename Kernel::SharedStorage*>(memory));
}

// One `mma`, with `b` loaded by `Load`, and a row-major `a` placed in its registers by
// CuTe's table of the layout. Two errors that cancel between `ldmatrix` and `mma` show here.
template <class Load, class Strides>
__device__ void single(void* a, void* b, float* c, Strides shared_strides) {
    using namespace cute;
    __shared__ alignas(16) F16 memory[8 * 16];
    auto left = make_tensor((F16*)a, Shape<_16, _16>{}, LayoutRight{});
    auto right = make_tensor((F16*)b, Shape<_8, _16>{}, LayoutRight{});
    auto out = make_tensor(c, Shape<_16, _8>{}, LayoutRight{});
    auto staged = make_tensor(make_smem_ptr(memory), Shape<_8, _16>{}, shared_strides);
    for (int i = threadIdx.x; i < size(right); i += 32) staged(i) = right(i);
    __syncthreads();

    auto mma = make_tiled_mma(SM80_16x8x16_F32F16F16F32_TN{});
    auto own = mma.get_slice(threadIdx.x);
    auto own_a = own.partition_fragment_A(left);
    auto own_b = own.partition_fragment_B(staged);
    auto sums = own.partition_fragment_C(out);
    copy(DefaultCopy{}, own.partition_A(left), own_a);
    auto load = make_tiled_copy_B(Copy_Atom<Load, F16>{}, mma);
    auto own_load = load.get_slice(threadIdx.x);
    copy(load, own_load.partition_S(staged), own_load.retile_D(own_b));
    clear(sums);
    gemm(mma, own_a, own_b, sums);
    copy(DefaultCopy{}, sums, own.partition_C(out));
}

#define PRODUCT(name) \
    extern "C" __global__ void name(void* a, void* b, float* c, int m, int n, int k)

PRODUCT(f16_plain) { multistage<F16, Rows, Columns, 8, 32, 3>(a, b, c, m, n, k); }
PRODUCT(bf16_transposed) { multistage<BF16, Columns, Rows, 8, 32, 3>(a, b, c, m, n, k); }
PRODUCT(f16_mixed_large) { multistage<F16, Rows, Rows, 8, 64, 4>(a, b, c, m, n, k); }
PRODUCT(bf16_mixed_narrow) { multistage<BF16, Columns, Columns, 4, 32, 3>(a, b, c, m, n, k); }

PRODUCT(f16_x1) { single<cute::SM75_U32x1_LDSM_N>(a, b, c, cute::LayoutRight{}); }
PRODUCT(f16_x2) { single<cute::SM75_U32x2_LDSM_N>(a, b, c, cute::LayoutRight{}); }
PRODUCT(f16_x1_trans) { single<cute::SM75_U16x2_LDSM_T>(a, b, c, cute::LayoutLeft{}); }
PRODUCT(f16_x2_trans) { single<cute::SM75_U16x4_LDSM_T>(a, b, c, cute::LayoutLeft{}); }

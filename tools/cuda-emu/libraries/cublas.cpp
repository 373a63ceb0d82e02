// cuBLAS's matrix products: column-major, with its checks on sizes and types.
#include <library_types.h>

#include "numbers.h"

using namespace emu;

enum Status {
    SUCCESS,
    NOT_INITIALIZED,
    INVALID_VALUE = 7,
    ARCH_MISMATCH,
    EXECUTION_FAILED = 13,
    NOT_SUPPORTED = 15
};
enum Compute { COMPUTE_16F = 64, COMPUTE_32F = 68, COMPUTE_64F = 70, COMPUTE_TF32 = 77 };
constexpr int TF32_MATH = 3;
constexpr u64 DEFAULT_WORKSPACE = 4 << 20;
#ifdef __AVX512F__
constexpr s64 VECTOR = 64;
#else
constexpr s64 VECTOR = 32;
#endif

struct Handle {
    CUcontext device;
    CUstream stream;
    int math;
    bool has_workspace;
    u64 workspace, workspace_bytes;
};

struct Matrix {
    u64 address;
    cudaDataType type;
    s64 leading, stride;
    bool transposed;

    // Where element (row, column) is, after transposition.
    s64 at(s64 row, s64 column) const {
        return transposed ? column + row * leading : row + column * leading;
    }
    bool fits(s64 rows, s64 columns) const {
        return leading >= std::max<s64>(1, transposed ? columns : rows);
    }

    // Tensor cores' kernels load 16 bytes at a time.
    bool is_aligned() const {
        s64 size = type == CUDA_R_32F ? 4 : 2;
        return (address | leading * size | stride * size) % 16 == 0;
    }

    template <class T>
    T* data(s64 batch, s64 rows, s64 columns, int device) const {
        u64 size = rows && columns ? (at(rows - 1, columns - 1) + 1) * sizeof(T) : 0;
        if (address % sizeof(T)) fault("misaligned matrix");
        return (T*)resolve(address + batch * stride * sizeof(T), size, device);
    }
};

struct Product {
    Matrix a, b, c;
    s64 m, n, k, batches;
    double alpha, beta;
    bool is_tf32;
    int device;
};

template <class In, class Out, class Sum>
static void multiply(const Product& p) {
    constexpr s64 LANES = VECTOR / sizeof(Sum), ROWS = 2 * LANES, COLUMNS = 6,
                  PANEL = 120 * COLUMNS;
    typedef Sum Vector __attribute__((vector_size(VECTOR), aligned(4)));
    auto load = [&](In x) {
        return p.is_tf32 ? std::bit_cast<float>((std::bit_cast<u32>(float(x)) + 0x1000) & ~0x1fffu)
                         : Sum(x);
    };
    std::vector<Sum> strip(ROWS * p.k), panel(std::min(PANEL, p.n + COLUMNS) * p.k);
    for (s64 batch = 0; batch < p.batches; batch++) {
        In *a = p.a.data<In>(batch, p.m, p.k, p.device),
           *b = p.b.data<In>(batch, p.k, p.n, p.device);
        Out* c = p.c.data<Out>(batch, p.m, p.n, p.device);
        for (s64 left = 0; left < p.n; left += PANEL) {
            s64 width = std::min(PANEL, p.n - left);
            for (s64 j = 0; j < width; j++)
                for (s64 l = 0; l < p.k; l++) panel[j * p.k + l] = load(b[p.b.at(l, left + j)]);
            for (s64 top = 0; top < p.m; top += ROWS) {
                s64 height = std::min(ROWS, p.m - top);
                for (s64 l = 0; l < p.k; l++)
                    for (s64 i = 0; i < height; i++)
                        strip[l * ROWS + i] = load(a[p.a.at(top + i, l)]);
                for (s64 first = 0; first < width; first += COLUMNS) {
                    Vector sums[COLUMNS][2] = {};
                    for (s64 l = 0; l < p.k; l++)
                        for (int j = 0; j < COLUMNS; j++)
                            for (int v = 0; v < 2; v++)
                                sums[j][v] += ((Vector*)strip.data())[2 * l + v] *
                                              panel[(first + j) * p.k + l];
                    Sum tile[COLUMNS][ROWS];
                    for (int j = 0; j < COLUMNS; j++)
                        for (int v = 0; v < 2; v++) ((Vector*)tile[j])[v] = sums[j][v];
                    for (s64 j = 0; j < std::min(COLUMNS, width - first); j++)
                        for (s64 i = 0; i < height; i++) {
                            Out& out = c[p.c.at(top + i, left + first + j)];
                            out = Sum(p.alpha) * tile[j][i] +
                                  (p.beta == 0 ? 0 : Sum(p.beta) * Sum(out));
                        }
                }
            }
        }
    }
}

static auto choose(cudaDataType in, cudaDataType out, int compute) -> void (*)(const Product&) {
    if (compute == COMPUTE_64F)
        return in == CUDA_R_64F && out == in ? multiply<double, double, double> : nullptr;
    if (in == CUDA_R_16F && out == in) return multiply<f16, f16, float>;
    if (compute == COMPUTE_16F) return nullptr;
    if (in == CUDA_R_16BF && out == in) return multiply<bf16, bf16, float>;
    if (out != CUDA_R_32F) return nullptr;
    return in == CUDA_R_16F    ? multiply<f16, float, float>
           : in == CUDA_R_16BF ? multiply<bf16, float, float>
           : in == CUDA_R_32F  ? multiply<float, float, float>
                               : nullptr;
}

// cuBLAS is built on the runtime, which gives a thread without a context one on card 0.
static void use_first_card_by_default() {
    if (!current) cuInit(0), cuDevicePrimaryCtxRetain(&current, 0);
}

API int cublasGemmStridedBatchedEx(Handle* handle, int op_a, int op_b, int m, int n, int k,
                                   const void* alpha, u64 a, cudaDataType type_a, int lda,
                                   s64 stride_a, u64 b, cudaDataType type_b, int ldb, s64 stride_b,
                                   const void* beta, u64 c, cudaDataType type_c, int ldc,
                                   s64 stride_c, int batches, int compute, int) {
    use_first_card_by_default();
    LOCK;
    if (handle->device != current)
        activity = "cuBLAS", fault("the handle's card is not this thread's current one");
    auto scalar = [&](const void* x) {
        return compute == COMPUTE_16F   ? double(*(f16*)x)
               : compute == COMPUTE_64F ? *(double*)x
                                        : *(float*)x;
    };
    bool is_tf32 = type_a == CUDA_R_32F && current->capability >= 80 &&
                   (compute == COMPUTE_TF32 || handle->math == TF32_MATH);
    Product product{{a, type_a, lda, stride_a, op_a != 0},
                    {b, type_b, ldb, stride_b, op_b != 0},
                    {c, type_c, ldc, stride_c},
                    m,
                    n,
                    k,
                    batches,
                    scalar(alpha),
                    scalar(beta),
                    is_tf32,
                    current->index};
    if ((m | n | k | batches) < 0 || !product.a.fits(m, k) || !product.b.fits(k, n) ||
        !product.c.fits(m, n))
        return INVALID_VALUE;
    auto run = choose(type_a, type_c, compute);
    if (!run || type_a != type_b) return NOT_SUPPORTED;
    if (type_a == CUDA_R_16BF && current->capability < 80) return ARCH_MISMATCH;
    if (batches > 1 && stride_c == 0 && m && n)
        activity = "cuBLAS", fault("all batches write to one matrix");
    CUstream stream = handle->stream;
    if (find_stream(&stream) || stream->device != current) return EXECUTION_FAILED;
    if (!load_code(current, (batches > 1 ? "batches of " : "type ") + std::to_string(type_a)))
        return EXECUTION_FAILED;
    if (!stream->capture) count_launch(stream, "blas_calls");
    // A graph's allocations come from a pool of their own, which nothing here trims.
    if (stream->capture && !handle->has_workspace) current->plain_bytes += DEFAULT_WORKSPACE;
    bool is_16_bits = type_a == CUDA_R_16F || type_a == CUDA_R_16BF;
    bool is_fast = (is_tf32 || (is_16_bits && current->capability >= 70)) &&
                   product.a.is_aligned() && product.b.is_aligned() && product.c.is_aligned();
    current->counters[is_fast ? "tensor_core_flop" : "other_flop"] += 2ull * batches * m * n * k;
    auto work = [=, workspace = handle->workspace, bytes = handle->workspace_bytes] {
        activity = "cuBLAS";
        if (bytes) resolve(workspace, bytes, product.device)[bytes - 1] = 0xff;
        run(product);
    };
    return enqueue(stream, {work}), SUCCESS;
}

API int cublasGemmEx(Handle* h, int op_a, int op_b, int m, int n, int k, const void* alpha, u64 a,
                     cudaDataType type_a, int lda, u64 b, cudaDataType type_b, int ldb,
                     const void* beta, u64 c, cudaDataType type_c, int ldc, int compute, int) {
    return cublasGemmStridedBatchedEx(h, op_a, op_b, m, n, k, alpha, a, type_a, lda, 0, b, type_b,
                                      ldb, 0, beta, c, type_c, ldc, 0, 1, compute, 0);
}

#define PLAIN(letter, type, compute)                                                               \
    API int cublas##letter##gemmStridedBatched(                                                    \
        Handle* h, int op_a, int op_b, int m, int n, int k, const void* alpha, u64 a, int lda,     \
        s64 sa, u64 b, int ldb, s64 sb, const void* beta, u64 c, int ldc, s64 sc, int batches) {   \
        return cublasGemmStridedBatchedEx(h, op_a, op_b, m, n, k, alpha, a, type, lda, sa, b,      \
                                          type, ldb, sb, beta, c, type, ldc, sc, batches, compute, \
                                          0);                                                      \
    }                                                                                              \
    API int cublas##letter##gemm_v2(Handle* h, int op_a, int op_b, int m, int n, int k,            \
                                    const void* alpha, u64 a, int lda, u64 b, int ldb,             \
                                    const void* beta, u64 c, int ldc) {                            \
        return cublasGemmEx(h, op_a, op_b, m, n, k, alpha, a, type, lda, b, type, ldb, beta, c,    \
                            type, ldc, compute, 0);                                                \
    }
PLAIN(S, CUDA_R_32F, COMPUTE_32F)
PLAIN(D, CUDA_R_64F, COMPUTE_64F)

API int cublasSgemv_v2(Handle* h, int op, int m, int n, const void* alpha, u64 a, int lda, u64 x,
                       int step_x, const void* beta, u64 y, int step_y) {
    return cublasSgemm_v2(h, 0, !op, 1, op ? n : m, op ? m : n, alpha, x, step_x, a, lda, beta, y,
                          step_y);
}

API int cublasCreate_v2(Handle** out) {
    use_first_card_by_default();
    LOCK;
    if (!current || !load_code(current, "cuBLAS")) return NOT_INITIALIZED;
    return *out = new Handle{current}, SUCCESS;
}

API int cublasDestroy_v2(Handle* handle) {
    LOCK;
    return break_captures(handle->device), delete handle, SUCCESS;
}

// As in cuBLAS, this also goes back to the default workspace.
API int cublasSetStream_v2(Handle* handle, CUstream stream) {
    return *handle = {handle->device, stream, handle->math}, SUCCESS;
}

API int cublasSetMathMode(Handle* handle, int mode) { return handle->math = mode & 15, SUCCESS; }

API int cublasSetWorkspace_v2(Handle* handle, u64 address, size_t bytes) {
    if (address % 256) return INVALID_VALUE;
    return *handle = {handle->device, handle->stream, handle->math, true, address, bytes}, SUCCESS;
}

// The gradient norm and the optimizers. Each takes a table of tensors among its parameters, so that
// one launch serves many tensors and nothing is uploaded.
#include "reduce.cuh"

constexpr int MAX_SUMMED = 250;
// Parameters may take 32 KiB from capability 7.0 on, and 4 KiB before.
#if __CUDA_ARCH__ >= 700
constexpr int MAX_UPDATED = 256;
#else
constexpr int MAX_UPDATED = 42;
#endif

struct Summed {
    const float* data;
    u64 len;
};

struct SumSquares {
    float* out;
    Summed tensors[MAX_SUMMED];
};

// A tensor has few blocks, so each thread keeps several reads in flight to saturate memory.
constexpr int QUADS_IN_FLIGHT = 4;

// The grid is `[tensors, partial sums]`.
KERNEL sum_squares(SumSquares args) {
    Summed tensor = args.tensors[blockIdx.y];
    Quad sums = {};
    u64 start = 4 * blockIdx.x * BLOCK_THREADS, step = 4 * gridDim.x * BLOCK_THREADS;
    // Most blocks have no part in a small tensor.
    if (start < tensor.len) {
        auto add_square = [](float sum, float x) { return sum + x * x; };
        for (u64 next = start + 4 * threadIdx.x; next < tensor.len;) {
            Quad quads[QUADS_IN_FLIGHT];
#pragma unroll
            for (Quad& quad : quads) {
                int count = next < tensor.len ? quad_count(next, tensor.len) : 0;
                quad = load(float32(tensor.data), next, count);
                next += step;
            }
#pragma unroll
            for (Quad quad : quads) sums = map(add_square, sums, quad);
        }
        sums = merge_lanes(sums, BLOCK_THREADS, 1, [](Quad x, Quad y) { return x + y; });
    }
    if (threadIdx.x == 0) {
        args.out[blockIdx.y * gridDim.x + blockIdx.x] = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    }
}

enum class Rule : u16 { Plain, Momentum, Adam, RmsProp };

// Which rows the threads visit, and where each finds its gradient.
enum class Coverage : u16 { Dense, ListedRows, AllRows };

struct Update {
    float *weights, *first, *second;
    const float* gradient;
    const u32* indices;
    u64 rows, width;
    u32 index_count;
    // The entry's blocks go from the previous entry's `end_block` to this. `~0u` if unused.
    u32 end_block;
    Rule rule;
    Coverage coverage;
    float first_rate, second_rate, root_scale, epsilon;
    float step_size, decay, gradient_scale;
};

struct Updates {
    Update updates[MAX_UPDATED];
};

__device__ inline float direction(Update update, float gradient, float& first, float& second) {
    switch (update.rule) {
        case Rule::Plain: return gradient;
        case Rule::Momentum: return first = update.first_rate * first + gradient;
        case Rule::Adam:
            first += update.first_rate * (gradient - first);
            second += update.second_rate * (gradient * gradient - second);
            return first / (sqrtf(second) * update.root_scale + update.epsilon);
        case Rule::RmsProp:
            first += update.first_rate * (gradient * gradient - first);
            return gradient / (sqrtf(first) + update.epsilon);
    }
    __builtin_unreachable();
}

// The position of `row` among the indices, or their count if it is not there.
__device__ inline u32 find_row(Update update, u64 row) {
    u32 low = 0, high = update.index_count;
    while (low < high) {
        u32 middle = low + (high - low) / 2;
        u32 index = update.indices[middle];
        if (index == row) return middle;
        if (index < row) low = middle + 1;
        else high = middle;
    }
    return update.index_count;
}

// Updates `count` weights from `offset` on.
__device__ inline void step(Update update, u64 offset, int count, Quad gradient) {
    Quad weights = load(float32(update.weights), offset, count);
    Quad first = load(float32(update.first), offset, update.first ? count : 0);
    Quad second = load(float32(update.second), offset, update.second ? count : 0);
#pragma unroll
    for (int place = 0; place < 4; place++) {
        float scaled = gradient[place] * update.gradient_scale;
        float step = update.step_size * direction(update, scaled, first[place], second[place]);
        weights[place] = weights[place] * update.decay - step;
    }
    store(float32(update.weights), offset, weights, count);
    if (update.first) store(float32(update.first), offset, first, count);
    if (update.second) store(float32(update.second), offset, second, count);
}

KERNEL update(Updates args) {
    u32 entry = 0;
    for (u32 last = MAX_UPDATED - 1; entry < last;) {
        u32 middle = (entry + last) / 2;
        if (args.updates[middle].end_block <= blockIdx.x) entry = middle + 1;
        else last = middle;
    }
    u32 first_block = entry == 0 ? 0 : args.updates[entry - 1].end_block;
    Update update = args.updates[entry];
    bool is_listed = update.coverage == Coverage::ListedRows;

    auto visit = [&](u64 row, u64 column, int count) {
        u64 weight_row = is_listed ? update.indices[row] : row;
        if (weight_row >= update.rows) return;
        int found = count;
        if (update.coverage == Coverage::AllRows) {
            row = find_row(update, row);
            if (row == update.index_count) found = 0;
        }
        Quad gradient = load(float32(update.gradient), row * update.width + column, found);
        step(update, weight_row * update.width + column, count, gradient);
    };
    BlockGroup blocks = {blockIdx.x - first_block, update.end_block - first_block};
    for_each_quad(is_listed ? update.index_count : update.rows, update.width, visit, blocks);
}

struct FactoredUpdate {
    // Its gradient is the left factor.
    Update update;
    const float* right;
    u64 depth;
};

// A block updates a square of `SIDE` by `SIDE` weights, and each thread four quads of the square.
constexpr u32 QUADS = 16, SIDE = 4 * QUADS;
static_assert(QUADS * QUADS == BLOCK_THREADS);

// The gradient never leaves the registers, so this moves less memory than a product and an update.
KERNEL factored_update(FactoredUpdate args) {
    // `QUADS` rows of depth from each factor.
    __shared__ Quad lefts[QUADS][QUADS], rights[QUADS][QUADS];
    Update update = args.update;
    u32 squares_across = (update.width + SIDE - 1) / SIDE;
    u64 first_row = u64(blockIdx.x / squares_across) * SIDE;
    u32 down = threadIdx.x / QUADS, across = threadIdx.x % QUADS;
    u64 column = u64(blockIdx.x % squares_across) * SIDE + 4 * across;

    Quad sums[4] = {};
    for (u64 first_level = 0; first_level < args.depth; first_level += QUADS) {
        auto quad_of = [&](const float* factor, u64 width, u64 start) {
            u64 level = first_level + down;
            int count = level < args.depth && start < width ? quad_count(start, width) : 0;
            return load(float32(factor), level * width + start, count);
        };
        lefts[down][across] = quad_of(update.gradient, update.rows, first_row + 4 * across);
        rights[down][across] = quad_of(args.right, update.width, column);
        __syncthreads();
#pragma unroll 4
        for (u32 level = 0; level < QUADS; level++) {
            Quad left = lefts[level][down], right = rights[level][across];
#pragma unroll
            for (int row = 0; row < 4; row++) sums[row] = sums[row] + splat(left[row]) * right;
        }
        __syncthreads();
    }
#pragma unroll
    for (int place = 0; place < 4; place++) {
        u64 row = first_row + 4 * down + place;
        if (row < update.rows && column < update.width) {
            step(update, row * update.width + column, quad_count(column, update.width), sums[place]);
        }
    }
}

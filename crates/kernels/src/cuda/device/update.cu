// The gradient norm and the optimizers. Each takes a table of tensors among its parameters, so that
// one launch serves many tensors and nothing is uploaded.
#include "fold.cuh"

constexpr int MAX_SUMMED = 250;
constexpr int MAX_UPDATED = 42;

struct Summed {
    const float* data;
    u64 len;
};

struct SumSquares {
    float* out;
    Summed tensors[MAX_SUMMED];
};

// A tensor has few blocks, so each thread must ask for more at once to keep the memory busy.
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
    // The update's blocks run from the previous one's end to this.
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

// The place of `row` among the indices, or their count if it is not there.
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

KERNEL update(Updates args) {
    u32 entry = 0, first_block = 0;
    while (args.updates[entry].end_block <= blockIdx.x) first_block = args.updates[entry++].end_block;
    Update update = args.updates[entry];
    bool is_listed = update.coverage == Coverage::ListedRows;

    auto visit = [&](u64 row, u64 column, int count) {
        u64 weight_row = is_listed ? update.indices[row] : row;
        if (weight_row >= update.rows) return;
        u64 offset = weight_row * update.width + column;
        Quad weights = load(float32(update.weights), offset, count);
        Quad first = load(float32(update.first), offset, update.first ? count : 0);
        Quad second = load(float32(update.second), offset, update.second ? count : 0);

        int found = count;
        if (update.coverage == Coverage::AllRows) {
            row = find_row(update, row);
            if (row == update.index_count) found = 0;
        }
        Quad gradient = load(float32(update.gradient), row * update.width + column, found);
#pragma unroll
        for (int place = 0; place < 4; place++) {
            float scaled = gradient[place] * update.gradient_scale;
            float step = update.step_size * direction(update, scaled, first[place], second[place]);
            weights[place] = weights[place] * update.decay - step;
        }
        store(float32(update.weights), offset, weights, count);
        if (update.first) store(float32(update.first), offset, first, count);
        if (update.second) store(float32(update.second), offset, second, count);
    };
    Team team = {blockIdx.x - first_block, update.end_block - first_block};
    for_each_quad(is_listed ? update.index_count : update.rows, update.width, visit, team);
}

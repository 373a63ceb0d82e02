// Layer normalisation. A row stays in the cache between a crew's passes over it.
#include "row_threads.cuh"
#include "reduce.cuh"
#include "random.cuh"

struct LayerNorm {
    u64 rows, width;
    Floats input, residual, sum, out;
    Mask mask;
    const float *weight, *bias;
    float* statistics;
    float epsilon;
    Crew crew;
};

KERNEL layer_norm(LayerNorm args) {
    Crew crew = args.crew;
    u64 row = crew.row(), width = row < args.rows ? args.width : 0, start = row * width;
    Floats values = args.input;
    if (args.residual.data) {
        crew.for_each_quad(width, [&](u64 column, int count) {
            Quad input = load(args.input, start + column, count);
            Quad residual = load(args.residual, start + column, count);
            store(args.sum, start + column, args.mask.apply(input, row, column) + residual, count);
        });
        values = args.sum;
    }

    // Two passes, because a sum of squares would cancel under a large mean.
    float sum = 0, squares = 0;
    crew.for_each_quad(width, [&](u64 column, int count) {
        sum += sum_of(load(values, start + column, count), count);
    });
    float mean = crew.sum(sum) / args.width;
    crew.for_each_quad(width, [&](u64 column, int count) {
        auto square = [&](float x) { return (x - mean) * (x - mean); };
        squares += sum_of(map(square, load(values, start + column, count)), count);
    });
    float inverse_spread = 1 / sqrtf(crew.sum(squares) / args.width + args.epsilon);

    if (width && crew.is_leader()) {
        args.statistics[2 * row] = mean;
        args.statistics[2 * row + 1] = inverse_spread;
    }
    crew.for_each_quad(width, [&](u64 column, int count) {
        auto output = [&](float x, float weight, float bias) {
            return (x - mean) * inverse_spread * weight + bias;
        };
        Quad weight = load(float32(args.weight), column, count);
        Quad bias = load(float32(args.bias), column, count);
        store(args.out, start + column, map(output, load(values, start + column, count), weight, bias), count);
    });
}

struct Normalized {
    u64 rows, width;
    Floats input;
    const float* statistics;

    __device__ Quad standard(u64 row, u64 column, int count) const {
        float mean = statistics[2 * row], inverse_spread = statistics[2 * row + 1];
        auto standardize = [&](float x) { return (x - mean) * inverse_spread; };
        return map(standardize, load(input, row * width + column, count));
    }
};

struct LayerNormBackward {
    Normalized normalized;
    Floats gradient;
    const float* weight;
    Crew crew;
};

KERNEL layer_norm_backward(LayerNormBackward args) {
    Crew crew = args.crew;
    Normalized normalized = args.normalized;
    u64 row = crew.row(), width = row < normalized.rows ? normalized.width : 0, start = row * width;
    auto weighted = [&](u64 column, int count) {
        return load(args.gradient, start + column, count) * load(float32(args.weight), column, count);
    };

    float level = 0, tilt = 0;
    crew.for_each_quad(width, [&](u64 column, int count) {
        Quad outer = weighted(column, count);
        level += sum_of(outer, count);
        tilt += sum_of(outer * normalized.standard(row, column, count), count);
    });
    level = crew.sum(level) / normalized.width;
    tilt = crew.sum(tilt) / normalized.width;

    crew.for_each_quad(width, [&](u64 column, int count) {
        float inverse_spread = normalized.statistics[2 * row + 1];
        auto inner = [&](float outer, float standard) {
            return (outer - level - standard * tilt) * inverse_spread;
        };
        Quad gradient = map(inner, weighted(column, count), normalized.standard(row, column, count));
        store(args.gradient, start + column, gradient, count);
    });
}

struct LayerNormWeightGradient {
    FoldPlan plan;
    Normalized normalized;
    Floats gradient;
    float* out;
    bool accumulate;
};

KERNEL layer_norm_weight_gradient(LayerNormWeightGradient args) {
    u64 width = args.normalized.width;
    auto read = [&](u64, u64 row, u64 quad) {
        int count = quad_count(4 * quad, width);
        Quad outer = load(args.gradient, row * width + 4 * quad, count);
        return outer * args.normalized.standard(row, 4 * quad, count);
    };
    auto write = [&](u64, u64 quad, Quad sum) {
        int count = quad_count(4 * quad, width);
        if (args.accumulate) sum = sum + load(float32(args.out), 4 * quad, count);
        store(float32(args.out), 4 * quad, sum, count);
    };
    fold(args.plan, {}, read, [](Quad left, Quad right) { return left + right; }, write);
}

// Layer normalisation. A row stays in the cache between the passes over it.
#include "row_threads.cuh"
#include "reduce.cuh"
#include "random.cuh"

struct LayerNorm {
    u64 rows, width;
    Floats input, residual, sum, out;
    Mask mask;
    // The bias is null for an RMS norm.
    const float *weight, *bias;
    float* statistics;
    float epsilon;
    RowThreads threads;
};

KERNEL layer_norm(LayerNorm args) {
    RowThreads threads = args.threads;
    u64 row = threads.row(), width = row < args.rows ? args.width : 0, start = row * width;
    Floats values = args.input;
    if (args.residual.data) {
        threads.for_each_quad(width, [&](u64 column, int count) {
            Quad input = load(args.input, start + column, count);
            Quad residual = load(args.residual, start + column, count);
            store(args.sum, start + column, args.mask.apply(input, row, column) + residual, count);
        });
        values = args.sum;
    }

    // Two passes, because a sum of squares would cancel under a large mean.
    float sum = 0, squares = 0;
    threads.for_each_quad(args.bias ? width : 0, [&](u64 column, int count) {
        sum += sum_of(load(values, start + column, count), count);
    });
    float mean = threads.sum(sum) / args.width;
    threads.for_each_quad(width, [&](u64 column, int count) {
        auto square = [&](float x) { return (x - mean) * (x - mean); };
        squares += sum_of(map(square, load(values, start + column, count)), count);
    });
    float inverse_std = 1 / sqrtf(threads.sum(squares) / args.width + args.epsilon);

    if (width && threads.is_leader()) {
        args.statistics[2 * row] = mean;
        args.statistics[2 * row + 1] = inverse_std;
    }
    threads.for_each_quad(width, [&](u64 column, int count) {
        auto output = [&](float x, float weight, float bias) {
            return (x - mean) * inverse_std * weight + bias;
        };
        Quad weight = load(float32(args.weight), column, count);
        Quad bias = load(float32(args.bias), column, args.bias ? count : 0);
        store(args.out, start + column, map(output, load(values, start + column, count), weight, bias), count);
    });
}

struct Normalized {
    u64 rows, width;
    Floats input;
    const float* statistics;

    __device__ Quad x_hat(u64 row, u64 column, int count) const {
        float mean = statistics[2 * row], inverse_std = statistics[2 * row + 1];
        auto standardize = [&](float x) { return (x - mean) * inverse_std; };
        return map(standardize, load(input, row * width + column, count));
    }
};

struct LayerNormBackward {
    Normalized normalized;
    Floats gradient;
    const float* weight;
    RowThreads threads;
    bool is_centred;
};

KERNEL layer_norm_backward(LayerNormBackward args) {
    RowThreads threads = args.threads;
    Normalized normalized = args.normalized;
    u64 row = threads.row(), width = row < normalized.rows ? normalized.width : 0, start = row * width;
    auto weighted = [&](u64 column, int count) {
        return load(args.gradient, start + column, count) * load(float32(args.weight), column, count);
    };

    float mean_gradient = 0, projection = 0;
    threads.for_each_quad(width, [&](u64 column, int count) {
        Quad upstream = weighted(column, count);
        mean_gradient += sum_of(upstream, count);
        projection += sum_of(upstream * normalized.x_hat(row, column, count), count);
    });
    mean_gradient = threads.sum(args.is_centred ? mean_gradient : 0) / normalized.width;
    projection = threads.sum(projection) / normalized.width;

    threads.for_each_quad(width, [&](u64 column, int count) {
        float inverse_std = normalized.statistics[2 * row + 1];
        auto downstream = [&](float upstream, float x_hat) {
            return (upstream - mean_gradient - x_hat * projection) * inverse_std;
        };
        Quad gradient = map(downstream, weighted(column, count), normalized.x_hat(row, column, count));
        store(args.gradient, start + column, gradient, count);
    });
}

struct LayerNormWeightGradient {
    ReduceLayout layout;
    Normalized normalized;
    Floats gradient;
    float* out;
    bool accumulate;
};

KERNEL layer_norm_weight_gradient(LayerNormWeightGradient args) {
    u64 width = args.normalized.width;
    auto read = [&](u64, u64 row, u64 quad) {
        int count = quad_count(4 * quad, width);
        Quad upstream = load(args.gradient, row * width + 4 * quad, count);
        return upstream * args.normalized.x_hat(row, 4 * quad, count);
    };
    auto write = [&](u64, u64 quad, Quad sum) {
        int count = quad_count(4 * quad, width);
        if (args.accumulate) sum = sum + load(float32(args.out), 4 * quad, count);
        store(float32(args.out), 4 * quad, sum, count);
    };
    reduce_middle(args.layout, {}, read, [](Quad left, Quad right) { return left + right; }, write);
}

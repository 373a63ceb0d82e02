// Layer normalisation. A row stays in the cache between the passes over it.
#include "octets.cuh"
#include "random.cuh"
#include "reduce.cuh"
#include "row_threads.cuh"

struct LayerNorm {
    u64 rows, width;
    Floats input, residual, sum, out;
    Mask mask;
    // The norm's own bias is null for an RMS norm.
    const float *input_bias, *weight, *bias;
    float* statistics;
    float epsilon;
    RowThreads threads;
};

KERNEL layer_norm(LayerNorm args) {
    RowThreads threads = args.threads;
    u64 row = threads.row(), width = row < args.rows ? args.width : 0, start = row * width;
    Floats values = args.input;
    if (args.residual.data && width) {
        Key key = args.mask.key(row);
        threads.for_each_piece<8>(width, [&](u64 column, int count) {
            StoredOctet residual = fetch_octet(args.residual, start + column, count);
            Octet input = load_octet(args.input, start + column, count);
            if (args.input_bias) input = input + load_octet(float32(args.input_bias), column, count);
            Octet sum = args.mask.apply(input, key, column) + widen(residual, args.residual.type);
            store(args.sum, start + column, sum, count);
        });
        values = args.sum;
    }

    // Two passes, because a sum of squares would cancel under a large mean.
    float sum = 0, squares = 0;
    threads.for_each_piece<8>(args.bias ? width : 0, [&](u64 column, int count) {
        sum += sum_of(load_octet(values, start + column, count), count);
    });
    float mean = threads.sum(sum) / args.width;
    threads.for_each_piece<8>(width, [&](u64 column, int count) {
        auto square = [&](float x) { return (x - mean) * (x - mean); };
        squares += sum_of(map_octets(square, load_octet(values, start + column, count)), count);
    });
    float inverse_std = 1 / sqrtf(threads.sum(squares) / args.width + args.epsilon);

    if (width && threads.is_leader()) {
        args.statistics[2 * row] = mean;
        args.statistics[2 * row + 1] = inverse_std;
    }
    threads.for_each_piece<8>(width, [&](u64 column, int count) {
        auto output = [&](float x, float weight, float bias) {
            return (x - mean) * inverse_std * weight + bias;
        };
        Octet weight = load_octet(float32(args.weight), column, count);
        Octet bias = load_octet(float32(args.bias), column, args.bias ? count : 0);
        Octet input = load_octet(values, start + column, count);
        store(args.out, start + column, map_octets(output, input, weight, bias), count);
    });
}

struct Normalized {
    u64 rows, width;
    Floats input;
    const float* statistics;

    __device__ Octet x_hat(u64 row, u64 column, int count) const {
        float mean = statistics[2 * row], inverse_std = statistics[2 * row + 1];
        auto standardize = [&](float x) { return (x - mean) * inverse_std; };
        return map_octets(standardize, load_octet(input, row * width + column, count));
    }
};

struct LayerNormBackward {
    Normalized normalized;
    Floats gradient, addend;
    const float* weight;
    RowThreads threads;
    bool is_centred;
};

KERNEL layer_norm_backward(LayerNormBackward args) {
    RowThreads threads = args.threads;
    Normalized normalized = args.normalized;
    u64 row = threads.row(), width = row < normalized.rows ? normalized.width : 0, start = row * width;
    auto weighted = [&](u64 column, int count) {
        Octet weight = load_octet(float32(args.weight), column, count);
        return load_octet(args.gradient, start + column, count) * weight;
    };

    float mean_gradient = 0, projection = 0;
    threads.for_each_piece<8>(width, [&](u64 column, int count) {
        Octet upstream = weighted(column, count);
        mean_gradient += sum_of(upstream, count);
        projection += sum_of(upstream * normalized.x_hat(row, column, count), count);
    });
    mean_gradient = threads.sum(args.is_centred ? mean_gradient : 0) / normalized.width;
    projection = threads.sum(projection) / normalized.width;

    threads.for_each_piece<8>(width, [&](u64 column, int count) {
        StoredOctet addend = fetch_octet(args.addend, start + column, args.addend.data ? count : 0);
        float inverse_std = normalized.statistics[2 * row + 1];
        auto downstream = [&](float upstream, float x_hat) {
            return (upstream - mean_gradient - x_hat * projection) * inverse_std;
        };
        Octet gradient = map_octets(downstream, weighted(column, count), normalized.x_hat(row, column, count));
        if (args.addend.data) gradient = gradient + widen(addend, args.addend.type);
        store(args.gradient, start + column, gradient, count);
    });
}

struct LayerNormWeightGradient {
    ReduceLayout layout;
    Normalized normalized;
    Floats gradient;
    Sums weight, bias;
};

// An item is an octet of the weight's gradient, and then one of the bias's.
KERNEL layer_norm_weight_gradient(LayerNormWeightGradient args) {
    using Both = Quads<4>;
    u64 width = args.normalized.width;
    auto read = [&](u64, u64 row, u64 octet) -> Both {
        int count = octet_count(8 * octet, width);
        StoredOctet stored = fetch_octet(args.gradient, row * width + 8 * octet, count);
        Octet x_hat = args.normalized.x_hat(row, 8 * octet, count);
        Octet upstream = widen(stored, args.gradient.type), scaled = upstream * x_hat;
        return {{scaled.quads[0], scaled.quads[1], upstream.quads[0], upstream.quads[1]}};
    };
    auto write = [&](u64, u64 octet, Both sums) {
        int count = octet_count(8 * octet, width);
        args.weight.write(8 * octet, {{sums.quads[0], sums.quads[1]}}, count);
        args.bias.write(8 * octet, {{sums.quads[2], sums.quads[3]}}, count);
    };
    reduce_middle(args.layout, Both{}, read, [](Both left, Both right) { return left + right; }, write);
}

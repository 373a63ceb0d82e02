// Batch norm and group norm: the passes over whole tensors. A few threads share each plane, so that
// they look up its coefficients once.
#include "functions.cuh"
#include "norm_shape.cuh"
#include "row_threads.cuh"

struct PlaneMoments {
    u64 planes, plane;
    Floats input;
    float* out;
    RowThreads threads;
};

KERNEL plane_moments(PlaneMoments args) {
    RowThreads threads = args.threads;
    u64 index = threads.row(), len = index < args.planes ? args.plane : 0, start = index * len;

    // One pass, by Chan's formula: a sum of squares would cancel under a large mean.
    float seen = 0, own_mean = 0, squares = 0;
    threads.for_each_quad(len, [&](u64 column, int count) {
        Quad values = load(args.input, start + column, count);
        float quad_mean = sum_of(values, count) / count, distance = quad_mean - own_mean;
        float share = count / (seen + count);
        auto square = [&](float x) { return (x - quad_mean) * (x - quad_mean); };
        squares += sum_of(map(square, values), count) + distance * distance * share * seen;
        own_mean += distance * share;
        seen += count;
    });
    float mean = threads.sum(own_mean * seen) / args.plane;
    squares = threads.sum(squares + (own_mean - mean) * (own_mean - mean) * seen);
    if (len && threads.is_leader()) {
        args.out[2 * index] = mean;
        args.out[2 * index + 1] = squares;
    }
}

struct NormMap {
    NormShape shape;
    const float *mean, *variance, *weight, *bias;
    float epsilon;
    RowThreads threads;
};

// This thread's plane. It is empty past the last one.
struct Plane {
    u64 index, start, len, set;
    float mean, inverse_std, weight, bias;

    __device__ explicit Plane(const NormMap& norm) {
        NormShape shape = norm.shape;
        len = norm.threads.row() < shape.planes() ? shape.plane : 0;
        index = len ? norm.threads.row() : 0;
        start = index * len;
        u64 channel = index % shape.channels;
        set = shape.set_of(index / shape.channels, channel);
        mean = norm.mean[set];
        inverse_std = 1 / sqrtf(norm.variance[set] + norm.epsilon);
        weight = norm.weight[channel];
        bias = norm.bias[channel];
    }

    __device__ Quad x_hat(Quad values) const {
        return map([&](float x) { return (x - mean) * inverse_std; }, values);
    }

    // With `fmaf` spelt out, both passes get the same bits.
    __device__ Quad z(Quad x_hat) const {
        return map([&](float x) { return fmaf(x, weight, bias); }, x_hat);
    }
};

struct Normalize {
    NormMap norm;
    Floats input, residual, out;
    Function function;
};

KERNEL normalize(Normalize args) {
    Plane plane(args.norm);
    args.norm.threads.for_each_quad(plane.len, [&](u64 column, int count) {
        u64 offset = plane.start + column;
        Quad sum = plane.z(plane.x_hat(load(args.input, offset, count)));
        if (args.residual.data) sum = sum + load(args.residual, offset, count);
        store(args.out, offset, map([&](float x) { return apply(args.function, x); }, sum), count);
    });
}

struct PlaneGradients {
    NormMap norm;
    Floats input, output, gradient;
    float *plain, *projected;
    Function function;
    bool is_activated, takes_output;
};

KERNEL plane_gradients(PlaneGradients args) {
    Plane plane(args.norm);
    RowThreads threads = args.norm.threads;
    auto activate = [&](float z) { return args.takes_output ? apply(args.function, z) : z; };
    auto differentiate = [&](float saved, float above) { return chain(args.function, saved, above); };
    float plain = 0, projected = 0;
    threads.for_each_quad(plane.len, [&](u64 column, int count) {
        u64 offset = plane.start + column;
        Quad gradient = load(args.gradient, offset, count);
        Quad x_hat = plane.x_hat(load(args.input, offset, count));
        if (args.is_activated) {
            Quad saved = args.output.data ? load(args.output, offset, count) : map(activate, plane.z(x_hat));
            gradient = map(differentiate, saved, gradient);
            store(args.gradient, offset, gradient, count);
        }
        plain += sum_of(gradient, count);
        projected += sum_of(gradient * x_hat, count);
    });
    plain = threads.sum(plain);
    projected = threads.sum(projected);
    if (plane.len && threads.is_leader()) {
        args.plain[plane.index] = plain;
        args.projected[plane.index] = projected;
    }
}

struct NormalizeBackward {
    NormMap norm;
    Floats input, gradient, out;
    // Null if the statistics do not depend on the input.
    const float *shifts, *slopes;
};

KERNEL normalize_backward(NormalizeBackward args) {
    Plane plane(args.norm);
    float shift = args.shifts ? args.shifts[plane.set] : 0;
    float slope = args.shifts ? args.slopes[plane.set] : 0;
    auto downstream = [&](float gradient, float x_hat) {
        return (gradient * plane.weight - shift - x_hat * slope) * plane.inverse_std;
    };
    args.norm.threads.for_each_quad(plane.len, [&](u64 column, int count) {
        u64 offset = plane.start + column;
        Quad gradient = load(args.gradient, offset, count);
        Quad x_hat = args.shifts ? plane.x_hat(load(args.input, offset, count)) : Quad{};
        store(args.out, offset, map(downstream, gradient, x_hat), count);
    });
}

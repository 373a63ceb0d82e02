// Batch norm and group norm: merging the planes' sums over each set.
#include "norm_shape.cuh"
#include "reduce.cuh"

// The plane at `index` in the set at `row` and `column`.
__device__ inline u64 plane_in_set(NormShape shape, u64 row, u64 index, u64 column) {
    u64 example = row * shape.set_examples + index / shape.set_channels;
    return example * shape.channels + column * shape.set_channels + index % shape.set_channels;
}

struct SetMoments {
    ReduceLayout layout;
    NormShape shape;
    const float* moments;
    float *mean, *variance;
};

// An item holds a count of planes, their mean, and the sum of their variances around that mean.
KERNEL set_moments(SetMoments args) {
    auto read = [&](u64 row, u64 index, u64 column) {
        const float* own = args.moments + 2 * plane_in_set(args.shape, row, index, column);
        return Quad{{1, own[0], own[1] / args.shape.plane, 0}};
    };
    // Chan's formula.
    auto merge = [](Quad one, Quad other) {
        float count = one[0] + other[0], share = other[0] / fmaxf(count, 1), distance = other[1] - one[1];
        float squares = one[2] + other[2] + (distance * share) * (distance * one[0]);
        return Quad{{count, one[1] + distance * share, squares, 0}};
    };
    auto write = [&](u64 row, u64 column, Quad merged) {
        u64 set = row * args.layout.inner + column;
        args.mean[set] = merged[1];
        args.variance[set] = merged[2] / args.layout.len;
    };
    reduce_middle(args.layout, {}, read, merge, write);
}

struct SetGradients {
    ReduceLayout layout;
    NormShape shape;
    const float *weight, *plain, *projected;
    float *shifts, *slopes;
};

KERNEL set_gradients(SetGradients args) {
    auto read = [&](u64 row, u64 index, u64 column) {
        u64 plane = plane_in_set(args.shape, row, index, column);
        float weight = args.weight[plane % args.shape.channels];
        return Quad{{weight * args.plain[plane], weight * args.projected[plane], 0, 0}};
    };
    auto write = [&](u64 row, u64 column, Quad sums) {
        u64 set = row * args.layout.inner + column;
        float elements = args.layout.len * args.shape.plane;
        args.shifts[set] = sums[0] / elements;
        args.slopes[set] = sums[1] / elements;
    };
    reduce_middle(args.layout, {}, read, [](Quad left, Quad right) { return left + right; }, write);
}

struct BlendRows {
    u64 count, width;
    const float* rows;
    float* out;
    float gain, keep;
};

KERNEL blend_rows(BlendRows args) {
    for_each_index(args.width, [&](u64 column) {
        float sum = 0;
        for (u64 row = 0; row < args.count; row++) sum += args.rows[row * args.width + column];
        args.out[column] = args.gain * sum + (args.keep == 0 ? 0 : args.keep * args.out[column]);
    });
}

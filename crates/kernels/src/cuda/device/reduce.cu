// Sums and maxima along one dimension.
#include "reduce.cuh"

struct Reduce {
    ReduceLayout layout;
    // In elements, whereas `layout` counts quads.
    u64 len, inner;
    Floats input, out;
    bool is_max, accumulate;
};

KERNEL reduce(Reduce args) {
    float identity = args.is_max ? -INFINITY : 0;
    auto merge = [&](float x, float y) { return !args.is_max ? x + y : x > y || isnan(x) ? x : y; };
    auto merge_quads = [&](Quad x, Quad y) { return map(merge, x, y); };
    // A quad lies along whichever dimension is contiguous.
    bool is_along_len = args.inner == 1;

    auto read = [&](u64 outer, u64 index, u64 inner) {
        u64 row = is_along_len ? 4 * index : index;
        int count = is_along_len ? quad_count(row, args.len) : quad_count(4 * inner, args.inner);
        Quad quad = load(args.input, (outer * args.len + row) * args.inner + 4 * inner, count);
#pragma unroll
        for (int place = 1; place < 4; place++) {
            if (place >= count) quad[place] = identity;
        }
        return quad;
    };
    auto write = [&](u64 outer, u64 inner, Quad result) {
        if (is_along_len) result[0] = merge(merge(result[0], result[1]), merge(result[2], result[3]));
        u64 offset = outer * args.inner + 4 * inner;
        int count = quad_count(4 * inner, args.inner);
        if (args.accumulate) result = result + load(args.out, offset, count);
        store(args.out, offset, result, count);
    };
    reduce_middle(args.layout, splat(identity), read, merge_quads, write);
}

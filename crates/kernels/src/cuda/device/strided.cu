// Copies and functions of two numbers, on strided operands.
#include "octets.cuh"

constexpr int MAX_RANK = 8;

enum class Operator : u32 {
    Left, Add, Subtract, Multiply, Divide, Equal, NotEqual, Less, LessOrEqual, Maximum, Minimum,
    Power, Where, Unless
};

struct Dimension {
    u64 size;
    u64 left_stride, right_stride, out_stride;
};

struct Combine {
    Operator operation;
    // Neighbouring threads go down a band of this many rows, as a power of two, before they go
    // along it. In a transpose, both the reads and the writes of a warp then fill whole sectors.
    u32 band_shift;
    u64 items, rank;
    // The innermost comes first.
    Dimension dimensions[MAX_RANK];
    Floats left, right, out;
};

__device__ inline float apply(Operator operation, float left, float right) {
    switch (operation) {
        case Operator::Left: return left;
        case Operator::Add: return left + right;
        case Operator::Subtract: return left - right;
        case Operator::Multiply: return left * right;
        case Operator::Divide: return left / right;
        case Operator::Equal: return left == right;
        case Operator::NotEqual: return left != right;
        case Operator::Less: return left < right;
        case Operator::LessOrEqual: return left <= right;
        case Operator::Maximum: return left > right || isnan(left) ? left : right;
        case Operator::Minimum: return left < right || isnan(left) ? left : right;
        case Operator::Power: return powf(left, right);
        case Operator::Where: return right != 0 ? left : 0;
        case Operator::Unless: return right == 0 ? left : 0;
    }
    __builtin_unreachable();
}

KERNEL combine(Combine args) {
    Dimension inner = args.dimensions[0];
    u64 quads = quads_in(inner.size);
    for_each_index(args.items, [&](u64 item) {
        u64 place = item >> args.band_shift;
        u64 row = (place / quads << args.band_shift) + (item - (place << args.band_shift));
        u64 column = place % quads * 4;

        u64 left = column * inner.left_stride;
        u64 right = column * inner.right_stride;
        u64 out = column * inner.out_stride;
#pragma unroll
        for (int axis = 1; axis < MAX_RANK && axis < args.rank; axis++) {
            Dimension dimension = args.dimensions[axis];
            u64 index = row % dimension.size;
            row /= dimension.size;
            left += index * dimension.left_stride;
            right += index * dimension.right_stride;
            out += index * dimension.out_stride;
        }
        // The last band may reach past the last row.
        if (row > 0) return;

        int count = quad_count(column, inner.size);
        Quad result = load(args.left, left, count, inner.left_stride);
        if (args.operation != Operator::Left) {
            auto function = [&](float x, float y) { return apply(args.operation, x, y); };
            result = map(function, result, load(args.right, right, count, inner.right_stride));
        }
        store(args.out, out, result, count, inner.out_stride);
    });
}

struct CombineContiguous {
    Operator operation;
    u64 len;
    Floats left, right, out;
};

KERNEL combine_contiguous(CombineContiguous args) {
    bool is_copy = args.operation == Operator::Left;
    for_each_octet(1, args.len, [&](u64, u64 offset, int count) {
        StoredOctet right = fetch_octet(args.right, offset, is_copy ? 0 : count);
        Octet result = load_octet(args.left, offset, count);
        if (!is_copy) {
            auto function = [&](float x, float y) { return apply(args.operation, x, y); };
            result = map_halves(function, result, widen(right, args.right.type));
        }
        store(args.out, offset, result, count);
    });
}

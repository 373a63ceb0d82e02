// A function of each element, and its derivative.
#include "functions.cuh"
#include "grid.cuh"

struct Unary {
    Function function;
    u64 rows, width;
    Floats input, out;
    const float* bias;
};

KERNEL unary(Unary args) {
    for_each_quad(args.rows, args.width, [&](u64 row, u64 column, int count) {
        u64 offset = row * args.width + column;
        Quad input = load(args.input, offset, count);
        if (args.bias) input = input + load(float32(args.bias), column, count);
        auto function = [&](float x) { return apply(args.function, x); };
        store(args.out, offset, map(function, input), count);
    });
}

struct UnaryBackward {
    Function function;
    u64 len;
    Floats saved, gradient;
};

KERNEL unary_backward(UnaryBackward args) {
    for_each_quad(1, args.len, [&](u64, u64 offset, int count) {
        Quad saved = load(args.saved, offset, count);
        Quad gradient = load(args.gradient, offset, count);
        auto function = [&](float x, float upstream) { return chain(args.function, x, upstream); };
        store(args.gradient, offset, map(function, saved, gradient), count);
    });
}

struct Gated {
    Function function;
    u64 len;
    Floats gate, value, out;
};

KERNEL gated(Gated args) {
    for_each_quad(1, args.len, [&](u64, u64 offset, int count) {
        Quad gate = load(args.gate, offset, count), value = load(args.value, offset, count);
        auto function = [&](float x) { return apply(args.function, x); };
        store(args.out, offset, map(function, gate) * value, count);
    });
}

struct GatedBackward {
    Function function;
    u64 len;
    Floats gate, value, gradient, value_gradient;
    bool is_from_output;
};

KERNEL gated_backward(GatedBackward args) {
    for_each_quad(1, args.len, [&](u64, u64 offset, int count) {
        Quad gate = load(args.gate, offset, count), value = load(args.value, offset, count);
        Quad upstream = load(args.gradient, offset, count);
        Quad activated = map([&](float x) { return apply(args.function, x); }, gate);
        auto downstream = [&](float x, float y, float gradient) {
            return chain(args.function, args.is_from_output ? y : x, gradient);
        };
        store(args.value_gradient, offset, upstream * activated, count);
        store(args.gradient, offset, map(downstream, gate, activated, upstream) * value, count);
    });
}

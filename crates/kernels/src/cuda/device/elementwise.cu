// Functions that are applied to each element, and their gradients.
#include "functions.cuh"

struct Unary {
    Function function;
    u64 rows, width;
    Floats input, out;
    const float* bias;
};

KERNEL unary(Unary args) {
    for_each_octet(args.rows, args.width, [&](u64 row, u64 column, int count) {
        u64 offset = row * args.width + column;
        Octet input = load_octet(args.input, offset, count);
        if (args.bias) input = input + load_octet(float32(args.bias), column, count);
        store(args.out, offset, apply(args.function, input), count);
    });
}

struct UnaryBackward {
    Function function;
    u64 len;
    Floats saved, gradient;
};

KERNEL unary_backward(UnaryBackward args) {
    for_each_octet(1, args.len, [&](u64, u64 offset, int count) {
        StoredOctet saved = fetch_octet(args.saved, offset, count);
        Octet gradient = load_octet(args.gradient, offset, count);
        store(args.gradient, offset, chain(args.function, widen(saved, args.saved.type), gradient), count);
    });
}

struct Gated {
    Function function;
    u64 len;
    Floats gate, value, out;
};

KERNEL gated(Gated args) {
    for_each_octet(1, args.len, [&](u64, u64 offset, int count) {
        StoredOctet value = fetch_octet(args.value, offset, count);
        Octet activated = apply(args.function, load_octet(args.gate, offset, count));
        store(args.out, offset, activated * widen(value, args.value.type), count);
    });
}

struct GatedBackward {
    Function function;
    u64 len;
    Floats gate, value, gradient, value_gradient;
    bool is_from_output;
};

KERNEL gated_backward(GatedBackward args) {
    for_each_octet(1, args.len, [&](u64, u64 offset, int count) {
        StoredOctet value = fetch_octet(args.value, offset, count);
        StoredOctet gradient = fetch_octet(args.gradient, offset, count);
        Octet gate = load_octet(args.gate, offset, count), activated = apply(args.function, gate);
        Octet upstream = widen(gradient, args.gradient.type);
        store(args.value_gradient, offset, upstream * activated, count);
        if (args.is_from_output) gate = activated;
        Octet downstream = chain(args.function, gate, upstream) * widen(value, args.value.type);
        store(args.gradient, offset, downstream, count);
    });
}

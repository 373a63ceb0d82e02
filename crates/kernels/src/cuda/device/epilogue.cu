// What follows a matrix product, in one pass: bias, activation, dropout and a residual.
#include "functions.cuh"
#include "random.cuh"
#include "reduce.cuh"

// Up to three values, one for each group of `width` columns. No octet lies in two groups.
template <class Value>
struct ByColumn {
    u64 width;
    Value first, second, third;

    // The value of the group that `column` is in. Makes `column` count from that group's start.
    __device__ Value find(u64& column) const {
        Value found = first;
        if (column >= width) found = second, column -= width;
        if (column >= width) found = third, column -= width;
        return found;
    }
};

struct Epilogue {
    u64 rows, width;
    Floats input, residual, out;
    ByColumn<const float*> biases;
    Mask mask;
    Function function;
    bool has_function;
};

KERNEL epilogue(Epilogue args) {
    for_each_octet(args.rows, args.width, [&](u64 row, u64 column, int count) {
        u64 offset = row * args.width + column, in_bias = column;
        StoredOctet input = fetch_octet(args.input, offset, count);
        StoredOctet residual = fetch_octet(args.residual, offset, args.residual.data ? count : 0);
        const float* bias = args.biases.find(in_bias);
        Key key = args.mask.key(row);

        Octet values = widen(input, args.input.type);
        if (bias) values = values + load_octet(float32(bias), in_bias, count);
        if (args.has_function) values = apply(args.function, values);
        values = args.mask.apply(values, key, column);
        if (args.residual.data) values = values + widen(residual, args.residual.type);
        store(args.out, offset, values, count);
    });
}

struct EpilogueBackward {
    ReduceLayout layout;
    u64 width;
    Floats incoming, saved, out;
    const float* saved_bias;
    ByColumn<Sums> bias_gradients;
    Mask mask;
    Function function;
};

// The threads that sum the columns also write each element's gradient.
KERNEL epilogue_backward(EpilogueBackward args) {
    auto read = [&](u64, u64 row, u64 octet) {
        u64 column = 8 * octet, offset = row * args.width + column;
        int count = octet_count(column, args.width);
        StoredOctet incoming = fetch_octet(args.incoming, offset, count);
        StoredOctet saved = fetch_octet(args.saved, offset, args.saved.data ? count : 0);
        Key key = args.mask.key(row);

        Octet gradient = args.mask.apply(widen(incoming, args.incoming.type), key, column);
        if (args.saved.data) {
            Octet at = widen(saved, args.saved.type);
            if (args.saved_bias) at = at + load_octet(float32(args.saved_bias), column, count);
            gradient = chain(args.function, at, gradient);
        }
        if (args.out.data) store(args.out, offset, gradient, count);
        return gradient;
    };
    auto write = [&](u64, u64 octet, Octet sums) {
        u64 column = 8 * octet;
        int count = octet_count(column, args.width);
        Sums target = args.bias_gradients.find(column);
        target.write(column, sums, count);
    };
    reduce_middle(args.layout, Octet{}, read, [](Octet left, Octet right) { return left + right; }, write);
}

// Functions of one number, and their derivatives.
#include "grid.cuh"

enum class Formula : u32 {
    Affine, Relu, LeakyRelu, Sigmoid, Tanh, Gelu, Silu, Softplus, Exp, Log, Sqrt, Abs, Power
};

struct Function {
    Formula formula;
    float constants[2];
};

// The standard normal distribution. `erfc` keeps the digits that `1 + erf` loses on the left.
__device__ inline float normal_cdf(float x) { return 0.5f * erfcf(x * -0.70710678f); }
__device__ inline float normal_density(float x) { return 0.39894228f * expf(-0.5f * x * x); }

__device__ inline float apply(Function function, float x) {
    auto [first, second] = function.constants;
    switch (function.formula) {
        case Formula::Affine: return x * first + second;
        case Formula::Relu: return x < 0 ? 0 : x;
        case Formula::LeakyRelu: return x > 0 ? x : x * first;
        case Formula::Sigmoid: return sigmoid(x);
        case Formula::Tanh: return tanhf(x);
        case Formula::Gelu: return x * normal_cdf(x);
        case Formula::Silu: return x * sigmoid(x);
        case Formula::Softplus: return fmaxf(x, 0) + log1pf(expf(-fabsf(x)));
        case Formula::Exp: return expf(x);
        case Formula::Log: return logf(x);
        case Formula::Sqrt: return sqrtf(x);
        case Formula::Abs: return fabsf(x);
        case Formula::Power: return powf(x, first);
    }
    __builtin_unreachable();
}

// `saved` is the output for some formulas and the input for the others, as the contract says.
__device__ inline float chain(Function function, float saved, float gradient) {
    float first = function.constants[0];
    switch (function.formula) {
        case Formula::Affine: return gradient * first;
        case Formula::Relu: return saved <= 0 ? 0 : gradient;
        case Formula::LeakyRelu: return saved > 0 ? gradient : gradient * first;
        case Formula::Sigmoid: return gradient * saved * (1 - saved);
        case Formula::Tanh: return gradient * (1 - saved * saved);
        case Formula::Gelu: return gradient * (normal_cdf(saved) + saved * normal_density(saved));
        case Formula::Silu: return gradient * sigmoid(saved) * (1 + saved * (1 - sigmoid(saved)));
        case Formula::Softplus: return gradient * sigmoid(saved);
        case Formula::Exp: return gradient * saved;
        case Formula::Log: return gradient / saved;
        case Formula::Sqrt: return gradient / (2 * saved);
        case Formula::Abs: return gradient * (saved > 0 ? 1 : saved < 0 ? -1 : saved);
        case Formula::Power: return first == 0 ? 0 : gradient * first * powf(saved, first - 1);
    }
    __builtin_unreachable();
}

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

// Functions of one number, and their derivatives.
#pragma once

#include "octets.cuh"

enum class Formula : u32 {
    Affine, Relu, LeakyRelu, Sigmoid, Tanh, Gelu, Silu, Softplus, Exp, Log, Sqrt, Abs, Power,
    Divide, Clamp, Sin, Cos, Tan, Square, Rsqrt, Reciprocal, Sign, Floor, Ceil, Round, Erf, Log1p,
    Expm1, Log2, LogSigmoid, Elu, GeluTanh
};

struct Function {
    Formula formula;
    float constants[2];
};

// The standard normal distribution. `erfc` keeps the digits that `1 + erf` loses on the left.
__device__ inline float normal_cdf(float x) { return 0.5f * erfcf(x * -0.70710678f); }
__device__ inline float normal_density(float x) { return 0.39894228f * expf(-0.5f * x * x); }

// The tanh form of GELU is `x * sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x * x))`.
constexpr float GELU_LINEAR = 1.5957692f, GELU_CUBIC = 0.044715f * GELU_LINEAR;

__device__ inline float gelu_gate(float x) {
    return sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x * x));
}

// The sine of `x` plus some quarter turns. `sinf` needs local memory for large angles, so the angle
// is reduced in float64 here, which is accurate up to about 1e15.
__device__ inline float sine(float x, u32 quarter_turns = 0) {
    double whole = rint(x * 0.6366197723675814);
    double rest = fma(whole, -6.123233995736766e-17, fma(whole, -1.5707963267948966, double(x)));
    float half_turns = float(rest) * 0.31830989f;
    quarter_turns += u32(static_cast<long long>(whole));
    float value = quarter_turns & 1 ? cospif(half_turns) : sinpif(half_turns);
    return quarter_turns & 2 ? -value : value;
}

__device__ inline float cosine(float x) { return sine(x, 1); }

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
        case Formula::Divide: return x / first;
        case Formula::Clamp: return isnan(x) ? x : fminf(fmaxf(x, first), second);
        case Formula::Sin: return sine(x);
        case Formula::Cos: return cosine(x);
        case Formula::Tan: return sine(x) / cosine(x);
        case Formula::Square: return x * x;
        case Formula::Rsqrt: return 1 / sqrtf(x);
        case Formula::Reciprocal: return 1 / x;
        case Formula::Sign: return (x > 0) - (x < 0);
        case Formula::Floor: return floorf(x);
        case Formula::Ceil: return ceilf(x);
        case Formula::Round: return rintf(x);
        case Formula::Erf: return erff(x);
        case Formula::Log1p: return log1pf(x);
        case Formula::Expm1: return expm1f(x);
        case Formula::Log2: return log2f(x);
        case Formula::LogSigmoid: return fminf(x, 0) - log1pf(expf(-fabsf(x)));
        case Formula::Elu: return x > 0 ? x : first * expm1f(x);
        case Formula::GeluTanh: return x * gelu_gate(x);
    }
    __builtin_unreachable();
}

// `saved` is the output for some formulas and the input for the others, as the contract says.
__device__ inline float chain(Function function, float saved, float gradient) {
    auto [first, second] = function.constants;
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
        case Formula::Divide: return gradient / first;
        case Formula::Clamp: {
            bool is_at_bound = isfinite(saved) && (saved == first || saved == second);
            return saved >= first && saved <= second && !is_at_bound ? gradient : 0;
        }
        case Formula::Sin: return gradient * cosine(saved);
        case Formula::Cos: return gradient * -sine(saved);
        case Formula::Tan: return gradient / (cosine(saved) * cosine(saved));
        case Formula::Square: return gradient * 2 * saved;
        case Formula::Rsqrt: return gradient * (-0.5f * saved * saved * saved);
        case Formula::Reciprocal: return gradient * (-saved * saved);
        case Formula::Sign:
        case Formula::Floor:
        case Formula::Ceil:
        case Formula::Round: return 0;
        case Formula::Erf: return gradient * 1.1283792f * expf(-saved * saved);
        case Formula::Log1p: return gradient / (1 + saved);
        case Formula::Expm1: return gradient * expf(saved);
        case Formula::Log2: return gradient * 1.442695f / saved;
        case Formula::LogSigmoid: return gradient * sigmoid(-saved);
        case Formula::Elu: return saved > 0 ? gradient : gradient * first * expf(saved);
        case Formula::GeluTanh: {
            float gate = gelu_gate(saved), slope = GELU_LINEAR + 3 * GELU_CUBIC * saved * saved;
            return gradient * gate * (1 + saved * (1 - gate) * slope);
        }
    }
    __builtin_unreachable();
}

__device__ inline Octet apply(Function function, Octet octet) {
    return map_halves([&](float x) { return apply(function, x); }, octet);
}

__device__ inline Octet chain(Function function, Octet saved, Octet gradient) {
    return map_halves([&](float x, float upstream) { return chain(function, x, upstream); }, saved, gradient);
}

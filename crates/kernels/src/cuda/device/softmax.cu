// Softmax cross-entropy, a tile of classes at a time.
#include "reduce.cuh"

// The fields of a row's running state, which is one quad.
enum { LARGEST, SUM, TARGET_LOGIT, BEST_CLASS };

struct Smoothing {
    float from_label, per_class;
};

struct LogitTile {
    u64 rows, classes;
    float* logits;
    const float* bias;
    const u32* labels;
    u32 first_class;
    Smoothing smoothing;

    __device__ Quad read(u64 row, u64 column, int count) const {
        Quad quad = load(float32(logits), row * classes + column, count);
        return bias ? quad + load(float32(bias), column, count) : quad;
    }
};

__device__ inline Quad load_state(const float* running, u64 row) {
    return load(float32(running), 4 * row, 4);
}

// A logit of minus infinity gives zero, even if the largest logit is minus infinity too.
__device__ inline float shifted_exp(float logit, float largest) {
    return logit == -INFINITY ? 0 : expf(logit - largest);
}

// A NaN never becomes the largest logit. It makes the sum NaN, and so the loss.
__device__ inline Quad merge_states(Quad left, Quad right) {
    bool is_earlier = __float_as_uint(left[BEST_CLASS]) < __float_as_uint(right[BEST_CLASS]);
    bool left_wins = left[LARGEST] == right[LARGEST] ? is_earlier : left[LARGEST] > right[LARGEST];
    Quad winner = left_wins ? left : right, loser = left_wins ? right : left;
    winner[SUM] += loser[SUM] * shifted_exp(loser[LARGEST], winner[LARGEST]);
    winner[TARGET_LOGIT] += loser[TARGET_LOGIT];
    return winner;
}

struct SoftmaxTile {
    ReduceLayout layout;
    LogitTile tile;
    float* running;
};

KERNEL softmax_tile(SoftmaxTile args) {
    LogitTile tile = args.tile;
    auto no_classes = [](u32 best) { return Quad{{-INFINITY, 0, 0, __uint_as_float(best)}}; };

    auto read = [&](u64 row, u64 index, u64) {
        int count = quad_count(4 * index, tile.classes);
        u32 first_class = tile.first_class + 4 * index;
        Quad logits = tile.read(row, 4 * index, count), state = no_classes(first_class);
        // Without smoothing, a logit of minus infinity must not make the loss NaN.
        if (tile.smoothing.per_class != 0) {
            float sum = logits[0] + logits[1] + logits[2] + logits[3];
            state[TARGET_LOGIT] = tile.smoothing.per_class * sum;
        }
#pragma unroll
        for (int place = 0; place < 4; place++) {
            if (place >= count) logits[place] = -INFINITY;
            if (logits[place] > state[LARGEST]) {
                state[LARGEST] = logits[place];
                state[BEST_CLASS] = __uint_as_float(first_class + place);
            }
        }
#pragma unroll
        for (float logit : logits.values) state[SUM] += shifted_exp(logit, state[LARGEST]);
        return state;
    };
    auto write = [&](u64 row, u64, Quad state) {
        Quad earlier = tile.first_class ? load_state(args.running, row) : no_classes(NONE);
        state = merge_states(earlier, state);
        // A label before the tile wraps round to a column past it.
        u32 column = tile.labels[row] - tile.first_class;
        if (column < tile.classes) {
            state[TARGET_LOGIT] += (1 - tile.smoothing.from_label) * tile.read(row, column, 1)[0];
        }
        store(float32(args.running), 4 * row, state, 4);
    };
    auto merge = [](Quad left, Quad right) { return merge_states(left, right); };
    reduce_middle(args.layout, no_classes(NONE), read, merge, write);
}

struct SoftmaxTotals {
    ReduceLayout layout;
    const float* running;
    const u32* labels;
    const float* weights;
    float* totals;
};

KERNEL softmax_totals(SoftmaxTotals args) {
    auto read = [&](u64, u64 row, u64) -> Quad {
        u32 label = args.labels[row];
        if (label == NONE) return {};
        Quad state = load_state(args.running, row);
        float loss = state[LARGEST] - state[TARGET_LOGIT] + logf(state[SUM]);
        bool is_right = __float_as_uint(state[BEST_CLASS]) == label;
        return {{args.weights ? loss * args.weights[row] : loss, float(is_right)}};
    };
    auto write = [&](u64, u64, Quad totals) { store(float32(args.totals), 0, totals, 2); };
    reduce_middle(args.layout, {}, read, [](Quad left, Quad right) { return left + right; }, write);
}

struct SoftmaxGradient {
    LogitTile tile;
    const float *running, *weights, *scale;
};

KERNEL softmax_gradient(SoftmaxGradient args) {
    LogitTile tile = args.tile;
    for_each_quad(tile.rows, tile.classes, [&](u64 row, u64 column, int count) {
        u32 label = tile.labels[row];
        Quad gradient = {};
        if (label != NONE) {
            Quad logits = tile.read(row, column, count), state = load_state(args.running, row);
            float factor = args.weights ? args.weights[row] * *args.scale : *args.scale;
            float inverse_sum = 1 / state[SUM];
#pragma unroll
            for (int place = 0; place < 4; place++) {
                float probability = shifted_exp(logits[place], state[LARGEST]) * inverse_sum;
                bool is_label = tile.first_class + column + place == label;
                float target = tile.smoothing.per_class + (is_label ? 1 - tile.smoothing.from_label : 0);
                gradient[place] = (probability - target) * factor;
            }
        }
        store(float32(tile.logits), row * tile.classes + column, gradient, count);
    });
}

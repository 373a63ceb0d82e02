// What attention needs around its matrix products: moving heads to and from padded matrices, and
// the softmax with its dropout.
#include "row_threads.cuh"
#include "random.cuh"

constexpr u32 MAX_SEQUENCES = 192;

struct Sequence {
    u32 first_query, queries, first_key, keys;
};

// Matrices in scratch space are `[sequences, heads, rows, columns]`, padded with zeros.
struct Group {
    Sequence sequences[MAX_SEQUENCES];
    u32 sequence_count, first_head, heads, all_heads, head_width;
    // The tile of queries starts at this position of each sequence.
    u32 first_position, query_rows, key_rows;
};

struct MoveHeads {
    Group group;
    Floats packed, padded;
    bool are_keys, is_padding;
};

KERNEL move_heads(MoveHeads args) {
    u32 rows = args.are_keys ? args.group.key_rows : args.group.query_rows;
    u64 matrices = u64(args.group.sequence_count) * args.group.heads, width = args.group.head_width;
    for_each_quad(matrices * rows, width, [&](u64 row, u64 column, int count) {
        u64 matrix = row / rows, head = args.group.first_head + matrix % args.group.heads;
        Sequence sequence = args.group.sequences[matrix / args.group.heads];
        u64 position = row % rows + (args.are_keys ? 0 : args.group.first_position);
        bool exists = position < (args.are_keys ? sequence.keys : sequence.queries);
        u64 token = position + (args.are_keys ? sequence.first_key : sequence.first_query);
        u64 packed = (token * args.group.all_heads + head) * width + column;
        u64 padded = row * width + column;
        if (args.is_padding) {
            store(args.padded, padded, load(args.packed, packed, exists ? count : 0), count);
        } else if (exists) {
            store(args.packed, packed, load(args.padded, padded, count), count);
        }
    });
}

struct AttentionSoftmax {
    Group group;
    const float* scores;
    // The gradients of the attention weights. Null in the forward pass.
    const float* gradients;
    // Receive the probabilities after dropout, and the gradients of the scores. In float32 these
    // alias `scores` and `gradients`.
    Floats weights, score_gradients;
    Mask mask;
    float score_scale;
    RowThreads threads;
    bool is_causal;
};

KERNEL attention_softmax(AttentionSoftmax args) {
    RowThreads threads = args.threads;
    u64 row = threads.row(), matrix = row / args.group.query_rows;
    bool has_row = matrix / args.group.heads < args.group.sequence_count;
    Sequence sequence = args.group.sequences[has_row ? matrix / args.group.heads : 0];
    u32 head = args.group.first_head + matrix % args.group.heads, all_heads = args.group.all_heads;
    u64 position = args.group.first_position + row % args.group.query_rows;
    u64 later = args.is_causal ? sequence.queries - 1 - position : 0;
    bool sees_keys = has_row && position < sequence.queries && later < sequence.keys;
    u64 visible = sees_keys ? sequence.keys - later : 0;
    u64 width = has_row ? args.group.key_rows : 0, start = row * width;

    auto read_scores = [&](u64 column, int count) {
        Quad scores = load(float32(args.scores), start + column, 4);
#pragma unroll
        for (int place = 1; place < 4; place++) {
            if (place >= count) scores[place] = -INFINITY;
        }
        return scores;
    };
    float largest = -INFINITY;
    threads.for_each_quad(visible, [&](u64 column, int count) {
        Quad scores = read_scores(column, count);
        largest = fmaxf(largest, fmaxf(fmaxf(scores[0], scores[1]), fmaxf(scores[2], scores[3])));
    });
    largest = threads.merge(largest, [](float x, float y) { return fmaxf(x, y); });

    auto read_exps = [&](u64 column, int count) {
        auto exp_of = [&](float score) { return expf((score - largest) * args.score_scale); };
        return map(exp_of, read_scores(column, count));
    };
    auto drop_out = [&](Quad quad, u64 column) {
        return args.mask.apply(quad, sequence.first_query + position, column * all_heads + head, all_heads);
    };
    float sum = 0, weighted_sum = 0;
    threads.for_each_quad(visible, [&](u64 column, int count) {
        Quad exps = read_exps(column, count);
        sum += sum_of(exps, count);
        if (args.gradients) {
            Quad gradients = load(float32(args.gradients), start + column, 4);
            weighted_sum += sum_of(drop_out(exps, column) * gradients, count);
        }
    });
    float inverse_sum = 1 / threads.sum(sum);
    weighted_sum = threads.sum(weighted_sum) * inverse_sum;

    threads.for_each_quad(width, [&](u64 column, int) {
        Quad weights = {}, score_gradients = {};
        if (column < visible) {
            Quad probabilities = read_exps(column, quad_count(column, visible)) * splat(inverse_sum);
            weights = drop_out(probabilities, column);
            if (args.gradients) {
                auto chain = [&](float probability, float weight, float gradient) {
                    return (weight * gradient - probability * weighted_sum) * args.score_scale;
                };
                Quad gradients = load(float32(args.gradients), start + column, 4);
                score_gradients = map(chain, probabilities, weights, gradients);
            }
        }
        store(args.weights, start + column, weights, 4);
        if (args.gradients) store(args.score_gradients, start + column, score_gradients, 4);
    });
}

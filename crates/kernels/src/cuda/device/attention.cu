// What attention needs around its matrix products: moving heads to and from padded matrices, and
// the softmax with its bias and dropout. One query's products with a cache are here too.
#include "row_threads.cuh"
#include "random.cuh"

constexpr u32 MAX_SEQUENCES = 192;

struct Sequence {
    u32 number, first_query, queries, first_key, keys;
};

// Matrices in scratch space are `[sequences, heads, rows, columns]`, padded with zeros.
struct Group {
    Sequence sequences[MAX_SEQUENCES];
    u32 sequence_count, first_head, heads, all_heads, per_key_head, head_width;
    // The tile of queries starts at this position of each sequence.
    u32 first_position, query_rows, key_rows;
    u32 window;
    bool is_causal;
};

struct Span {
    u64 start, end;
};

// The keys that the query at `position` sees. Padding sees none.
__device__ inline Span visible_keys(Sequence sequence, u64 position, u32 window, bool is_causal) {
    if (position >= sequence.queries) return {0, 0};
    long long keys = sequence.keys, own = keys - (long long)(sequence.queries - position);
    long long start = own + 1 - window, end = own + (is_causal ? 1 : window);
    return {u64(max(start, 0ll)), u64(min(max(end, 0ll), keys))};
}

struct Bias {
    // Null for no bias.
    float* values;
    u64 sequence_stride, head_stride, row_stride;
    bool is_by_position;
};

__device__ inline u64 row_start(Bias bias, Sequence sequence, u64 head, u64 position) {
    u64 row = position + (bias.is_by_position ? sequence.keys - sequence.queries : 0);
    return sequence.number * bias.sequence_stride + head * bias.head_stride + row * bias.row_stride;
}

struct MoveHeads {
    Group group;
    Floats packed, padded;
    bool are_keys, is_padding;
};

KERNEL move_heads(MoveHeads args) {
    u32 rows = args.are_keys ? args.group.key_rows : args.group.query_rows;
    u64 matrices = u64(args.group.sequence_count) * args.group.heads, width = args.group.head_width;
    u32 sharing = args.are_keys ? args.group.per_key_head : 1, all_heads = args.group.all_heads / sharing;
    for_each_quad(matrices * rows, width, [&](u64 row, u64 column, int count) {
        u64 matrix = row / rows;
        u32 head = args.group.first_head + matrix % args.group.heads;
        Sequence sequence = args.group.sequences[matrix / args.group.heads];
        u64 position = row % rows + (args.are_keys ? 0 : args.group.first_position);
        bool exists = position < (args.are_keys ? sequence.keys : sequence.queries);
        u64 token = position + (args.are_keys ? sequence.first_key : sequence.first_query);
        u64 packed = (token * all_heads + head / sharing) * width + column;
        u64 padded = row * width + column;
        if (args.is_padding) {
            store(args.padded, padded, load(args.packed, packed, exists ? count : 0), count);
        } else if (exists && (head % sharing == 0 || head == args.group.first_head)) {
            // The first of the heads that share a key adds them up, and what an earlier group left.
            Quad sum = load(args.padded, padded, count);
            u32 end = min(head - head % sharing + sharing, args.group.first_head + args.group.heads);
            for (u32 next = 1; head + next < end; next++) {
                sum = sum + load(args.padded, padded + next * width * rows, count);
            }
            if (head % sharing) sum = sum + load(args.packed, packed, count);
            store(args.packed, packed, sum, count);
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
    Bias bias;
    float score_scale;
    RowThreads threads;
};

KERNEL attention_softmax(AttentionSoftmax args) {
    RowThreads threads = args.threads;
    u64 row = threads.row(), matrix = row / args.group.query_rows;
    bool has_row = matrix / args.group.heads < args.group.sequence_count;
    Sequence sequence = args.group.sequences[has_row ? matrix / args.group.heads : 0];
    u32 head = args.group.first_head + matrix % args.group.heads, all_heads = args.group.all_heads;
    u64 position = args.group.first_position + row % args.group.query_rows;
    Span seen = visible_keys(sequence, position, args.group.window, args.group.is_causal);
    u64 visible = has_row ? seen.end : 0;
    u64 width = has_row ? args.group.key_rows : 0, start = row * width;
    // With a bias, the scores are scaled before it is added.
    bool has_bias = args.bias.values;
    float softmax_scale = has_bias ? 1 : args.score_scale;
    u64 bias_start = row_start(args.bias, sequence, head, position);

    auto read_scores = [&](u64 column, int count) {
        Quad scores = load(float32(args.scores), start + column, 4);
        if (has_bias) {
            Quad bias = load(float32(args.bias.values), bias_start + column, count);
            scores = scores * splat(args.score_scale) + bias;
        }
#pragma unroll
        for (int place = 0; place < 4; place++) {
            if (place >= count || column + place < seen.start) scores[place] = -INFINITY;
        }
        return scores;
    };
    float largest = -INFINITY;
    threads.for_each_quad(visible, [&](u64 column, int count) {
        Quad scores = read_scores(column, count);
        largest = fmaxf(largest, fmaxf(fmaxf(scores[0], scores[1]), fmaxf(scores[2], scores[3])));
    });
    largest = threads.merge(largest, [](float x, float y) { return fmaxf(x, y); });
    // A bias may hide every key. The weights are then zero, unless a score is NaN.
    bool is_all_hidden = has_bias && largest == -INFINITY;
    if (is_all_hidden) largest = 0;

    auto read_exps = [&](u64 column, int count) {
        auto exp_of = [&](float score) { return expf((score - largest) * softmax_scale); };
        return map(exp_of, read_scores(column, count));
    };
    Key key = visible ? args.mask.key(sequence.first_query + position) : Key{};
    auto drop_out = [&](Quad quad, u64 column) {
        return args.mask.apply(quad, key, column * all_heads + head, all_heads);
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
    sum = threads.sum(sum);
    float inverse_sum = is_all_hidden ? 0 : 1 / sum;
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

struct AttentionBiasGradient {
    Group group;
    // These include the scale, which the bias does not have.
    Floats score_gradients;
    Bias out;
    float score_scale;
};

// A thread adds up all that the group has for one element of the bias, in a fixed order.
KERNEL attention_bias_gradient(AttentionBiasGradient args) {
    u32 sequences = args.group.sequence_count, heads = args.group.heads;
    u32 rows = args.group.query_rows, keys = args.group.key_rows;
    // The sizes that are left once the broadcast dimensions are summed.
    u32 own_sequences = args.out.sequence_stride ? sequences : 1;
    u32 own_heads = args.out.head_stride ? heads : 1, own_rows = args.out.row_stride ? rows : 1;
    for_each_index(u64(own_sequences) * own_heads * own_rows * keys, [&](u64 index) {
        u64 column = index % keys, rest = index / keys;
        u32 first_row = rest % own_rows, first_head = rest / own_rows % own_heads;
        float sum = 0, *target = nullptr;
        for (u32 place = rest / own_rows / own_heads; place < sequences; place += own_sequences) {
            Sequence sequence = args.group.sequences[place];
            for (u32 head = first_head; head < heads && column < sequence.keys; head += own_heads) {
                for (u32 row = first_row; row < rows; row += own_rows) {
                    u64 position = u64(args.group.first_position) + row;
                    if (position >= sequence.queries) break;
                    u64 score = ((u64(place) * heads + head) * rows + row) * keys + column;
                    sum += load(args.score_gradients, score, 1)[0];
                    u64 start = row_start(args.out, sequence, args.group.first_head + head, position);
                    target = args.out.values + start + column;
                }
            }
        }
        if (target) *target += sum / args.score_scale;
    });
}

// For a group whose tiles have one query. The scores are `[sequences, heads, keys]`.
struct Cached {
    Group group;
    Floats like_queries, like_keys;
    float* scores;
    RowThreads threads;
};

// Where one matrix of the group lies in the packed views.
struct CachedHead {
    bool has_query;
    Span seen;
    u64 query, first_key, key_stride;
};

__device__ __forceinline__ CachedHead cached_head(const Group& group, u64 matrix) {
    bool exists = matrix / group.heads < group.sequence_count;
    Sequence sequence = group.sequences[exists ? matrix / group.heads : 0];
    u64 head = group.first_head + matrix % group.heads, width = group.head_width;
    u64 position = exists ? group.first_position : sequence.queries;
    u64 key_stride = group.all_heads / group.per_key_head * width;
    return {position < sequence.queries, visible_keys(sequence, position, group.window, group.is_causal),
            ((sequence.first_query + position) * group.all_heads + head) * width,
            sequence.first_key * key_stride + head / group.per_key_head * width, key_stride};
}

// A row of threads makes one score.
KERNEL cached_scores(Cached args) {
    RowThreads threads = args.threads;
    u64 row = threads.row(), key = row % args.group.key_rows;
    CachedHead head = cached_head(args.group, row / args.group.key_rows);
    bool is_seen = head.seen.start <= key && key < head.seen.end;
    float sum = 0;
    threads.for_each_quad(is_seen ? args.group.head_width : 0, [&](u64 column, int count) {
        Quad keys = load(args.like_keys, head.first_key + key * head.key_stride + column, count);
        sum += sum_of(load(args.like_queries, head.query + column, count) * keys, count);
    });
    sum = threads.sum(sum);
    if (is_seen && threads.is_leader()) args.scores[row] = sum;
}

// A row of threads makes one quad of the output, from the weights that the softmax left.
KERNEL cached_mixture(Cached args) {
    RowThreads threads = args.threads;
    u64 quads = quads_in(args.group.head_width), matrix = threads.row() / quads;
    u64 column = threads.row() % quads * 4;
    int count = quad_count(column, args.group.head_width);
    CachedHead head = cached_head(args.group, matrix);
    Quad sum = {};
    for (u64 key = head.seen.start + threadIdx.x % threads.size; key < head.seen.end; key += threads.size) {
        Quad values = load(args.like_keys, head.first_key + key * head.key_stride + column, count);
        sum = sum + values * splat(args.scores[matrix * args.group.key_rows + key]);
    }
    sum = map([&](float part) { return threads.sum(part); }, sum);
    if (head.has_query && threads.is_leader()) store(args.like_queries, head.query + column, sum, count);
}

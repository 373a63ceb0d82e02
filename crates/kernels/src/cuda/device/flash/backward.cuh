// The backward pass. Both kernels compute the probabilities again, so that neither needs atomics.
//
// A score's gradient is its probability times its probability's gradient less the row's level. The
// level is the mean of those gradients under the probabilities, which equals `incoming · out`.
#pragma once

#include "work.cuh"

constexpr int BACKWARD_COLUMNS = 32;
using BackwardStep = Step<BACKWARD_COLUMNS>;

struct Backward {
    Inputs inputs;
    Matrix out, incoming, query_gradient, key_gradient, value_gradient;
    const float* log_sums;
    // The queries' kernel writes these, and the keys' kernel reads them.
    float* levels;
};

// The four lanes of a row each take a quarter of it.
INLINE float dot_rows(Matrix left, Matrix right, u32 row) {
    float sum = 0;
    auto add = [&](u32 x, u32 y) {
        sum += widen(u16(x), TYPE) * widen(u16(y), TYPE);
        sum += widen(u16(x >> 16), TYPE) * widen(u16(y >> 16), TYPE);
    };
#pragma unroll
    for (int chunk = 0; chunk < ROW_CHUNKS; chunk += 4) {
        uint4 x = __ldg(left.chunk(row, chunk + lane() % 4)), y = __ldg(right.chunk(row, chunk + lane() % 4));
        add(x.x, y.x), add(x.y, y.y), add(x.z, y.z), add(x.w, y.w);
    }
    return sum_row(sum);
}

FLASH_KERNEL(WIDTH == 128 ? 2 : 3) flash_backward_queries(Backward args) {
    const Inputs& in = args.inputs;
    Work work = find_work(in.query_side, in.key_side, in.sequences, true);
    if (!work.rows) return;
    u32 head = blockIdx.y, key_head = head / in.per_key_head;
    float to_exponent = in.scale * LOG2_E;

    OwnRows<true> queries = {BackwardStep::STAGE_BYTES}, incoming = {queries.tile + OWN_TILE_BYTES};
    fetch_tile<BLOCK_ROWS>(queries.tile, in.queries.from(work.first_row, head), work.rows);
    fetch_tile<BLOCK_ROWS>(incoming.tile, args.incoming.from(work.first_row, head), work.rows);
    uint2 dropout_keys[2] = {};
    float log_sums[2], levels[2];
#pragma unroll
    for (int half = 0; half < 2; half++) {
        u32 row = work.first_row + min(row_of_lane(half), work.rows - 1);
        if (in.drops()) dropout_keys[half] = in.dropout_key(row);
        log_sums[half] = args.log_sums[in.per_query(head, row)];
        levels[half] = dot_rows(args.incoming.from(0, head), args.out.from(0, head), row);
        if (first_column_of_lane() == 0 && row_of_lane(half) < work.rows) {
            args.levels[in.per_query(head, row)] = levels[half];
        }
    }

    Sums<WIDTH> for_queries;
    auto fetch = [&](auto step) { step.fetch(work, in.keys, in.values, key_head); };
    auto begin = [&] { queries.hold(), incoming.hold(); };
    for_each_step<BACKWARD_COLUMNS>(work, 1, fetch, begin, [&](auto step) {
        auto scores = times_transposed<BACKWARD_COLUMNS>(queries, step.tile(0));
        auto gradients = times_transposed<BACKWARD_COLUMNS>(incoming, step.tile(1));
        work.hide(scores, step.column);
        if (in.drops()) {
            u32 first_key = step.column + first_column_of_lane();
            gradients.for_each([&](float& gradient, int half, int column) {
                bool is_kept = in.is_kept(dropout_keys[half], first_key + column, head);
                gradient = is_kept ? gradient * in.mask.scale : 0;
            });
        }
        gradients.for_each([&](float& gradient, int half, int column) {
            float probability = power_of_two(fmaf(scores.at(half, column), to_exponent, -log_sums[half]));
            gradient = probability * (gradient - levels[half]);
        });
        add_product(for_queries, gradients, step.tile(0));
    });

    for_queries.for_each([&](float& sum, int, int) { sum *= in.scale; });
    store_rows(args.query_gradient.from(work.first_row, head), work.rows, for_queries, 0);
}

// What the keys' kernel needs to know about a step's queries.
struct alignas(16) QueryFacts {
    float log_sums[BACKWARD_COLUMNS], levels[BACKWARD_COLUMNS];
    uint2 dropout_keys[BACKWARD_COLUMNS];
};

// Here the rows are keys and the columns are queries. There is a round for each head of queries.
FLASH_KERNEL(WIDTH == 32 ? 3 : 2) flash_backward_keys(Backward args) {
    // The widest heads' sums leave no registers for the keys and values.
    constexpr bool IS_HELD = WIDTH < 128;
    constexpr u32 OWN_TILES = (IS_HELD ? 1 : 2) * BackwardStep::STAGE_BYTES;
    constexpr u32 FACTS = OWN_TILES + 2 * OWN_TILE_BYTES;
    const Inputs& in = args.inputs;
    Work work = find_work(in.key_side, in.query_side, in.sequences, false);
    if (!work.rows) return;
    u32 key_head = blockIdx.y, first_head = key_head * in.per_key_head;
    float to_exponent = in.scale * LOG2_E;

    OwnRows<IS_HELD> keys = {OWN_TILES}, values = {OWN_TILES + OWN_TILE_BYTES};
    fetch_tile<BLOCK_ROWS>(keys.tile, in.keys.from(work.first_row, key_head), work.rows);
    fetch_tile<BLOCK_ROWS>(values.tile, in.values.from(work.first_row, key_head), work.rows);
    auto facts_of = [&](auto step) -> QueryFacts& {
        return shared_at<QueryFacts>(FACTS + step.stage * sizeof(QueryFacts));
    };
    auto fetch = [&](auto step) {
        u32 head = first_head + step.round, row = work.first_column + step.column + lane();
        step.fetch(work, in.queries, args.incoming, head);
        // Each fact has a warp, and each query a lane.
        static_assert(BACKWARD_COLUMNS == 32);
        bool exists = step.column + int(lane()) < work.end;
        auto copy = [&](float* to, const float* from) {
            copy_float(__cvta_generic_to_shared(to + lane()), from + in.per_query(head, row), exists);
        };
        u32 warp = threadIdx.x / 32;
        if (warp == 1) copy(facts_of(step).log_sums, args.log_sums);
        if (warp == 2) copy(facts_of(step).levels, args.levels);
        if (warp == 3 && in.drops() && exists) facts_of(step).dropout_keys[lane()] = in.dropout_key(row);
    };

    Sums<WIDTH> for_keys, for_values;
    auto begin = [&] { keys.hold(), values.hold(); };
    for_each_step<BACKWARD_COLUMNS>(work, in.per_key_head, fetch, begin, [&](auto step) {
        auto weights = times_transposed<BACKWARD_COLUMNS>(keys, step.tile(0));
        auto gradients = times_transposed<BACKWARD_COLUMNS>(values, step.tile(1));
        work.hide(weights, step.column);
        const QueryFacts& facts = facts_of(step);
        auto from_scores = [&](auto is_kept, float kept_scale) {
            weights.for_each([&](float& weight, int half, int column) {
                int query = first_column_of_lane() + column;
                float probability = power_of_two(fmaf(weight, to_exponent, -facts.log_sums[query]));
                float& gradient = gradients.at(half, column);
                bool kept = is_kept(half, query);
                gradient = probability * ((kept ? gradient * kept_scale : 0) - facts.levels[query]);
                weight = kept ? probability : 0;
            });
        };
        auto by_mask = [&](int half, int query) {
            return in.is_kept(facts.dropout_keys[query], work.position + row_of_lane(half), first_head + step.round);
        };
        if (in.drops()) from_scores(by_mask, in.mask.scale); else from_scores([](int, int) { return true; }, 1);
        add_product(for_values, weights, step.tile(1));
        add_product(for_keys, gradients, step.tile(0));
    });

    for_keys.for_each([&](float& sum, int, int) { sum *= in.scale; });
    for_values.for_each([&](float& sum, int, int) { sum *= in.kept_scale(); });
    store_rows(args.key_gradient.from(work.first_row, key_head), work.rows, for_keys, 0);
    store_rows(args.value_gradient.from(work.first_row, key_head), work.rows, for_values, OWN_TILE_BYTES);
}

// The forward pass, with a softmax that is rescaled as larger scores arrive.
#pragma once

#include "work.cuh"

struct Forward {
    Inputs inputs;
    Matrix out;
    float* log_sums;
};

FLASH_KERNEL(3) flash_forward(Forward args) {
    constexpr int COLUMNS = WIDTH == 128 ? 32 : 64;
    const Inputs& in = args.inputs;
    Work work = find_work(in.query_side, in.key_side, in.sequences, true);
    if (!work.rows) return;
    u32 head = blockIdx.y, key_head = head / in.per_key_head;
    float to_exponent = in.scale * LOG2_E;

    OwnRows<true> queries = {Step<COLUMNS>::STAGE_BYTES};
    fetch_tile<BLOCK_ROWS>(queries.tile, in.queries.from(work.first_row, head), work.rows);
    uint2 dropout_keys[2] = {};
#pragma unroll
    for (int half = 0; half < 2; half++) {
        if (in.drops()) dropout_keys[half] = in.dropout_key(work.first_row + min(row_of_lane(half), work.rows - 1));
    }

    // Each lane has its own part of a row's sum until the end.
    Sums<WIDTH> out;
    float largest[2] = {-INFINITY, -INFINITY}, sums[2] = {};
    auto fetch = [&](auto step) { step.fetch(work, in.keys, in.values, key_head); };
    for_each_step<COLUMNS>(work, 1, fetch, [&] { queries.hold(); }, [&](auto step) {
        Sums<COLUMNS> scores = times_transposed<COLUMNS>(queries, step.tile(0));
        work.hide(scores, step.column);

        float own[2] = {largest[0], largest[1]}, shifts[2], corrections[2];
        scores.for_each([&](float score, int half, int) { own[half] = fmaxf(own[half], score); });
#pragma unroll
        for (int half = 0; half < 2; half++) {
            float now = merge_row(own[half], [](float x, float y) { return fmaxf(x, y); });
            // A row may have seen no key yet.
            shifts[half] = now == -INFINITY ? 0 : __fmul_rn(now, to_exponent);
            corrections[half] = power_of_two(__fmul_rn(largest[half], to_exponent) - shifts[half]);
            largest[half] = now;
            sums[half] *= corrections[half];
        }
        out.for_each([&](float& sum, int half, int) { sum *= corrections[half]; });
        scores.for_each([&](float& score, int half, int) {
            score = power_of_two(fmaf(score, to_exponent, -shifts[half]));
            sums[half] += score;
        });
        if (in.drops()) {
            u32 first_key = step.column + first_column_of_lane();
            scores.for_each([&](float& weight, int half, int column) {
                if (!in.is_kept(dropout_keys[half], first_key + column, head)) weight = 0;
            });
        }
        add_product(out, scores, step.tile(1));
    });

    float factors[2];
#pragma unroll
    for (int half = 0; half < 2; half++) {
        float sum = sum_row(sums[half]);
        factors[half] = sum == 0 ? 0 : __fdividef(in.kept_scale(), sum);
        if (first_column_of_lane() == 0 && row_of_lane(half) < work.rows) {
            float log_sum = sum == 0 ? 0 : __fmul_rn(largest[half], to_exponent) + __log2f(sum);
            args.log_sums[in.per_query(head, work.first_row + row_of_lane(half))] = log_sum;
        }
    }
    out.for_each([&](float& sum, int half, int) { sum *= factors[half]; });
    store_rows(args.out.from(work.first_row, head), work.rows, out, 0);
}

// Which rows a block owns, which columns they see, and the loop over those columns.
#pragma once

#include "../random.cuh"
#include "tiles.cuh"

// The second bound is the blocks that a multiprocessor must have registers for.
#define FLASH_KERNEL(blocks) extern "C" __global__ void __launch_bounds__(THREADS, blocks)

constexpr float LOG2_E = 1.4426950408889634f;

// The queries or the keys.
struct Side {
    const u32* offsets;
    u32 rows;
    // A row of this side sees the other side's rows up to this many positions before its own.
    int reach_back;
};

struct Inputs {
    Matrix queries, keys, values;
    Side query_side, key_side;
    Mask mask;
    u32 sequences, heads, per_key_head;
    float scale;

    INLINE bool drops() const { return mask.exists(); }
    INLINE float kept_scale() const { return drops() ? mask.scale : 1; }

    INLINE uint2 dropout_key(u32 query_row) const {
        Key key = mask.key(query_row);
        return {key.words[0], key.words[1]};
    }

    INLINE bool is_kept(uint2 dropout_key, u32 key_position, u32 head) const {
        u32 words[2] = {dropout_key.x, dropout_key.y};
        return random_bits(words, key_position * heads + head) >= mask.threshold;
    }

    // Where a query's float lies in `[heads, queries]`.
    INLINE u64 per_query(u32 head, u32 query_row) const { return u64(head) * query_side.rows + query_row; }
};

struct Sequence {
    u32 first_row;
    int len;
};

// The host cannot check offsets that are on the card, so they are kept inside the rows here.
INLINE Sequence sequence_of(Side side, u32 number) {
    u32 end = min(__ldg(side.offsets + number + 1), side.rows);
    u32 start = min(__ldg(side.offsets + number), end);
    return {start, int(end - start)};
}

struct Work {
    // The block's first row, in its sequence and among all rows, and how many it has.
    int position;
    u32 first_row;
    int rows;
    // The row of the other side at which the sequence starts. Columns count from there.
    u32 first_column;
    // The block's row `r` sees the columns from `r + low` to `r + high` that are in `start..end`.
    int low, high, start, end;

    INLINE bool warp_sees_any(int column, int count) const {
        int row = first_row_of_warp();
        return row < rows && column + count > row + low && column < row + WARP_ROWS + high;
    }

    // Sets the scores that their rows do not see to minus infinity. Most tiles have none.
    template <int COLUMNS>
    INLINE void hide(Sums<COLUMNS>& scores, int column) const {
        int row = first_row_of_warp(), last = column + COLUMNS - 1;
        if (column >= row + WARP_ROWS - 1 + low && last <= row + high && last < end) return;
        column += first_column_of_lane();
        scores.for_each([&](float& score, int half, int offset) {
            int least = row_of_lane(half) + low, most = min(row_of_lane(half) + high, end - 1);
            if (offset < least - column || offset > most - column) score = -INFINITY;
        });
    }
};

// Sequence `s` has the blocks from `offsets[s] / BLOCK_ROWS + s` on. That needs no table of blocks,
// and leaves at most one of them without rows. Under a causal mask the last queries have the most
// work, so `is_last_first` starts them first.
INLINE Work find_work(Side own, Side other, u32 sequences, bool is_last_first) {
    auto first_block = [&](u32 number) { return __ldg(own.offsets + number) / BLOCK_ROWS + number; };
    u32 number = 0;
    for (u32 after = sequences; after - number > 1;) {
        u32 middle = (number + after) / 2;
        if (first_block(middle) <= blockIdx.x) number = middle; else after = middle;
    }
    Sequence rows = sequence_of(own, number), columns = sequence_of(other, number);
    u32 tile = blockIdx.x - first_block(number), tiles = (rows.len + BLOCK_ROWS - 1) / BLOCK_ROWS;
    if (tile >= tiles) return {};

    int position = (is_last_first ? tiles - 1 - tile : tile) * BLOCK_ROWS;
    int count = min(rows.len - position, BLOCK_ROWS);
    // The two sides are aligned at their ends.
    int own_column = position + columns.len - rows.len;
    int low = own_column - own.reach_back, high = own_column + other.reach_back;
    return {position, rows.first_row + position, count, columns.first_row,
            low, high, max(low, 0), min(high + count, columns.len)};
}

// Two tiles of COLUMNS rows each make a stage, and shared memory starts with two stages.
template <int COLUMNS>
struct Step {
    static constexpr u32 TILE_BYTES = COLUMNS * ROW_BYTES, STAGE_BYTES = 2 * TILE_BYTES;

    int column;
    u32 round, stage;

    INLINE u32 tile(int which) const { return stage * STAGE_BYTES + which * TILE_BYTES; }

    INLINE void fetch(const Work& work, Matrix first, Matrix second, u32 head) const {
        fetch_tile<COLUMNS>(tile(0), first.from(work.first_column + column, head), work.end - column);
        fetch_tile<COLUMNS>(tile(1), second.from(work.first_column + column, head), work.end - column);
    }
};

// Goes `rounds` times over the columns that the block sees, and fetches each step during the one
// before it. `begin` runs when the earlier copies have landed, and before the second stage is
// written, so tiles that it takes into registers may lie there. Afterwards shared memory is free.
template <int COLUMNS, class Fetch, class Begin, class Compute>
INLINE void for_each_step(const Work& work, u32 rounds, Fetch fetch, Begin begin, Compute compute) {
    Step<COLUMNS> step = {work.start, 0, 0};
    fetch(step);
    wait_for_copies();
    begin();
#pragma unroll 1
    for (bool is_left = work.start < work.end; is_left;) {
        Step<COLUMNS> next = {step.column + COLUMNS, step.round, step.stage ^ 1};
        if (next.column >= work.end) next.column = work.start, next.round++;
        is_left = next.round < rounds;
        wait_for_copies();
        if (is_left) fetch(next);
        if (work.warp_sees_any(step.column, COLUMNS)) compute(step);
        step = next;
    }
    __syncthreads();
}

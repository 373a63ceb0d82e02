// Tiles of one head's rows in shared memory, and a warp's products with them.
#pragma once

#include "instructions.cuh"

// `cuda/flash/variant.rs` mirrors these, and each kernel's shared memory.
constexpr int WIDTH = FLASH_WIDTH, THREADS = 128, BLOCK_ROWS = 64, WARP_ROWS = 16;
constexpr int CHUNK_BYTES = 16, ROW_BYTES = 2 * WIDTH, ROW_CHUNKS = ROW_BYTES / CHUNK_BYTES;
constexpr int OWN_TILE_BYTES = BLOCK_ROWS * ROW_BYTES;

extern __shared__ uint4 shared_memory[];

INLINE u32 shared_address(u32 offset) { return u32(__cvta_generic_to_shared(shared_memory)) + offset; }

template <class T>
INLINE T& shared_at(u32 offset) {
    return *reinterpret_cast<T*>(reinterpret_cast<char*>(shared_memory) + offset);
}

INLINE u32 lane() { return threadIdx.x % 32; }
INLINE u32 first_row_of_warp() { return threadIdx.x / 32 * WARP_ROWS; }

// Where a chunk of eight elements lies in its tile. Each row has its own order of chunks.
__host__ __device__ constexpr u32 swizzled(u32 row, u32 chunk) {
    return row * ROW_BYTES + (chunk ^ (WIDTH == 32 ? row / 2 % 4 : row % 8)) * CHUNK_BYTES;
}

// The card serves eight chunks at once: down a column for `ldmatrix`, and along the rows for a copy.
constexpr bool has_no_bank_conflicts() {
    for (u32 first = 0; first < ROW_CHUNKS; first++) {
        u32 down = 0, along = 0;
        for (u32 i = 0; i < 8; i++) {
            u32 next = 8 * first + i;
            down |= 1 << swizzled(i, first) / CHUNK_BYTES % 8;
            along |= 1 << swizzled(next / ROW_CHUNKS, next % ROW_CHUNKS) / CHUNK_BYTES % 8;
        }
        if (down != 0xff || along != 0xff) return false;
    }
    return true;
}
static_assert(has_no_bank_conflicts());

// Some columns of a matrix in the card's memory.
struct Matrix {
    u16* data;
    u64 stride;

    // The part that starts at this row and head.
    INLINE Matrix from(u32 row, u32 head) const { return {data + row * stride + head * WIDTH, stride}; }
    INLINE uint4* chunk(u32 row, u32 chunk) const { return reinterpret_cast<uint4*>(data + row * stride) + chunk; }
};

// Starts to copy the first `count` rows of `source` to a tile, and fills the rest with zeros.
template <int ROWS>
INLINE void fetch_tile(u32 tile, Matrix source, int count) {
    int row = threadIdx.x / ROW_CHUNKS, chunk = threadIdx.x % ROW_CHUNKS;
    u32 first = shared_address(tile + swizzled(row, chunk));
#pragma unroll
    for (int down = 0; down < ROWS; down += THREADS / ROW_CHUNKS) {
        copy_chunk(first + down * ROW_BYTES, source.chunk(row + down, chunk), row + down < count);
    }
}

// This lane's address for loading a square of 16 x 16, with its quarters going down first or across
// first. Splitting `across` leaves the compiler four offsets to keep, and constants.
template <bool IS_DOWN_FIRST>
INLINE u32 square_address(u32 tile, int down, int across) {
    u32 first = IS_DOWN_FIRST ? swizzled(lane() % 16, lane() / 16)
                              : swizzled(lane() % 8 + lane() / 16 * 8, lane() / 8 % 2);
    return shared_address(tile) + (first ^ across % 4 * 32) + across / 4 * 128 + down * 16 * ROW_BYTES;
}

// A warp's rows of a tile, as the left side of products. Unless held, they are read for each one.
template <bool IS_HELD>
struct OwnRows {
    u32 tile;
    uint4 held[WIDTH / 16];

    INLINE uint4 load(int across) const {
        return load_matrices(square_address<true>(tile + first_row_of_warp() * ROW_BYTES, 0, across));
    }

    INLINE void hold() {
#pragma unroll
        for (int across = 0; across < WIDTH / 16 && IS_HELD; across++) held[across] = load(across);
    }

    INLINE uint4 square(int across) const { return IS_HELD ? held[across] : load(across); }
};

// A lane has elements in two of the warp's rows, which are `half` 0 and 1. Four lanes share them.
INLINE int row_of_lane(int half) { return first_row_of_warp() + lane() / 4 + 8 * half; }
INLINE int first_column_of_lane() { return lane() % 4 * 2; }

template <class Merge>
INLINE float merge_row(float value, Merge merge) {
    value = merge(value, __shfl_xor_sync(~0u, value, 1));
    return merge(value, __shfl_xor_sync(~0u, value, 2));
}

INLINE float sum_row(float value) {
    return merge_row(value, [](float x, float y) { return x + y; });
}

// A warp's float32 matrix of 16 x COLUMNS, as `mma` spreads it over the lanes.
template <int COLUMNS>
struct Sums {
    float values[COLUMNS / 8][4] = {};

    // `column` counts from `first_column_of_lane`.
    INLINE float& at(int half, int column) { return values[column / 8][2 * half + column % 2]; }

    // Calls `visit(element, half, column)` for this lane's elements.
    template <class Visit>
    INLINE void for_each(Visit visit) {
#pragma unroll
        for (int index = 0; index < COLUMNS / 2; index++) {
            visit(values[index / 4][index % 4], index / 2 % 2, index / 4 * 8 + index % 2);
        }
    }

    INLINE u32 packed(int half, int column) { return pack(at(half, column), at(half, column + 1)); }
};

// `left` times the transposed tile, which has COLUMNS rows.
template <int COLUMNS, bool IS_HELD>
INLINE Sums<COLUMNS> times_transposed(const OwnRows<IS_HELD>& left, u32 tile) {
    Sums<COLUMNS> out;
#pragma unroll
    for (int across = 0; across < WIDTH / 16; across++) {
        uint4 own = left.square(across);
#pragma unroll
        for (int down = 0; down < COLUMNS / 16; down++) {
            uint4 right = load_matrices(square_address<false>(tile, down, across));
            mma(out.values[2 * down], own, right.x, right.y);
            mma(out.values[2 * down + 1], own, right.z, right.w);
        }
    }
    return out;
}

// Adds `left`, rounded to 16 bits, times the tile. One product's result has the layout that the next
// one's left side needs, so it stays in its registers.
template <int COLUMNS>
INLINE void add_product(Sums<WIDTH>& out, Sums<COLUMNS>& left, u32 tile) {
#pragma unroll
    for (int down = 0; down < COLUMNS / 16; down++) {
        int column = 16 * down;
        uint4 own = {left.packed(0, column), left.packed(1, column), left.packed(0, column + 8),
                     left.packed(1, column + 8)};
#pragma unroll
        for (int across = 0; across < WIDTH / 16; across++) {
            uint4 right = load_matrices_transposed(square_address<true>(tile, down, across));
            mma(out.values[2 * across], own, right.x, right.y);
            mma(out.values[2 * across + 1], own, right.z, right.w);
        }
    }
}

// Writes this warp's share of the block's first `count` rows. They pass through a tile that is no
// longer in use, so that each lane stores 16 bytes at once.
INLINE void store_rows(Matrix out, int count, Sums<WIDTH>& sums, u32 tile) {
#pragma unroll
    for (int index = 0; index < 2 * ROW_CHUNKS; index++) {
        int chunk = index / 2, half = index % 2;
        u32 offset = swizzled(row_of_lane(half), chunk) + 2 * first_column_of_lane();
        shared_at<u32>(tile + offset) = sums.packed(half, 8 * chunk);
    }
    __syncwarp();
#pragma unroll
    for (int down = 0; down < WARP_ROWS; down += 32 / ROW_CHUNKS) {
        int row = first_row_of_warp() + down + lane() / ROW_CHUNKS, chunk = lane() % ROW_CHUNKS;
        if (row < count) __stwb(out.chunk(row, chunk), shared_at<uint4>(tile + swizzled(row, chunk)));
    }
}

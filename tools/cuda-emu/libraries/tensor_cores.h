// `mma` and `ldmatrix`, computed for a whole warp from its lanes' registers.
//
// Both divide their operands into matrices of 8 x 8, and a lane holds two neighbouring elements of
// each: those in row `lane / 4` from column `lane % 4 * 2`. `../cutlass` tests these layouts.
#pragma once
#include <immintrin.h>

#include <cstring>

#include "../ptx/abi.h"

using Row = float __attribute__((vector_size(32)));

inline Row widen_row(const u16* bits, bool is_bf16) {
    Row row;
#ifdef __F16C__
    if (!is_bf16) return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i*)bits));
#endif
    for (int i = 0; i < 8; i++)
        row[i] = is_bf16 ? __builtin_bit_cast(float, u32(bits[i]) << 16)
                         : float(__builtin_bit_cast(_Float16, bits[i]));
    return row;
}

// D = A B + C, where A is 16 x 16 and B is 16 x 8.
template <bool IS_BF16>
void mma(u32* const* lanes) {
    // A's matrices go down and then across. B's are transposed, and go down.
    u16 a_bits[4][8][8], b_bits[16][8];
    Row a[4][8], b[16], sums[16];
    for (int lane = 0; lane < 32; lane++) {
        const u32* own = lanes[lane];
        int row = lane / 4, column = lane % 4 * 2;
        for (int i = 0; i < 4; i++) memcpy(&a_bits[i][row][column], own + i, 4);
        for (int i = 0; i < 2; i++) {
            b_bits[8 * i + column][row] = own[4 + i];
            b_bits[8 * i + column + 1][row] = own[4 + i] >> 16;
            memcpy((float*)&sums[8 * i + row] + column, own + 6 + 2 * i, 8);
        }
    }
    for (int i = 0; i < 32; i++) a[i / 8][i % 8] = widen_row(a_bits[i / 8][i % 8], IS_BF16);
    for (int k = 0; k < 16; k++) b[k] = widen_row(b_bits[k], IS_BF16);
    for (int row = 0; row < 16; row++)
        for (int k = 0; k < 16; k++) sums[row] += a[k / 8 * 2 + row / 8][row % 8][k % 8] * b[k];
    for (int lane = 0; lane < 32; lane++)
        for (int i = 0; i < 2; i++)
            memcpy(lanes[lane] + 6 + 2 * i, (float*)&sums[8 * i + lane / 4] + lane % 4 * 2, 8);
}

// Each eight lanes give the addresses of one matrix's rows, which `row_of(lane)` resolves.
template <class RowOf>
void ldmatrix(u32 count, bool is_transposed, u32* const* lanes, RowOf row_of) {
    u16 matrices[4][8][8];
    for (u32 lane = 0; lane < 8 * count; lane++)
        memcpy(matrices[lane / 8][lane % 8], row_of(lane), 16);
    for (u32 i = 0; i < count; i++) {
        auto& matrix = matrices[i];
        for (int lane = 0; lane < 32; lane++) {
            int row = lane / 4, column = lane % 4 * 2;
            lanes[lane][i] = is_transposed
                                 ? matrix[column][row] | u32(matrix[column + 1][row]) << 16
                                 : matrix[row][column] | u32(matrix[row][column + 1]) << 16;
        }
    }
}

template <class RowOf>
void run_warp_instruction(WarpInstruction instruction, u32* const* lanes, RowOf row_of) {
    auto [name, matrices] = instruction;
    if (name == WarpInstruction::MMA_F16)
        mma<false>(lanes);
    else if (name == WarpInstruction::MMA_BF16)
        mma<true>(lanes);
    else
        ldmatrix(matrices, name == WarpInstruction::LDMATRIX_TRANS, lanes, row_of);
}

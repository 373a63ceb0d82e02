// Flash attention, for 16-bit floats on compute capability 8.0 and up. The build compiles this file
// once for each FLASH_BF16 and FLASH_WIDTH, so that a card loads only the variants that it uses.
//
// A block owns 64 rows of one sequence and head, 16 for each warp, and keeps their sums in registers.
// The rows of the other side, called columns, pass through shared memory a tile at a time. So no
// score reaches the card's memory, and each result has one writer.

// For an older card the module is empty, and is never loaded.
#if __CUDA_ARCH__ >= 800
#include "backward.cuh"
#include "forward.cuh"

// The inputs, results and scratch space of `cuda/flash/check.rs`.
__device__ uint4 flash_check_space[6144 * WIDTH / sizeof(uint4)];
#endif

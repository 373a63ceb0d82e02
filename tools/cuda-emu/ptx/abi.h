// What a translated kernel and the emulated driver agree on.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using s8 = signed char;
using s16 = short;
using s32 = int;
using s64 = long long;

// A device address is `slot << 40 | offset`, so the host cannot follow it and bounds are exact.
constexpr int OFFSET_BITS = 40;
constexpr u64 OFFSET_MASK = (1ull << OFFSET_BITS) - 1;
constexpr u64 SLOT_COUNT = 1 << 20;
// Marks the host address of a kernel's own local or shared data.
constexpr u64 RAW = 1ull << 63;
// The most shared memory that a block has on any card.
constexpr u32 MAX_SHARED = 227 * 1024;

struct Slot {
    u8* base;
    u64 size;
    int device;
    bool pooled, freeing;
};

struct Dim {
    u32 x, y, z;
};

struct Lanes {
    u32 present, value[32];
};

struct Votes {
    u32 yes, all;
};

// An instruction that a whole warp runs as one. Each lane has an array of registers for it: those
// of A, B and C for `mma`, where C becomes D; or the address for `ldmatrix`, which becomes the
// matrices.
struct WarpInstruction {
    enum { MMA_F16, MMA_BF16, LDMATRIX, LDMATRIX_TRANS } name;
    u32 matrices;
};

// A `cp.async`, which reads `read` bytes and fills the rest of `size` with zeros.
struct AsyncCopy {
    u8* to;
    const u8* from;
    u32 size, read;
};

struct Block {
    Dim ctaid, ntid, nctaid;
    int device;
    const Slot* slots;
    const u64* variables;
    u8 *params, *shared;
    u64 shared_size;
    u8* (*resolve)(u64 address, u64 size);
    void (*fault)(const char* what);
    Votes (*barrier)(bool vote);
    const Lanes* (*exchange)(u32 mask, u32 value);
    // Each instruction of a kernel has an address of its own, by which the lanes are compared.
    void (*as_warp)(const WarpInstruction* instruction, u32* registers);
    void (*copy_async)(const AsyncCopy& copy);
    void (*commit_copies)();
    void (*wait_for_copies)(u32 groups_left);
};

struct Thread {
    const Block* block;
    Dim tid;
    u32 index;
};

// A `__device__` or `__constant__` variable.
struct Variable {
    const char* name;
    u64 size;
    const void* initial;
};

struct Kernel {
    void (*run)(const Thread&);
    bool cooperates;
    u32 static_shared, max_threads, registers, param_count;
    const u32 (*params)[2];     // offset, size
    const Variable* variables;  // up to one without a name
};

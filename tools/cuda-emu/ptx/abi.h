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
constexpr u32 MAX_SHARED = 101376;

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

// Converts many float32 tensors in one launch. Their table is among the parameters.
#include "octets.cuh"

// Parameters may take 4 KiB on every card.
constexpr int MAX_CASTS = 127;

struct Cast {
    const float* source;
    void* out;
    u64 len;
    // The entry's blocks go from the previous entry's `end_block` to this. `~0u` if unused.
    u32 end_block;
};

struct Casts {
    Type type;
    Cast casts[MAX_CASTS];
};

KERNEL casts(Casts args) {
    u32 entry = 0;
    for (u32 last = MAX_CASTS - 1; entry < last;) {
        u32 middle = (entry + last) / 2;
        if (args.casts[middle].end_block <= blockIdx.x) entry = middle + 1;
        else last = middle;
    }
    u32 first_block = entry == 0 ? 0 : args.casts[entry - 1].end_block;
    Cast cast = args.casts[entry];
    auto visit = [&](u64, u64 offset, int count) {
        store({cast.out, args.type}, offset, load_octet(float32(cast.source), offset, count), count);
    };
    for_each_octet(1, cast.len, visit, {blockIdx.x - first_block, cast.end_block - first_block});
}

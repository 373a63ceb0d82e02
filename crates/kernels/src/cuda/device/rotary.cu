// Rotary positions. A thread has one pair, or one feature that is not turned, in all heads of a row.
#include "grid.cuh"

struct Rotate {
    u64 rows, heads, head_width, pairs;
    const u32* positions;
    const float* frequencies;
    Floats input, out;
    bool is_interleaved;
};

KERNEL rotate(Rotate args) {
    u64 places = args.head_width - args.pairs;
    for_each_index(args.rows * places, [&](u64 index) {
        u64 row = index / places, place = index % places;
        bool is_pair = place < args.pairs;
        float sine = 0, cosine = 1;
        if (is_pair) {
            // `sincosf` reduces a large angle in local memory, so whole turns are removed here.
            float angle = float(args.positions[row]) * args.frequencies[place];
            double turns = angle * 0.15915494309189535;
            sincospif(float(2 * (turns - rint(turns))), &sine, &cosine);
        }
        u64 first = !is_pair ? args.pairs + place : args.is_interleaved ? 2 * place : place;
        u64 apart = args.is_interleaved ? 1 : args.pairs;
        int count = is_pair ? 2 : 1;
        for (u64 head = 0; head < args.heads; head++) {
            u64 offset = (row * args.heads + head) * args.head_width + first;
            Quad pair = load(args.input, offset, count, apart);
            Quad turned = {{pair[0] * cosine - pair[1] * sine, pair[1] * cosine + pair[0] * sine}};
            store(args.out, offset, turned, count, apart);
        }
    });
}

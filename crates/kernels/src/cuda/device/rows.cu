// Kernels that look up something for each row: an index, a group or a random key.
#include "octets.cuh"
#include "random.cuh"

struct GatherRows {
    u64 rows, width, table_rows;
    Floats table, out;
    const u32* indices;
};

KERNEL gather_rows(GatherRows args) {
    for_each_octet(args.rows, args.width, [&](u64 row, u64 column, int count) {
        u64 index = args.indices[row];
        int found = index < args.table_rows ? count : 0;
        Octet octet = load_octet(args.table, index * args.width + column, found);
        store(args.out, row * args.width + column, octet, count);
    });
}

struct WriteRows {
    u64 rows, width, table_rows;
    Floats source, table;
    const u32* indices;
};

KERNEL write_rows(WriteRows args) {
    for_each_quad(args.rows, args.width, [&](u64 row, u64 column, int count) {
        u64 index = args.indices[row];
        if (index >= args.table_rows) return;
        Quad quad = load(args.source, row * args.width + column, count);
        store(args.table, index * args.width + column, quad, count);
    });
}

struct SumRows {
    u64 groups, width, source_rows, member_count, out_rows;
    Floats source;
    const u32 *members, *starts, *targets;
    float* out;
    bool accumulate;
};

// A frequent token has hundreds of rows in its group, so several reads are kept in flight.
constexpr int ROWS_IN_FLIGHT = 8;

KERNEL sum_rows(SumRows args) {
    for_each_quad(args.groups, args.width, [&](u64 group, u64 column, int count) {
        u64 target = args.targets[group];
        if (target >= args.out_rows) return;
        u64 end = min(u64(args.starts[group + 1]), args.member_count);
        Quad sum = {};
        for (u64 next = args.starts[group]; next < end; next += ROWS_IN_FLIGHT) {
            u64 members[ROWS_IN_FLIGHT];
            StoredQuad rows[ROWS_IN_FLIGHT];
#pragma unroll
            for (int index = 0; index < ROWS_IN_FLIGHT; index++) {
                members[index] = next + index < end ? args.members[next + index] : args.source_rows;
            }
#pragma unroll
            for (int index = 0; index < ROWS_IN_FLIGHT; index++) {
                int found = members[index] < args.source_rows ? count : 0;
                rows[index] = fetch(args.source, members[index] * args.width + column, found);
            }
#pragma unroll
            for (StoredQuad row : rows) sum = sum + widen(row, args.source.type);
        }
        u64 offset = target * args.width + column;
        if (args.accumulate) sum = sum + load(float32(args.out), offset, count);
        store(float32(args.out), offset, sum, count);
    });
}

struct Dropout {
    u64 rows, width;
    Floats input, out;
    Mask mask;
};

KERNEL dropout(Dropout args) {
    for_each_octet(args.rows, args.width, [&](u64 row, u64 column, int count) {
        u64 offset = row * args.width + column;
        StoredOctet input = fetch_octet(args.input, offset, count);
        Key key = args.mask.key(row);
        store(args.out, offset, args.mask.apply(widen(input, args.input.type), key, column), count);
    });
}

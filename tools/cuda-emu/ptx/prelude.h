// The arithmetic that translated kernels are written in. Registers hold plain bits.
#include "abi.h"

#define INLINE static inline __attribute__((always_inline))
using u128 = unsigned __int128;
using s128 = __int128;
extern "C" int printf(const char*, ...);
extern "C" int snprintf(char*, unsigned long, const char*, ...);

INLINE float from_f32(u32 bits) { return __builtin_bit_cast(float, bits); }
INLINE double from_f64(u64 bits) { return __builtin_bit_cast(double, bits); }
INLINE float from_f16(u16 bits) { return __builtin_bit_cast(_Float16, bits); }
INLINE float from_bf16(u16 bits) { return from_f32(u32(bits) << 16); }
template <class T>
INLINE u32 to_f32(T x) {
    return __builtin_bit_cast(u32, float(x));
}
template <class T>
INLINE u64 to_f64(T x) {
    return __builtin_bit_cast(u64, double(x));
}
template <class T>
INLINE u16 to_f16(T x) {
    return __builtin_bit_cast(u16, _Float16(x));
}
template <class T>
INLINE u16 to_bf16(T x) {
    u32 bits = to_f32(x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// Turns the nearest float into the one that `mode` (z, m or p) rounds `exact` to.
template <class B, class N, class T>
INLINE B directed(char mode, B bits, N nearest, T exact) {
    bool negative = bits >> (8 * sizeof(B) - 1);
    bool away = mode != 'z' && (mode == 'm') == negative;
    bool overshot = negative ? nearest < exact : nearest > exact;
    bool undershot = negative ? nearest > exact : nearest < exact;
    return bits + (away && undershot) - (!away && overshot);
}
#define DIRECTED(F)                                               \
    template <class T>                                            \
    INLINE auto to_##F(T x, char mode) {                          \
        return directed(mode, to_##F(x), from_##F(to_##F(x)), x); \
    }
DIRECTED(f16)
DIRECTED(bf16)
DIRECTED(f32)
DIRECTED(f64)

template <class T>
INLINE T ftz(T x) {
    return __builtin_fabs(x) < 0x1p-126 ? x * 0 : x;
}
template <class T>
INLINE T sat(T x) {
    return x > 0 ? (x < 1 ? x : 1) : 0;
}
template <class T>
INLINE T relu(T x) {
    return x < 0 ? 0 : x;
}
template <class T>
INLINE T min(T a, T b) {
    return a < b || b != b ? a : b;
}
template <class T>
INLINE T max(T a, T b) {
    return a > b || b != b ? a : b;
}
template <class T>
INLINE T min_nan(T a, T b) {
    return a < b || a != a ? a : b;
}
template <class T>
INLINE T max_nan(T a, T b) {
    return a > b || a != a ? a : b;
}

template <class I, class T>
INLINE I saturate(T x) {
    constexpr bool is_signed = I(-1) < 0;
    constexpr I high = I(~0ull >> (64 - 8 * sizeof(I) + is_signed)),
                low = is_signed ? -high - 1 : 0;
    return x != x ? 0 : x >= T(high) ? high : x <= T(low) ? low : I(x);
}

template <class T>
INLINE T shift_right(T x, u32 n) {
    return n < 8 * sizeof(T) ? x >> n : x < 0 ? -1 : 0;
}
template <class T>
INLINE T shift_left(T x, u32 n) {
    return n < 8 * sizeof(T) ? u64(x) << n : 0;
}
INLINE u64 low_bits(u32 n) { return n < 64 ? (1ull << n) - 1 : ~0ull; }

template <class T>
INLINE T extract_bits(T x, u8 at, u8 count) {
    u64 field = u64(shift_right(x, at)) & low_bits(count);
    bool extend = T(-1) < 0 && count && count < 64 && field >> (count - 1);
    return extend ? field | ~low_bits(count) : field;
}

INLINE u64 insert_bits(u64 field, u64 into, u8 at, u8 count) {
    u64 mask = shift_left(low_bits(count), at);
    return (into & ~mask) | (shift_left(field, at) & mask);
}

INLINE u64 reverse_bits(u64 x, int width) {
    u64 out = 0;
    for (int i = 0; i < width; i++) out |= (x >> i & 1) << (width - 1 - i);
    return out;
}

INLINE u32 permute(u32 a, u32 b, u32 selector) {
    u32 out = 0;
    for (int i = 0; i < 4; i++, selector >>= 4) {
        u8 byte = (u64(b) << 32 | a) >> 8 * (selector & 7);
        out |= u32(selector & 8 ? u8(s8(byte) >> 7) : byte) << 8 * i;
    }
    return out;
}

template <class A, class B>
INLINE u32 dot_bytes(u32 a, u32 b) {
    u32 sum = 0;
    for (int at = 0; at < 32; at += 8) sum += A(a >> at) * B(b >> at);
    return sum;
}

INLINE u32 lop3(u32 a, u32 b, u32 c, u32 table) {
    u32 out = 0;
    for (int i = 0; i < 8; i++)
        if (table >> i & 1) out |= (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c);
    return out;
}

INLINE u8* shared_at(const Block& b, u32 address, u64 size) {
    if (address % size) b.fault("misaligned shared address");
    if (address + size > b.shared_size) b.fault("shared memory out of bounds");
    return b.shared + address;
}

static __attribute__((noinline)) u8* other_at(const Block& b, u64 address, u64 size) {
    if (address % size) b.fault("misaligned address");
    if (!(address & RAW)) return b.resolve(address, size);
    u64 offset = (address & ~RAW) - u64(b.shared);
    return offset < MAX_SHARED ? shared_at(b, offset, size) : (u8*)(address & ~RAW);
}

INLINE u8* global_at(const Block& b, u64 address, u64 size) {
    const Slot& slot = b.slots[(address >> OFFSET_BITS) % SLOT_COUNT];
    u64 offset = address & OFFSET_MASK;
    bool is_plain =
        !(address & (RAW | (size - 1))) && offset + size <= slot.size && slot.device == b.device;
    return __builtin_expect(is_plain, true) ? slot.base + offset : other_at(b, address, size);
}

// A copy that reads nothing may name any source.
static __attribute__((noinline)) void copy_async(const Block& b, u32 to, u64 from, u32 size,
                                                 u32 read) {
    if (read > size) b.fault("cp.async reads more than it copies");
    if (read && from % size) b.fault("misaligned address");
    const u8* source = read == size ? global_at(b, from, size)
                       : read       ? b.resolve(from, read)
                                    : nullptr;
    b.copy_async({shared_at(b, to, size), source, size, read});
}

// Reading a lane that takes no part is undefined on a GPU; here it gives NaN.
INLINE u32 shuffle(const Thread& t, char mode, u32 value, u32 b, u32 c, u32 mask, bool& valid) {
    int lane = t.index % 32, segment = c >> 8 & 31, first = lane & segment,
        last = first | (c & 31 & ~segment);
    b &= 31;
    int from = mode == 'u'   ? lane - b
               : mode == 'd' ? lane + b
               : mode == 'b' ? lane ^ b
                             : first | (b & ~segment);
    valid = mode == 'u' ? from >= last : from <= last;
    if (!valid) from = lane;
    const Lanes* lanes = t.block->exchange(mask, value);
    return lanes->present >> from & 1 ? lanes->value[from] : ~0u;
}

INLINE u32 lanes_with(const Lanes* lanes, u32 value) {
    u32 found = 0;
    for (int i = 0; i < 32; i++) found |= u32(lanes->value[i] == value) << i;
    return found & lanes->present;
}

template <class T, class F>
INLINE T reduce_lanes(const Lanes* lanes, F combine) {
    int first = __builtin_ctz(lanes->present);
    T total = lanes->value[first];
    for (int i = first + 1; i < 32; i++)
        if (lanes->present >> i & 1) total = combine(total, T(lanes->value[i]));
    return total;
}

INLINE char* string_at(const Thread& t, u8* param) {
    return (char*)other_at(*t.block, *(u64*)param, 1);
}

static void call___assertfail(const Thread& t, u8* message, u8* file, u8* line, u8*, u8*) {
    char text[1024];
    snprintf(text, sizeof text, "assertion `%s` failed at %s:%u", string_at(t, message),
             string_at(t, file), *(u32*)line);
    t.block->fault(text);
}

static void call_vprintf(const Thread& t, u8*, u8* format, u8* arguments) {
    u64 next = *(u64*)arguments & ~RAW;
    for (const char* c = string_at(t, format); *c; c++) {
        if (*c != '%' || *++c == '%') {
            printf("%c", *c);
            continue;
        }
        char spec[32] = "%";
        int n = __builtin_strcspn(c, "cdiouxXpeEfgGaAs");
        __builtin_memcpy(spec + 1, c, min(n + 1, 30));
        c += n;
        bool is_float = __builtin_strchr("eEfgGaA", *c);
        u64 size = is_float || __builtin_strpbrk(spec, "lps") ? 8 : 4;
        u8* value = (u8*)((next + size - 1) & -size);
        next = u64(value) + size;
        if (is_float)
            printf(spec, *(double*)value);
        else if (*c == 's')
            printf(spec, string_at(t, value));
        else
            printf(spec, size == 8 ? *(u64*)value : *(u32*)value);
    }
}

/* Integers of 8 and 16 bits are floats in registers, which hold them exactly, and narrow only in memory. */
#if TS_LANES > 1
#define TS_CONVERT(x, type) __builtin_convertvector(x, type)
#define TS_VECTOR_OF(type, name) typedef type name __attribute__((vector_size(sizeof(type) * TS_LANES)));
#else
#define TS_CONVERT(x, type) ((type)(x))
#define TS_VECTOR_OF(type, name) typedef type name;
#endif

/* Floats this large are integers. So adding it rounds halves to even, and leaves the result in the low bits. */
#define TS_WHOLE 12582912.0f

/* The first `count` lanes, `stride` elements apart. Both are constants. A store rounds. */
#define TS_NARROW(name) \
    TS_VECTOR_OF(name##_t, ts_##name##s) \
    TS_INLINE vec ts_load_##name(const name##_t *p, ptrdiff_t stride, int count) { \
        ts_##name##s x = {0}; \
        if (stride == 1) memcpy(&x, p, sizeof *p * (size_t)count); \
        else for (int i = 0; i < count; i++) TS_LANE(x, i) = p[i * stride]; \
        return TS_CONVERT(TS_CONVERT(x, mask), vec); \
    } \
    TS_INLINE void ts_store_##name(name##_t *p, ptrdiff_t stride, int count, vec x) { \
        ts_##name##s y = TS_CONVERT(ts_bits(x + TS_WHOLE), ts_##name##s); \
        if (stride == 1) memcpy(p, &y, sizeof *p * (size_t)count); \
        else for (int i = 0; i < count; i++) p[i * stride] = TS_LANE(y, i); \
    }
TS_NARROW(int8)
TS_NARROW(uint8)
TS_NARROW(int16)

/* NaN goes to `low`. */
TS_INLINE vec ts_clamp(vec x, vec low, vec high) {
#if defined(TS_ISA_NEON)
    x = ts_select(TS_MASK(x > low), x, low);
#else
    x = ts_at_least(low, x);
#endif
    return ts_at_most(high, x);
}

TS_INLINE vec ts_quantize(vec x, vec low, vec high, vec zero) {
    x = ts_clamp(x, low, high) + TS_WHOLE;
    return x - (TS_WHOLE - zero);
}

TS_INLINE vec ts_quantize_centred(vec x, vec low, vec high) {
#if defined(TS_ISA_AVX2)
    return __builtin_ia32_roundps256(ts_clamp(x, low, high), 8 /* to nearest */);
#else
    return ts_quantize(x, low, high, ts_splat(0));
#endif
}

/* Two bfloat16 values in the bits of one float, `even` in the lower half. Halves round to even, and NaN stays NaN. */
TS_INLINE bits ts_bfloat_bits(vec x) {
    bits rounded = ts_bits(x) + 0x7fffu + (ts_bits(x) >> 16 & 1u);
    return (rounded | (bits)TS_MASK(x != x)) & 0xffff0000u;
}
TS_INLINE vec ts_bfloat_pair(vec even, vec odd) { return ts_from_bits(ts_bfloat_bits(even) >> 16 | ts_bfloat_bits(odd)); }

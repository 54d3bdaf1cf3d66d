// The arithmetic of single elements, as PyTorch defines it. Integers wrap around.
typedef float f32;
typedef double f64;

template <class To, class From> FN To bits_as(From from) { To to; memcpy(&to, &from, sizeof to); return to; }
FN f64 from_bits(u64 bits) { return bits_as<f64>(bits); }

struct f16 {
    u16 bits;
    FN operator f32() const { return half_value(bits); }
    FN void operator=(f32 value) { bits = half_bits(value); }
};
struct bf16 {
    u16 bits;
    FN operator f32() const { return bits_as<f32>(u32(bits) << 16); }
    FN void operator=(f32 value) {
        u32 wide = bits_as<u32>(value);
        bits = value != value ? 0x7fc0 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
    }
};

template <class T> FN bool to_bool(T value) { return value != 0; }
template <class T> FN i64 to_i64(T value) { return value; }
template <class T> FN i32 to_i32(T value) { return value; }
template <class T> FN i16 to_i16(T value) { return to_i32(value); }
template <class T> FN i8 to_i8(T value) { return to_i32(value); }
template <class T> FN u8 to_u8(T value) { return to_i64(value); }
template <class T> FN f64 to_f64(T value) { return value; }
template <class T> FN f32 to_f32(T value) { return value; }
template <class T> FN f32 to_f16(T value) { f16 rounded; rounded = f32(value); return rounded; }
template <class T> FN f32 to_bf16(T value) { bf16 rounded; rounded = f32(value); return rounded; }

template <class T> FN T add(T a, T b) { return u64(a) + u64(b); }
template <class T> FN T sub(T a, T b) { return u64(a) - u64(b); }
template <class T> FN T mul(T a, T b) { return u64(a) * u64(b); }
template <class T> FN T maximum(T a, T b) { return a != a || a > b ? a : b; }
template <class T> FN T minimum(T a, T b) { return a != a || a < b ? a : b; }
FN f32 fused(f32 a, f32 b, f32 c) { return fmaf(a, b, c); }
FN f64 fused(f64 a, f64 b, f64 c) { return fma(a, b, c); }
FN bool is_negative(f32 value) { return bits_as<i32>(value) < 0; }
FN bool is_negative(f64 value) { return bits_as<i64>(value) < 0; }
FN int clamp(int value, int low, int high) { return minimum(maximum(value, low), high); }

template <class T> FN T zero() { return 0; }
template <class T> FN T one() { return 1; }
template <class T> FN T highest() { return T(-1) > 0 ? T(-1) : T(~0ull >> (65 - 8 * sizeof(T))); }
template <> FN f32 highest<f32>() { return bits_as<f32>(0x7f800000); }
template <> FN f64 highest<f64>() { return highest<f32>(); }
template <class T> FN T lowest() { return T(-1) > 0 ? T(0) : T(-highest<T>() - 1); }

template <class T> FN T quotient(T a, T b) {
    if (b == 0) return bad_divisor(), T(-1);
    return i64(b) == -1 ? sub(T(0), a) : T(a / b);
}
// Turns the remainder of a truncating division into that of a flooring one.
template <class T> FN T like_divisor(T rest, T b) { return rest != 0 && (rest < 0) != (b < 0) ? add(rest, b) : rest; }
template <class T> FN T floor_div(T a, T b) {
    T whole = quotient(a, b);
    return (a < 0) != (b < 0) && mul(whole, b) != a ? sub(whole, T(1)) : whole;
}
template <class T> FN T float_floor_div(T a, T b, T rest) {
    if (b == 0) return a / b;
    T near = sub(a, rest) / b;
    if (rest != 0 && (rest < 0) != (b < 0)) near = sub(near, T(1));
    if (near == 0) return copysign(T(0), a / b);
    T whole = floor(near);
    return sub(near, whole) > T(0.5) ? add(whole, T(1)) : whole;
}
FN f32 floor_div(f32 a, f32 b) { return float_floor_div(a, b, fmodf(a, b)); }
FN f64 floor_div(f64 a, f64 b) { return float_floor_div(a, b, fmod(a, b)); }
template <class T> FN T integer_power(T base, T exponent) {
    if (exponent < 0) return base == 1 ? 1 : i64(base) == -1 ? (exponent & 1 ? -1 : 1) : 0;
    T power = 1;
    for (; exponent; exponent >>= 1, base = mul(base, base))
        if (exponent & 1) power = mul(power, base);
    return power;
}

// An integer in the order of the floats, with both zeros equal, and NaN above all.
FN i64 ordinal(f32 value) {
    i32 bits = bits_as<i32>(value);
    return value != value ? 0x7fffffff : bits < 0 ? -(bits & 0x7fffffff) : bits;
}
FN i64 key(i64 ordinal, i64 position) { return u64(ordinal) << 32 | u32(~position); }

FN i64 philox(u64 seed, u64 counter, u64 subsequence, bool high) {
    u32 a = counter, b = counter >> 32, c = subsequence, d = subsequence >> 32, left = seed, right = seed >> 32;
    UNROLL(10)
    for (int round = 0; round < 10; round++, left += 0x9E3779B9, right += 0xBB67AE85) {
        u64 first = u64(0xD2511F53) * a, second = u64(0xCD9E8D57) * c;
        a = u32(second >> 32) ^ b ^ left, b = second, c = u32(first >> 32) ^ d ^ right, d = first;
    }
    return high ? u64(d) << 32 | c : u64(b) << 32 | a;
}

FN int subscript(i64 value, int bound, bool wraps, bool& is_bad) {
    if (wraps && value < 0) value += bound;
    is_bad |= u64(value) >= u64(bound);
    return u64(value) < u64(bound) ? value : 0;
}

template <int bytes> struct Word { typedef u32 Type; typedef i32 Signed; };
template <> struct Word<8> { typedef u64 Type; typedef i64 Signed; };
template <class T> FN void atomic_mul(T* at, T value) {
    typedef typename Word<sizeof(T)>::Type Bits;
    for (Bits found = 0, old = 1; found != old;) {
        old = found;
        found = compare_and_swap((Bits*)at, old, bits_as<Bits>(mul(bits_as<T>(old), value)));
    }
}

// Floats of one sign are ordered as their bits are, and the NaN that is written beats all else.
// Elements only move one way, so even a stale value can show that an update is not needed.
template <class T> FN void atomic_extreme(T* at, T value, bool is_maximum) {
    typedef typename Word<sizeof(T)>::Type Bits;
    typedef typename Word<sizeof(T)>::Signed Signed;
    const T old = *at;
    if (old != old || (is_maximum ? value <= old : value >= old)) return;
    const Bits bits = value != value ? Bits(-1) >> is_maximum : bits_as<Bits>(value);
    if (T(0.5) != 0 && Signed(bits) < 0) atomic_integer((Bits*)at, bits, !is_maximum);
    else atomic_integer((Signed*)at, Signed(bits), is_maximum);
}
template <class T> FN void atomic_maximum(T* at, T value) { atomic_extreme(at, value, true); }
template <class T> FN void atomic_minimum(T* at, T value) { atomic_extreme(at, value, false); }

// Keeps a lane's count, or that of its warp where lanes are threads. Turn 0 counts from 0.
FN void count_lanes(u64* total, u32 count, bool is_mask, bool is_serial, u64 turn) {
    for (int distance = is_serial ? 16 : 0; distance; distance /= 2) {
        const u32 other = exchange(count, distance);
        count = is_mask ? count | other : count + other;
    }
    if (this_thread() % (is_serial ? 32 : THREADS)) return;
    const u64 before = turn ? *total : 0;
    *total = is_mask ? before | count : before + count;
}

template <class T> FN void save(u64* at, T value) { *(T*)at = value; }
template <class T> FN void restore(const u64* at, T& value) { value = *(const T*)at; }
FN void copy_shared(char* to, const char* from) {
    for (int at = this_thread(); at < SHARED_BYTES / 8; at += THREADS) ((u64*)to)[at] = ((const u64*)from)[at];
}

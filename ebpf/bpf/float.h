/*
 * IEEE 754 arithmetic on bits, as BPF has no floats: rounded to nearest with ties to even, with
 * subnormals, and with one NaN. Only rare cases branch, since signs and magnitudes are random.
 */
#pragma once

#include "kernel.h"

/* The bits in each field. Every caller passes a constant. */
struct format {
	int exponent;
	int mantissa;
};

#define HALF ((struct format){ 5, 10 })
#define BFLOAT ((struct format){ 8, 7 })
#define SINGLE ((struct format){ 8, 23 })
#define DOUBLE ((struct format){ 11, 52 })

#define SIGN_OF(f) (1ULL << (f.exponent + f.mantissa))
#define INFINITY_OF(f) (SIGN_OF(f) - (1ULL << f.mantissa))
#define NAN_OF(f) (INFINITY_OF(f) | 1ULL << (f.mantissa - 1))
#define BIAS_OF(f) ((1LL << (f.exponent - 1)) - 1)

/* The leading bit of a normalised significand. The lowest also stands for all that were lost. */
#define TOP 62

/* The magnitude significand · 2^(exponent − bias − TOP). */
struct unpacked {
	__u64 significand;
	__s64 exponent;
};

/* All ones if a < b. They differ by less than 2⁶³. */
INLINE __u64 below(__u64 a, __u64 b)
{
	__s64 difference = a - b;

	OPAQUE(difference);
	difference >>= 63;
	OPAQUE(difference);
	return difference;
}

INLINE __u64 choose(__u64 mask, __u64 if_set, __u64 if_clear)
{
	return if_clear ^ ((if_set ^ if_clear) & mask);
}

/* Of a value below 2⁶³, keeping a trace of the bits that it drops. */
INLINE __u64 shift_right(__u64 value, __u64 count)
{
	__u64 kept;

	count = (count | below(63, count)) & 63;
	kept = value >> count;
	return kept | (below(kept << count, value) & 1);
}

INLINE struct unpacked unpack(__u64 magnitude, const struct format f)
{
	__u64 exponent = magnitude >> f.mantissa;

	/* A subnormal has the exponent of the smallest normal number, and no leading bit. */
	exponent -= below(exponent, 1);
	magnitude -= (exponent - 1) << f.mantissa;
	return (struct unpacked){ magnitude << (TOP - f.mantissa), exponent };
}

/* Of a number that is not zero. */
INLINE struct unpacked normalise(struct unpacked x)
{
	/* For each value of the top four bits, how many of them are leading zeros. */
	const __u64 zeros = 0x11112230;
	__u64 count;

	if (x.significand >> (TOP - 3)) {
		count = zeros >> (x.significand >> (TOP - 3) << 2) & 3;
		return (struct unpacked){ x.significand << count, x.exponent - count };
	}
#pragma unroll
	for (int width = 32; width; width /= 2) {
		count = below(x.significand, 1ULL << (TOP + 1 - width)) & width;
		x.significand <<= count;
		x.exponent -= count;
	}
	return x;
}

/* Drops the low bits, rounding to nearest with ties to even. */
INLINE __u64 round_off(__u64 bits, const int count)
{
	return (bits + (1ULL << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

/* The nearest magnitude to a number that is normalised, or far too small for the format. */
INLINE __u64 pack_normalised(struct unpacked x, const struct format f)
{
	if (x.exponent > 2 * BIAS_OF(f))
		return INFINITY_OF(f);
	if (x.exponent < 1)
		x = (struct unpacked){ shift_right(x.significand, 1 - x.exponent), 1 };
	/* The leading bit, and any carry from rounding, add to the exponent. */
	return ((__u64)(x.exponent - 1) << f.mantissa) + round_off(x.significand, TOP - f.mantissa);
}

/* The same for any that is not zero. */
INLINE __u64 pack(struct unpacked x, const struct format f)
{
	return pack_normalised(normalise(x), f);
}

INLINE __u64 float_add(__u64 a, __u64 b, const struct format f)
{
	const __u64 sign = SIGN_OF(f);
	__u64 larger = choose(below(a & ~sign, b & ~sign), b, a), smaller = a ^ b ^ larger;
	__u64 subtracts = below(0, (a ^ b) >> (f.exponent + f.mantissa));
	struct unpacked x, y;

	if ((larger & ~sign) >= INFINITY_OF(f))
		return (larger & ~sign) > INFINITY_OF(f) || (a ^ b) == sign ? NAN_OF(f) : larger;
	x = unpack(larger & ~sign, f);
	y = unpack(smaller & ~sign, f);
	/* Both move down a bit, to make room for a carry. */
	y.significand = shift_right(y.significand, x.exponent - y.exponent + 1);
	x.significand = (x.significand >> 1) + ((y.significand ^ subtracts) - subtracts);
	x.exponent++;
	return x.significand ? (larger & sign) | pack(x, f) : a & b & sign;
}

INLINE __u64 float_multiply(__u64 a, __u64 b, const struct format f)
{
	__u64 sign = (a ^ b) & SIGN_OF(f), high, middle, low;
	struct unpacked x, y;

	a &= ~SIGN_OF(f);
	b &= ~SIGN_OF(f);
	if (a > INFINITY_OF(f) || b > INFINITY_OF(f))
		return NAN_OF(f);
	if (a == INFINITY_OF(f) || b == INFINITY_OF(f))
		return a && b ? sign | INFINITY_OF(f) : NAN_OF(f);
	if (!a || !b)
		return sign;
	x = normalise(unpack(a, f));
	y = normalise(unpack(b, f));
	a = x.significand;
	b = y.significand;
	low = (__u64)(__u32)a * (__u32)b;
	middle = (a >> 32) * (__u32)b + (b >> 32) * (__u32)a + (low >> 32);
	high = (a >> 32) * (b >> 32) + (middle >> 32);
	x.significand = high | (below(0, (__u32)(middle | low)) & 1);
	x.exponent += y.exponent - BIAS_OF(f) + 64 - TOP;
	return sign | pack(x, f);
}

/* What moves an exponent from 16 bits to 32, in place. */
#define REBIAS ((BIAS_OF(SINGLE) - BIAS_OF(HALF)) << SINGLE.mantissa)
#define WIDENING (SINGLE.mantissa - HALF.mantissa)

INLINE __u32 widen_f16(__u32 half)
{
	__u32 sign = (half & SIGN_OF(HALF)) << 16, magnitude = half & ~SIGN_OF(HALF);
	struct unpacked subnormal = { (__u64)magnitude << (TOP - HALF.mantissa), 1 + BIAS_OF(SINGLE) - BIAS_OF(HALF) };

	if (magnitude >= INFINITY_OF(HALF))
		return sign | INFINITY_OF(SINGLE) | magnitude << WIDENING;
	if (magnitude >> HALF.mantissa)
		return sign | ((magnitude << WIDENING) + REBIAS);
	return magnitude ? sign | pack(subnormal, SINGLE) : sign;
}

INLINE __u32 narrow_f16(__u32 single)
{
	__u32 sign = single >> 16 & SIGN_OF(HALF), magnitude = single & ~SIGN_OF(SINGLE);
	struct unpacked x = unpack(magnitude, SINGLE);

	if (magnitude > INFINITY_OF(SINGLE))
		return NAN_OF(HALF);
	x.exponent += BIAS_OF(HALF) - BIAS_OF(SINGLE);
	return sign | pack_normalised(x, HALF);
}

/* The lesser, with −0 below +0, or with `reversed` all ones the greater. */
INLINE __u64 float_least(__u64 a, __u64 b, __u64 reversed, const struct format f)
{
	const int spare = 63 - f.exponent - f.mantissa;
	__u64 x = a & ~SIGN_OF(f), y = b & ~SIGN_OF(f);
	__u64 is_negative = (__s64)(a << spare) >> 63, signs_differ = (__s64)((a ^ b) << spare) >> 63;
	__u64 takes_b = (below(y, x) | signs_differ) ^ is_negative ^ reversed;

	return choose(below(INFINITY_OF(f), x) | below(INFINITY_OF(f), y), NAN_OF(f), choose(takes_b, b, a));
}

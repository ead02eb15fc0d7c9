/* The arithmetic of each reduction: the twin of net/protocol/src/encoding/reduction.rs. */
#pragma once

#include "buffer.h"
#include "float.h"
#include "wire.h"

struct operands {
	__u8 *to;
	const __u8 *from;
	__u32 len;
	__u32 reduction;
};

/* Sets the first `count` elements `a` of a step of `to` from themselves and the `b` in `from`. */
#define EACH(unrolling, type, count, value)                                             \
	_Pragma(unrolling) for (__u64 i = 0; i < STEP / sizeof(type) && i < (count); i++) { \
		__u64 a = ((type *)(to + at))[i], b = ((const type *)(from + at))[i];   \
                                                                                        \
		((type *)(to + at))[i] = (value);                                       \
		asm volatile("" : : : "memory");                                        \
	}

/* The ends of `combine_step`: for a whole step, or no further than the payload where elements are dear. */
#define RETURN_EACH(type, value)                   \
	do {                                       \
		EACH("nounroll", type, STEP, value) \
		return 0;                          \
	} while (0)
#define RETURN_EACH_FLOAT(type, value)                                                       \
	do {                                                                                 \
		EACH("nounroll", type, (operands->len - at) / sizeof(type), value)                  \
		return 0;                                                                    \
	} while (0)
#define RETURN_INTEGERS(type)                                                       \
	do {                                                                        \
		__u64 flip = (type)(reversed ^ is_signed << (8 * sizeof(type) - 1)); \
                                                                                    \
		if (op == PRODUCT)                                                  \
			RETURN_EACH(type, a * b);                                   \
		RETURN_EACH(type, least(a, b, flip, 8 * sizeof(type)));             \
	} while (0)

/* Adds the integers packed in two words, whose top bits are `tops`, with no carry between them. */
INLINE __u64 add_packed(__u64 a, __u64 b, __u64 tops)
{
	return ((a & ~tops) + (b & ~tops)) ^ ((a ^ b) & tops);
}

/* The lesser once the bits of `flip` are inverted, which gives any order. */
INLINE __u64 least(__u64 a, __u64 b, __u64 flip, const int bits)
{
	__u64 x = a ^ flip, y = b ^ flip;

	/* Halved, they differ by less than 2⁶³. A tie between the halves falls to the lowest bits. */
	return choose(bits < 64 ? below(y, x) : below(y >> 1, (x >> 1) + (x & ~y & 1)), b, a);
}

/* Products are rare, and cost the verifier least outside any loop. It runs at each job's start. */
GLOBAL __u64 multiply_singles(__u32 a, __u32 b)
{
	return float_multiply(a, b, SINGLE);
}

GLOBAL __u64 multiply_doubles(__u64 a, __u64 b)
{
	return float_multiply(a, b, DOUBLE);
}

static long combine_step(__u64 step, const struct operands *operands)
{
	__u64 op = OP_OF(operands->reduction), type = TYPE_OF(operands->reduction);
	__u64 at = step * STEP, reversed = below(MIN, op), is_signed = type & 1, tops;
	const __u8 *from = operands->from;
	__u8 *to = operands->to;

	if (step >= BUFFER_LEN / STEP)
		return 1;
	if (op == AND)
		RETURN_EACH(__u64, a & b);
	if (op == XOR)
		RETURN_EACH(__u64, a ^ b);
	if (op == SUM && type <= U64) {
		tops = type <= U8 ? 0x8080808080808080 : type <= U16 ? 0x8000800080008000 : 0;
		RETURN_EACH(__u64, add_packed(a, b, tops));
	}
	switch (type) {
	case I8 ... U8:
		RETURN_INTEGERS(__u8);
	case I16 ... U16:
		RETURN_INTEGERS(__u16);
	case I32 ... U32:
		RETURN_INTEGERS(__u32);
	case I64 ... U64:
		RETURN_INTEGERS(__u64);
	case F32:
		if (op == SUM)
			RETURN_EACH_FLOAT(__u32, float_add(a, b, SINGLE));
		if (op == PRODUCT)
			RETURN_EACH_FLOAT(__u32, multiply_singles(a, b));
		RETURN_EACH(__u32, float_least(a, b, reversed, SINGLE));
	case F64:
		if (op == SUM)
			RETURN_EACH_FLOAT(__u64, float_add(a, b, DOUBLE));
		if (op == PRODUCT)
			RETURN_EACH_FLOAT(__u64, multiply_doubles(a, b));
		RETURN_EACH(__u64, float_least(a, b, reversed, DOUBLE));
	case F16:
		RETURN_EACH(__u16, float_least(a, b, reversed, HALF));
	default:
		RETURN_EACH(__u16, float_least(a, b, reversed, BFLOAT));
	}
}

/* Any reduction but the sums and products of 16-bit floats, which are widened first. */
GLOBAL int combine(struct buffer *sum, const struct buffer *next, __u32 len, __u32 reduction)
{
	struct operands operands = { (__u8 *)sum, (const __u8 *)next, len, reduction };
	const __u8 *from = operands.from;
	__u8 *to = operands.to;

	if (!sum || !next)
		return 0;
	if (OP_OF(reduction) == OR)
		FOR_EACH_STEP(at, len) EACH("unroll", __u64, STEP, a | b)
	else if (reduction == (SUM << 4 | I32) || reduction == (SUM << 4 | U32))
		FOR_EACH_STEP(at, len) EACH("unroll", __u32, STEP, a + b)
	else
		bpf_loop((len + STEP - 1) / STEP, combine_step, &operands, 0);
	return 0;
}

/* The 16-bit floats that widen into one buffer. */
#define HALVES_LEN (BUFFER_LEN / 2)

struct halves {
	__u8 bytes[HALVES_LEN];
};

static long widen_step(__u64 step, const struct operands *operands)
{
	const __u16 *halves = (const __u16 *)operands->from;
	__u32 *singles = (__u32 *)operands->to;

	if (step >= BUFFER_LEN / STEP)
		return 1;
	halves += step * (STEP / 4);
	singles += step * (STEP / 4);
#pragma nounroll
	for (int i = 0; i < STEP / 4; i++)
		singles[i] = TYPE_OF(operands->reduction) == F16 ? widen_f16(halves[i]) : (__u32)halves[i] << 16;
	return 0;
}

static long narrow_step(__u64 step, const struct operands *operands)
{
	const __u32 *singles = (const __u32 *)operands->from;
	__u16 *halves = (__u16 *)operands->to;

	if (step >= BUFFER_LEN / STEP)
		return 1;
	halves += step * (STEP / 4);
	singles += step * (STEP / 4);
#pragma nounroll
	for (int i = 0; i < STEP / 4; i++)
		halves[i] = TYPE_OF(operands->reduction) == F16 ? narrow_f16(singles[i]) : round_off(singles[i], 16);
	return 0;
}

/* `len` is that of the singles. */
GLOBAL int widen(struct buffer *singles, const struct halves *halves, __u32 len, __u32 reduction)
{
	struct operands operands = { (__u8 *)singles, (const __u8 *)halves, len, reduction };

	if (singles && halves)
		bpf_loop((len + STEP - 1) / STEP, widen_step, &operands, 0);
	return 0;
}

GLOBAL int narrow(struct halves *halves, const struct buffer *singles, __u32 len, __u32 reduction)
{
	struct operands operands = { (__u8 *)halves, (const __u8 *)singles, len, reduction };

	if (singles && halves)
		bpf_loop((len + STEP - 1) / STEP, narrow_step, &operands, 0);
	return 0;
}

/* The arithmetic of each reduction: the twin of net/protocol/src/encoding/reduction.rs. */
#pragma once

#include "buffer.h"
#include "float.h"
#include "wire.h"

struct operands {
	struct buffer *sum;
	const struct buffer *next;
	/* Where 16-bit floats are combined, and whether this starts or ends that. */
	__u32 *wide;
	__u32 is_first;
	__u32 is_last;
	__u32 reduction;
};

/* Sets each element `a` in a step of the sum from itself and the `b` at its place. */
#define EACH(type, unrolling, value)                                           \
	do {                                                                   \
		_Pragma(unrolling) for (__u64 i = 0; i < STEP / sizeof(type); i++) { \
			__u64 a = ((type *)sum)[i], b = ((const type *)next)[i];     \
                                                                               \
			((type *)sum)[i] = (value);                            \
			asm volatile("" : : : "memory");                       \
		}                                                              \
		return 0;                                                      \
	} while (0)

/* Adds the integers packed in two words, whose top bits are `tops`, with no carry between them. */
INLINE __u64 add_packed(__u64 a, __u64 b, const __u64 tops)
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

#define INTEGERS(type)                                                                        \
	do {                                                                                  \
		const int bits = 8 * sizeof(type);                                            \
		__u64 flip = (type)(reversed ^ is_signed << (bits - 1));                      \
                                                                                              \
		if (op == PRODUCT)                                                            \
			EACH(type, "nounroll", a * b);                                        \
		EACH(type, "nounroll", least(a, b, flip, bits));                              \
	} while (0)

/* One step of a reduction in which order does not matter. */
static long combine_step(__u64 step, const struct operands *operands)
{
	__u64 op = OP_OF(operands->reduction), type = TYPE_OF(operands->reduction);
	__u64 reversed, is_signed;
	const __u8 *next;
	__u8 *sum;

	if (step >= BUFFER_LEN / STEP)
		return 1;
	sum = &operands->sum->bytes[step * STEP];
	next = &operands->next->bytes[step * STEP];
	if (op == SUM) {
		if (type == I32 || type == U32)
			EACH(__u32, "unroll", a + b);
		if (type >= I64)
			EACH(__u64, "unroll", a + b);
		if (type >= I16)
			EACH(__u64, "nounroll", add_packed(a, b, 0x8000800080008000));
		EACH(__u64, "nounroll", add_packed(a, b, 0x8080808080808080));
	}
	if (op == OR)
		EACH(__u64, "unroll", a | b);
	if (op == AND)
		EACH(__u64, "unroll", a & b);
	if (op == XOR)
		EACH(__u64, "unroll", a ^ b);

	reversed = below(MIN, op);
	is_signed = type & 1;
	switch (type) {
	case I8 ... U8:
		INTEGERS(__u8);
	case I16 ... U16:
		INTEGERS(__u16);
	case I32 ... U32:
		INTEGERS(__u32);
	case I64 ... U64:
		INTEGERS(__u64);
	case F32:
		EACH(__u32, "nounroll", float_least(a, b, reversed, SINGLE));
	case F64:
		EACH(__u64, "nounroll", float_least(a, b, reversed, DOUBLE));
	case F16:
		EACH(__u16, "nounroll", float_least(a, b, reversed, HALF));
	default:
		EACH(__u16, "nounroll", float_least(a, b, reversed, BFLOAT));
	}
}

GLOBAL int combine(struct buffer *sum, const struct buffer *next, __u32 len, __u32 reduction)
{
	struct operands operands = { .sum = sum, .next = next, .reduction = reduction };

	if (sum && next)
		bpf_loop((len + STEP - 1) / STEP, combine_step, &operands, 0);
	return 0;
}

#define ARITHMETIC(a, b, operands, format) \
	(OP_OF((operands)->reduction) == SUM ? float_add(a, b, format) : float_multiply(a, b, format))

static long fold_double(__u64 i, const struct operands *operands)
{
	__u64 *sum = (__u64 *)operands->sum;

	if (i >= BUFFER_LEN / sizeof(*sum))
		return 1;
	sum[i] = ARITHMETIC(sum[i], ((const __u64 *)operands->next)[i], operands, DOUBLE);
	return 0;
}

static long fold_single(__u64 i, const struct operands *operands)
{
	__u32 *sum = (__u32 *)operands->sum;

	if (i >= BUFFER_LEN / sizeof(*sum))
		return 1;
	sum[i] = ARITHMETIC(sum[i], ((const __u32 *)operands->next)[i], operands, SINGLE);
	return 0;
}

/* These two are functions so that the verifier adds up their paths, and does not multiply them. */
GLOBAL int widen(__u32 half, __u32 reduction)
{
	return TYPE_OF(reduction) == F16 ? float_convert(half, HALF, SINGLE) : half << 16;
}

GLOBAL int narrow(__u32 single, __u32 reduction)
{
	if (TYPE_OF(reduction) == F16)
		return float_convert(single, SINGLE, HALF);
	return (single + 0x7fff + (single >> 16 & 1)) >> 16;
}

static long fold_half(__u64 i, const struct operands *operands)
{
	__u16 *sum = (__u16 *)operands->sum;
	__u32 a, b;

	if (i >= BUFFER_LEN / sizeof(*sum))
		return 1;
	a = operands->is_first ? widen(sum[i], operands->reduction) : operands->wide[i];
	b = widen(((const __u16 *)operands->next)[i], operands->reduction);
	operands->wide[i] = ARITHMETIC(a, b, operands, SINGLE);
	if (operands->is_last)
		sum[i] = narrow(operands->wide[i], operands->reduction);
	return 0;
}

enum turn { FIRST_TURN = 1, LAST_TURN = 2 };

/* One rank's turn in an ordered reduction. Nothing else may use the scratch between the turns. */
GLOBAL int fold_in_turn(struct buffer *sum, const struct buffer *next, __u32 len, __u32 reduction, __u32 turn)
{
	struct operands operands = { sum, next, lookup_index(&scratch, 0), turn & FIRST_TURN, turn & LAST_TURN,
				     reduction };

	if (!sum || !next || !operands.wide)
		return 0;
	if (TYPE_OF(reduction) == F64)
		bpf_loop(len / 8, fold_double, &operands, 0);
	else if (TYPE_OF(reduction) == F32)
		bpf_loop(len / 4, fold_single, &operands, 0);
	else
		bpf_loop(len / 2, fold_half, &operands, 0);
	return 0;
}

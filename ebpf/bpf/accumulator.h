/* A slot's numbers: the twin of net/protocol/src/accumulator.rs. */
#pragma once

#include "reduce.h"

/*
 * The loader sizes it. A slot's first row becomes its sum. At the root each rank has a row, where
 * the payloads of an ordered reduction wait until all have come. A leaf keeps upstream's sum in a
 * second, as a reply may still be reading the first.
 */
MAP(rows, BPF_MAP_TYPE_ARRAY, 1, ALIGNED, __u32, struct buffer);

struct accumulator {
	/* Of each payload. Zero while only bare headers have come. */
	__u16 len;
	__u8 reduction;
	__u8 is_begun;
};

/* That of the packet at hand, which has been checked to lie within its frame. */
struct payload {
	struct xdp_md *context;
	__u32 len;
	__u32 first_row;
};

INLINE void restart(struct accumulator *sum, __u8 reduction, __u32 len)
{
	*sum = (struct accumulator){ len, reduction, 0 };
}

INLINE int takes(const struct accumulator *sum, __u8 reduction, __u32 len)
{
	return reduction == sum->reduction &&
	       (len == sum->len || ((!len || !sum->len) && !is_ordered(reduction)));
}

INLINE void add(struct accumulator *sum, __u8 rank, const struct payload *payload)
{
	int is_held = is_ordered(sum->reduction), is_combined = sum->is_begun && !is_held;
	struct buffer *row = lookup_index(&rows, payload->first_row + (is_held ? rank : 0));
	struct scratch *copy = lookup_index(&scratch, 0);

	if (!row || !copy || !payload->len)
		return;
	load_payload(payload->context, HEADERS_LEN, is_combined ? &copy->buffer : row, payload->len);
	if (is_combined)
		combine(row, &copy->buffer, payload->len, sum->reduction);
	sum->len = payload->len;
	sum->is_begun = 1;
}

struct folding {
	__u32 first_row;
	__u32 ranks;
	__u32 len;
	__u32 reduction;
};

static long fold_row(__u32 turn, const struct folding *all)
{
	combine(lookup_index(&rows, all->first_row), lookup_index(&rows, all->first_row + turn + 1), all->len,
		all->reduction);
	return 0;
}

/* Goes through all ranks for the first half of the rows, and then for the second if that is used. */
static long fold_halves(__u32 turn, const struct folding *all)
{
	__u32 rank = turn % all->ranks, is_second = turn >= all->ranks;
	__u32 len = 2 * (is_second ? all->len - HALVES_LEN : all->len < HALVES_LEN ? all->len : HALVES_LEN);
	struct halves *result = lookup_index(&rows, all->first_row), *next = lookup_index(&rows, all->first_row + rank);
	struct scratch *wide = lookup_index(&scratch, 0);

	if (!result || !next || !wide)
		return 1;
	widen(rank ? &wide->more : &wide->buffer, next + is_second, len, all->reduction);
	if (rank)
		combine(&wide->buffer, &wide->more, len, OP_OF(all->reduction) << 4 | F32);
	if (rank + 1 == all->ranks)
		narrow(result + is_second, &wide->buffer, len, all->reduction);
	return 0;
}

/* After the last rank of an ordered reduction. */
GLOBAL int finish_sum(const struct accumulator *sum, __u32 first_row, __u32 ranks)
{
	struct folding all;

	if (!sum)
		return 0;
	all = (struct folding){ first_row, ranks, sum->len, sum->reduction };
	if (TYPE_OF(all.reduction) < F16) {
		bpf_loop(ranks - 1, fold_row, &all, 0);
		/* Or the compiler makes one call of the two, which the kernel then cannot inline. */
		OPAQUE(ranks);
	} else if (ranks > 1) {
		bpf_loop(all.len > HALVES_LEN ? 2 * ranks : ranks, fold_halves, &all, 0);
	}
	return 0;
}

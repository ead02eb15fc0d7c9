/* A slot's numbers: the twin of net/protocol/src/accumulator.rs. */
#pragma once

#include "reduce.h"

/*
 * The loader sizes it: a row for each rank in each slot. A slot's first row becomes its sum. Only
 * an ordered reduction uses the others, where each payload waits until all have come.
 */
MAP(rows, BPF_MAP_TYPE_ARRAY, 1, 0, __u32, struct buffer);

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
	int is_held = is_ordered(sum->reduction);
	struct buffer *row = lookup_index(&rows, payload->first_row + (is_held ? rank : 0));
	struct scratch *copy = lookup_index(&scratch, 0);

	if (!row || !copy || !payload->len)
		return;
	if (is_held || !sum->is_begun) {
		load_payload(payload->context, HEADERS_LEN, row, payload->len);
	} else {
		load_payload(payload->context, HEADERS_LEN, &copy->buffer, payload->len);
		combine(row, &copy->buffer, payload->len, sum->reduction);
	}
	sum->len = payload->len;
	sum->is_begun = 1;
}

struct folding {
	__u32 first_row;
	__u32 turns;
	__u32 len;
	__u32 reduction;
};

static long fold_row(__u32 turn, const struct folding *all)
{
	fold_in_turn(lookup_index(&rows, all->first_row), lookup_index(&rows, all->first_row + turn + 1), all->len,
		     all->reduction, (turn == 0 ? FIRST_TURN : 0) | (turn + 1 == all->turns ? LAST_TURN : 0));
	return 0;
}

/* After the last rank. */
INLINE void finish_sum(const struct accumulator *sum, __u32 first_row, __u32 ranks)
{
	struct folding all = { first_row, ranks - 1, sum->len, sum->reduction };

	if (is_ordered(sum->reduction))
		bpf_loop(all.turns, fold_row, &all, 0);
}

/* Counters, in the order of `Event` in net/protocol/src/wire/counters.rs. */
#pragma once

#include "kernel.h"

enum event {
	ADDED,
	COMPLETED,
	SENT_AGAIN,
	REPORTED_MISSING,
	REPORTED_MISMATCH,
	ECHOED,
	FORWARDED,
	DROPPED_MALFORMED,
	DROPPED_DAMAGED,
	DROPPED_OVERSIZED,
	DROPPED_WRONG_TOKEN,
	DROPPED_WRONG_RANK,
	DROPPED_STALE,
	DROPPED_EARLY,
	DROPPED_CONFLICT,
	DROPPED_WRONG_KEY,
	DROPPED_WRONG_VERSION,
	SLOT_BUSY,
	SPLIT_FRAME,
	UNSERVED_QUEUE,
	RX_RING_FULL,
	NO_BUFFER,
	SOCKET_FULL,
	TX_RING_FULL,
	TX_ERROR,
	REDIRECT_ERROR,
	NIC_MISSED,
	NIC_ERROR,
	NIC_DROPPED,
	EVENTS,
};

struct counters {
	__u64 of[EVENTS];
};

MAP(counters, BPF_MAP_TYPE_PERCPU_ARRAY, 1, 0, __u32, struct counters);

INLINE void count_many(enum event event, __u32 times)
{
	struct counters *all = lookup_index(&counters, 0);

	if (all && event < EVENTS)
		all->of[event] += times;
}

INLINE void count(enum event event)
{
	count_many(event, 1);
}

INLINE int drop(enum event reason)
{
	count(reason);
	return XDP_DROP;
}

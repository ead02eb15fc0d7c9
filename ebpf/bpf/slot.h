/* The slot rule: the twin of net/protocol/src/slot.rs, which has the table that specifies it. */
#pragma once

#include "accumulator.h"
#include "events.h"

struct slot {
	__u64 lock;
	/* The tag less the slot's index, so that the zeros of a new map are the starting state. */
	__u64 lap;
	__u64 seen;
	__u64 receivers;
	__u64 call;
	/* In a leaf: the ranks not yet told of upstream's "missing", and the latest forwarded. */
	__u64 owed;
	__u8 latest;
	__u8 done;
	__u8 poisoned;
	__u8 flags; /* those to echo */
	struct accumulator sum;
	__u64 unused;
};

/* The loader fills this in. */
struct job {
	__u64 token;
	__u64 everyone;
	__u16 ranks;
	__u16 channels;
	__u32 slots; /* of each channel */
	__u16 payload;
	__u16 rows; /* of each slot */
	__u32 local_rank; /* upstream, or NO_RANK at the root */
};

/* Every rank's packet is in. */
INLINE enum event finish(struct slot *slot, const struct job *job, __u8 rank)
{
	if (job->local_rank == NO_RANK) {
		slot->done = 1;
		return COMPLETED;
	}
	slot->latest = rank;
	return FORWARDED;
}

INLINE int is_same_call(const struct slot *slot, const struct header *header, const struct payload *payload)
{
	return header->detail == slot->call && takes(&slot->sum, header->reduction, payload->len);
}

/* Runs under the slot's lock, and leaves the reply's `seq` and `detail` in the header. */
INLINE enum event apply(struct slot *slot, const struct job *job, struct header *header,
			const struct payload *payload)
{
	__u64 index = header->seq & (job->slots - 1);
	__u64 lap = header->seq - index;
	__u64 rank = 1ULL << header->rank;
	__u64 receiver = header->flags & DECLINES ? 0 : rank;

	if (slot->poisoned)
		goto mismatch;
	if (slot->done && lap == slot->lap + job->slots) {
		slot->lap = lap;
		slot->seen = 0;
		slot->done = 0;
	}
	if (lap != slot->lap)
		return lap < slot->lap ? DROPPED_STALE : DROPPED_EARLY;

	if (slot->seen & rank) {
		if (!is_same_call(slot, header, payload) || (slot->receivers & rank) != receiver)
			return DROPPED_CONFLICT;
		if (slot->seen != job->everyone || slot->owed & rank) {
			slot->owed &= ~rank;
			header->detail = job->everyone & ~slot->seen;
			return REPORTED_MISSING;
		}
		return slot->done ? SENT_AGAIN : finish(slot, job, header->rank);
	}
	if (!slot->seen) {
		slot->call = header->detail;
		slot->receivers = 0;
		slot->flags = 0;
		restart(&slot->sum, header->reduction, payload->len);
	} else if (!is_same_call(slot, header, payload)) {
		slot->poisoned = 1;
		goto mismatch;
	}
	add(&slot->sum, header->rank, payload);
	slot->seen |= rank;
	slot->receivers |= receiver;
	slot->flags |= header->flags & ECHOED_FLAGS;
	if (slot->seen != job->everyone)
		return ADDED;
	if (is_ordered(header->reduction))
		finish_sum(&slot->sum, payload->first_row, job->ranks);
	return finish(slot, job, header->rank);

mismatch:
	header->seq = slot->lap + index;
	header->detail = 0;
	return REPORTED_MISMATCH;
}

/* The same for a leaf's packet from upstream. It leaves the reply's rank in the header, too. */
INLINE enum event apply_answer(struct slot *slot, const struct job *job, struct header *header,
			       const struct payload *payload)
{
	__u64 lap = header->seq & ~(__u64)(job->slots - 1);

	if (lap != slot->lap || slot->seen != job->everyone || slot->done || slot->poisoned)
		return DROPPED_STALE;
	if (header->kind == KIND_MISMATCH) {
		slot->poisoned = 1;
		header->rank = NO_RANK;
		return REPORTED_MISMATCH;
	}
	if (header->kind == KIND_MISSING) {
		header->rank = slot->latest;
		header->detail = 0;
		slot->owed = job->everyone & ~(1ULL << slot->latest);
		return REPORTED_MISSING;
	}
	if (!is_same_call(slot, header, payload))
		return DROPPED_CONFLICT;
	slot->done = 1;
	slot->owed = 0;
	slot->flags = header->flags & ECHOED_FLAGS;
	header->rank = header->kind == KIND_SUM_AGAIN || header->rank == job->local_rank ? slot->latest : NO_RANK;
	restart(&slot->sum, header->reduction, payload->len);
	add(&slot->sum, 0, payload);
	return COMPLETED;
}

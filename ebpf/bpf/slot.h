/* The slot rule: the twin of net/protocol/src/slot.rs, which has the table that specifies it. */
#pragma once

#include "events.h"
#include "wire.h"

struct slot {
	struct bpf_spin_lock lock;
	__u16 blocks;
	__u8 done;
	__u8 poisoned;
	/* The tag less the slot's index, so that the zeros of a new map are the starting state. */
	__u64 lap;
	__u64 seen;
	__u64 call;
	/* In a leaf: the ranks not yet told of upstream's "missing", and the latest forwarded. */
	__u64 owed;
	__u64 latest;
	union block sum[MAX_BLOCKS];
};

/* The loader fills this in. */
struct job {
	__u64 token;
	__u64 everyone;
	__u32 ranks;
	__u32 slots;
	__u32 payload;
	__u32 local_rank; /* upstream, or NO_RANK at the root */
};

struct payload {
	union block *blocks;
	__u32 count;
	void *end;
};

/* The caller has checked the length; the verifier wants it checked for each block. */
#define FOR_EACH_BLOCK(i, p)                                  \
	_Pragma("nounroll") for (__u64 i = 0;                 \
				 i < MAX_BLOCKS && i < (p)->count && \
				 (void *)&(p)->blocks[i + 1] <= (p)->end; i++)

INLINE void store_words(struct slot *slot, const struct payload *p)
{
	FOR_EACH_BLOCK(i, p)
		slot->sum[i] = p->blocks[i];
}

INLINE void load_words(const struct slot *slot, const struct payload *p)
{
	FOR_EACH_BLOCK(i, p)
		p->blocks[i] = slot->sum[i];
}

/* With `reply` the packet becomes the sum, too. */
INLINE void add_words(struct slot *slot, const struct payload *p, const int reply)
{
	FOR_EACH_BLOCK(i, p) {
#pragma unroll
		for (int w = 0; w < 8; w++) {
			__u32 sum = slot->sum[i].words[w] + p->blocks[i].words[w];

			slot->sum[i].words[w] = sum;
			if (reply)
				p->blocks[i].words[w] = sum;
		}
	}
}

/* Every rank's packet is in, and the packet holds their sum. */
INLINE enum event finish(struct slot *slot, const struct job *job, __u16 rank)
{
	if (job->local_rank == NO_RANK) {
		slot->done = 1;
		return COMPLETED;
	}
	slot->latest = rank;
	return FORWARDED;
}

/* Runs under the slot's lock, and leaves the reply's `seq`, `detail` and words in the packet. */
INLINE enum event apply(struct slot *slot, const struct job *job, struct header *header,
			const struct payload *p)
{
	__u64 index = header->seq & (job->slots - 1);
	__u64 lap = header->seq - index;
	__u64 rank = 1ULL << header->rank;
	int same_call;

	if (slot->poisoned)
		goto mismatch;
	if (slot->done && lap == slot->lap + job->slots) {
		slot->lap = lap;
		slot->seen = 0;
		slot->done = 0;
	}
	if (lap != slot->lap)
		return lap < slot->lap ? DROPPED_STALE : DROPPED_EARLY;

	same_call = header->detail == slot->call && p->count == slot->blocks;
	if (slot->seen & rank) {
		if (!same_call)
			return DROPPED_CONFLICT;
		if (slot->seen != job->everyone || slot->owed & rank) {
			slot->owed &= ~rank;
			header->detail = job->everyone & ~slot->seen;
			return REPORTED_MISSING;
		}
		load_words(slot, p);
		return slot->done ? SENT_AGAIN : finish(slot, job, header->rank);
	}
	if (!slot->seen) {
		slot->call = header->detail;
		slot->blocks = p->count;
		slot->seen = rank;
		store_words(slot, p);
		return rank == job->everyone ? finish(slot, job, header->rank) : ADDED;
	}
	if (same_call) {
		slot->seen |= rank;
		if (slot->seen != job->everyone) {
			add_words(slot, p, 0);
			return ADDED;
		}
		add_words(slot, p, 1);
		return finish(slot, job, header->rank);
	}
	slot->poisoned = 1;
mismatch:
	header->seq = slot->lap + index;
	header->detail = 0;
	return REPORTED_MISMATCH;
}

/* The same for a leaf's packet from upstream. It leaves the reply's rank in the packet, too. */
INLINE enum event apply_answer(struct slot *slot, const struct job *job, struct header *header,
			       const struct payload *p)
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
	if (header->detail != slot->call || p->count != slot->blocks)
		return DROPPED_CONFLICT;
	slot->done = 1;
	slot->owed = 0;
	header->rank = header->kind == KIND_SUM_AGAIN || header->rank == job->local_rank ? slot->latest : NO_RANK;
	store_words(slot, p);
	return COMPLETED;
}

/* How long the switch holds each call of a timed job: the twin of net/protocol/src/timing.rs. */
#pragma once

#include "wire.h"

struct record {
	__u64 hash;
	__u64 arrived;
	__u64 departed;
	__u64 held;
};

struct rank_log {
	__u64 token;
	struct record of[LOGGED_CALLS];
};

/* By job and rank, in one word, which hashes fastest. User space adds a job's when it comes to be timed. */
MAP(call_logs, BPF_MAP_TYPE_HASH, MAX_JOBS * MAX_RANKS, BPF_F_NO_PREALLOC, __u32, struct rank_log);
/* Of each job's latest timed packet. A sum leaves on the CPU that its last packet came to. */
MAP(latest_arrivals, BPF_MAP_TYPE_PERCPU_ARRAY, MAX_JOBS, 0, __u32, __u64);

INLINE struct record *record_of(const struct header *header, __u8 rank)
{
	struct rank_log *log = lookup_index(&call_logs, header->job << 8 | rank);

	return log && log->token == header->token ? &log->of[header->detail % LOGGED_CALLS] : 0;
}

INLINE void note_arrival(const struct header *header, __u64 now)
{
	struct record *record = record_of(header, header->rank);
	__u64 *latest = lookup_index(&latest_arrivals, header->job);

	if (!record || !latest)
		return;
	*latest = now;
	if (record->hash != header->detail)
		*record = (struct record){ header->detail, now, 0, 0 };
}

INLINE void note_departure(const struct header *header, __u8 rank)
{
	__u64 since, now = bpf_ktime_get_ns();
	struct record *record = record_of(header, rank);
	const __u64 *completed = lookup_index(&latest_arrivals, header->job);

	if (!record || !completed || record->hash != header->detail)
		return;
	since = *completed > record->departed ? *completed : record->departed;
	record->held += now > since ? now - since : 0;
	record->departed = now;
}

/* Never attached: the loader times it. */
SECTION("xdp") int wiresum_clock(void)
{
	for (int i = 0; i < CLOCK_READINGS; i++)
		bpf_ktime_get_ns();
	return XDP_DROP;
}

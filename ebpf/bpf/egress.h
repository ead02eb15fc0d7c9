/*
 * Counting the frames that are lost after a program has sent them, which only tracepoints tell.
 *
 * Those fire for every program on the host, and only GPL programs may follow their pointers to
 * see whose device it is. But a bulk of frames passes its egress program just before the driver
 * gets it, on the same CPU. So the next report on a CPU that has offered frames is about them.
 */
#pragma once

#include "events.h"

MAP(offered, BPF_MAP_TYPE_PERCPU_ARRAY, 1, 0, __u32, __u32);
/* The ids of our device maps: three for each job, and a few more. */
MAP(device_maps, BPF_MAP_TYPE_HASH, 3 * MAX_JOBS + 4, 0, __u32, __u8);

/* An egress program's verdict for a frame that goes on to the driver. */
INLINE int transmit(void)
{
	__u32 *frames = lookup_index(&offered, 0);

	if (frames)
		++*frames;
	return XDP_PASS;
}

/* xdp_devmap_xmit(from, to, sent, dropped, error) */
SECTION("raw_tracepoint") int wiresum_sent(struct bpf_raw_tracepoint_args *report)
{
	__u32 *frames = lookup_index(&offered, 0);
	__u32 sent = report->args[2], dropped = report->args[3];
	int error = report->args[4];

	if (!frames || !*frames)
		return 0;
	/* Those that an egress program dropped have been counted, and were not offered. */
	if (*frames > sent && *frames - sent <= dropped)
		count_many(error ? TX_ERROR : TX_RING_FULL, *frames - sent);
	*frames = 0;
	return 0;
}

/* xdp_redirect_err(device, program, target, error, map type, map id, index) */
SECTION("raw_tracepoint") int wiresum_unsent(struct bpf_raw_tracepoint_args *report)
{
	if (lookup_index(&device_maps, report->args[5]))
		count(REDIRECT_ERROR);
	return 0;
}

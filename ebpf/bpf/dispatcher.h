/*
 * Which interface a frame came in on. No program may read `ingress_ifindex`: a veth with GRO on
 * clears the pointer behind it on detaching, while the program may still run, and the kernel
 * panics. So each interface gets a dispatcher (src/dispatcher.rs), which stores its index and
 * tail-calls the program.
 */
#pragma once

#include "kernel.h"

#define LOOPBACK 1

MAP(ingress_index, BPF_MAP_TYPE_PERCPU_ARRAY, 1, 0, __u32, __u32);
MAP(dispatch_target, BPF_MAP_TYPE_PROG_ARRAY, 1, 0, __u32, __u32);

/* A test run passes no dispatcher. */
INLINE __u32 ingress(void)
{
	const __u32 *index = lookup_index(&ingress_index, 0);

	return index && *index ? *index : LOOPBACK;
}

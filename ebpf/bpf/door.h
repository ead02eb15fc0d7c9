/*
 * Which interface a frame came in on. No program may read `ingress_ifindex`: a veth with GRO on
 * clears the pointer behind it on detaching, while the program may still run, and the kernel
 * panics. So each interface gets a door (src/door.rs), which notes its index and calls the program.
 */
#pragma once

#include "kernel.h"

#define LOOPBACK 1

MAP(door_taken, BPF_MAP_TYPE_PERCPU_ARRAY, 1, 0, __u32, __u32);
MAP(behind_doors, BPF_MAP_TYPE_PROG_ARRAY, 1, 0, __u32, __u32);

/* A test run comes through no door. */
INLINE __u32 ingress(void)
{
	const __u32 *index = lookup_index(&door_taken, 0);

	return index && *index ? *index : LOOPBACK;
}

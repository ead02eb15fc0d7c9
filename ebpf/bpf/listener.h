/* The addresses and the port that a switch serves. */
#pragma once

#include "frame.h"

/* The loader fills this in, in network order. The addresses end at the first zero. */
struct listener {
	__u32 addresses[MAX_ADDRESSES];
	__u32 port;
};

MAP(listener, BPF_MAP_TYPE_ARRAY, 1, 0, __u32, struct listener);

INLINE int is_for_us(const struct frame *frame)
{
	const struct listener *us = lookup_index(&listener, 0);
	__u32 address = join_halves(frame->addresses.destination_ip);

	if (!us || frame->addresses.destination_port != us->port)
		return 0;
	for (int i = 0; i < MAX_ADDRESSES && us->addresses[i]; i++)
		if (us->addresses[i] == address)
			return 1;
	return 0;
}

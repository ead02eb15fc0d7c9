/*
 * What a job's program tells the shared egress program about a reply that it has not addressed.
 * It uses fields that addressing overwrites.
 *
 * A reply is made in the frame that caused it, and a bare header's frame may have no room for a
 * payload: a veth sizes each buffer to its frame. But the copies of a broadcast have a page each,
 * and the frame itself goes to the last entry of the device map. So such a reply is broadcast as a
 * header, to a map with one spare entry. Each copy is then filled on its way out, and the frame
 * itself, which still cannot grow, is dropped.
 */
#pragma once

#include "frame.h"

/* In the IP identification, which is zero in an addressed frame. */
enum mark { ADDRESSED, UNADDRESSED, UNFILLED };

/* Those who get the payload, by local rank. The others get a bare header. */
INLINE __u64 *receivers_of(struct frame *frame)
{
	return (__u64 *)&frame->macs;
}

/*
 * Payloads in maps. There a loop can run to the end of its step, past the payload's, and needs no
 * check for each word, which the verifier would walk through for every length.
 */
#pragma once

#include "kernel.h"

/* The longest step of any loop. */
#define STEP 64
#define BUFFER_LEN ((MAX_PAYLOAD + STEP - 1) / STEP * STEP)

struct buffer {
	__u8 bytes[BUFFER_LEN];
};

/*
 * A plain loop. Older verifiers walk every round of it, so most loops go through `bpf_loop`. But
 * that makes a call for each step, which costs as much as a light one where returns are guarded.
 */
#define FOR_EACH_STEP(at, len) _Pragma("nounroll") for (__u64 at = 0; at < BUFFER_LEN && at < (len); at += STEP)

/* The second is for widening 16-bit floats. */
struct scratch {
	struct buffer buffer;
	struct buffer more;
};

MAP(scratch, BPF_MAP_TYPE_PERCPU_ARRAY, 1, 0, __u32, struct scratch);

/* Copies `len` bytes from `offset` in the frame. Returns 0 on success. */
INLINE long load_payload(struct xdp_md *context, __u32 offset, struct buffer *to, __u64 len)
{
	OPAQUE(len);
	if (!len)
		return 0;
	len -= 1;
	OPAQUE(len);
	return len < MAX_PAYLOAD ? bpf_xdp_load_bytes(context, offset, to->bytes, len + 1) : -1;
}

/* The reverse. */
INLINE long store_payload(struct xdp_md *context, __u32 offset, const struct buffer *from, __u64 len)
{
	OPAQUE(len);
	if (!len)
		return 0;
	len -= 1;
	OPAQUE(len);
	return len < MAX_PAYLOAD ? bpf_xdp_store_bytes(context, offset, from->bytes, len + 1) : -1;
}

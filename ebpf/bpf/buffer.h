/*
 * Payloads in maps. There a loop can run to the end of its step, past the payload's, and needs no
 * check for each word, which the verifier would walk through for every length.
 */
#pragma once

#include "frame.h"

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

/*
 * Copies `len` bytes, a multiple of 8, from `offset` in the frame or with `is_store` to there.
 * A short payload is copied here, in less time than a helper's calls take.
 */
INLINE long copy_payload(struct xdp_md *context, __u32 offset, struct buffer *buffer, __u64 len, const int is_store)
{
	__u64 *in_frame = frame_start(context) + offset, *in_buffer = (__u64 *)buffer;

	OPAQUE(len);
	if (len > MAX_PAYLOAD)
		return -1;
	if (len > STEP)
		return is_store ? bpf_xdp_store_bytes(context, offset, buffer, len) :
				  bpf_xdp_load_bytes(context, offset, buffer, len);
#pragma unroll
	for (__u64 i = 0; i < STEP / 8; i++) {
		if (8 * i >= len)
			break;
		if ((void *)&in_frame[i + 1] > frame_end(context))
			return -1;
		*(is_store ? &in_frame[i] : &in_buffer[i]) = is_store ? in_buffer[i] : in_frame[i];
	}
	return 0;
}

/* These return 0 on success. */
#define load_payload(context, offset, to, len) copy_payload(context, offset, to, len, 0)
#define store_payload(context, offset, from, len) copy_payload(context, offset, (struct buffer *)(from), len, 1)

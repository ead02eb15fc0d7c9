/* The native data-plane packet; see docs/architecture.md. */
#pragma once

#include "frame.h"

#define MAGIC 'W'
#define VERSION 1
#define NO_RANK 0xffff

enum kind {
	KIND_CONTRIBUTION = 1,
	KIND_SUM,
	KIND_SUM_AGAIN,
	KIND_MISSING,
	KIND_MISMATCH,
	KIND_PROBE,
	KIND_ECHO,
	KIND_JOIN = 0x10, /* the first control kind */
	KIND_RELAYED = 0x19,
};

struct header {
	__u8 magic;
	__u8 version;
	__u8 kind;
	__u8 reserved;
	__u16 job;
	__u16 rank;
	__u64 token;
	__u64 seq;
	__u64 detail;
};

/* A payload is a whole number of these. */
union block {
	__u32 words[8];
	__u64 pairs[4];
};

#define MAX_BLOCKS (MAX_PAYLOAD / sizeof(union block))
#define HEADERS_LEN (sizeof(struct frame) + sizeof(struct header))

INLINE struct header *header_of(struct frame *frame)
{
	return (struct header *)(frame + 1);
}

/* The frame, if it is long enough for our header. */
INLINE struct frame *whole_headers(struct xdp_md *context)
{
	void *start = frame_start(context);

	return start + HEADERS_LEN <= frame_end(context) ? start : 0;
}

/* Huge if the UDP length leaves no room for our header. */
INLINE __u32 payload_len(const struct frame *frame)
{
	return swap16(frame->udp_length) - UDP_LEN - sizeof(struct header);
}

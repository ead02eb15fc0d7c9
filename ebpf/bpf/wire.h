/* The native data-plane packet; see docs/architecture.md. */
#pragma once

#include "frame.h"

#define MAGIC 'W'
#define VERSION 2
#define PAYLOAD_UNIT 8
#define NO_RANK 0xff

/* See `Flags` in net/protocol/src/wire/data.rs. */
enum flag {
	DECLINES = 1,
	CONGESTED = 2,
	RECOVERED = 4,
	TO_SOURCE = 8,
	TIMED = 16,
	ECHOED_FLAGS = CONGESTED | RECOVERED | TIMED,
	ALL_FLAGS = DECLINES | ECHOED_FLAGS | TO_SOURCE,
};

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

/* A reduction is a byte, with one of each of these. */
enum op { SUM = 1, PRODUCT, MIN, MAX, AND, OR, XOR };
enum type { I8 = 1, U8, I16, U16, I32, U32, I64, U64, F32, F64, F16, BF16 };

#define OP_OF(reduction) ((reduction) >> 4)
#define TYPE_OF(reduction) ((reduction) & 15)

struct header {
	__u8 magic;
	__u8 version;
	__u8 kind;
	__u8 flags;
	__u8 reduction;
	__u8 channel;
	__u8 job;
	__u8 rank;
	__u64 checksum;
	__u64 token;
	__u64 seq;
	__u64 detail;
};

#define HEADERS_LEN (sizeof(struct frame) + sizeof(struct header))

INLINE int is_reduction(__u32 reduction)
{
	__u32 op = OP_OF(reduction), type = TYPE_OF(reduction);

	return op && type && op <= (type < F32 ? XOR : MAX) && type <= BF16;
}

/* Whether it rounds, so that the order of the ranks matters. */
INLINE int is_ordered(__u32 reduction)
{
	return TYPE_OF(reduction) >= F32 && OP_OF(reduction) <= PRODUCT;
}

INLINE struct header *header_of(struct frame *frame)
{
	return (struct header *)(frame + 1);
}

/* Whether a datagram is for user space: the twin of `is_control` in net/protocol/src/wire/data.rs. */
INLINE int is_control(const struct header *header)
{
	return header->magic == MAGIC &&
	       (header->version != VERSION || header->kind >= KIND_JOIN || header->kind == KIND_ECHO);
}

/* The twin of `Recipient::note_port`: no checksum of ours covers a port, so it must come twice in a row. */
INLINE void note_port(__u16 *in_force, __u16 *latest, __u16 port)
{
	if (*latest != port)
		*latest = port;
	else if (*in_force != port)
		*in_force = port;
}

/* A queue may mark those packets whose marks make a rank send less. */
INLINE __u8 service_of(const struct header *header)
{
	return header->kind <= KIND_SUM_AGAIN ? ECN_CAPABLE : 0;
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

/* Makes an untagged frame in one buffer as long as a payload of `len` bytes needs. Returns 0 on success. */
INLINE long resize_frame(struct xdp_md *context, __u32 len)
{
	int growth = HEADERS_LEN + len - (frame_end(context) - frame_start(context));

	return growth ? bpf_xdp_adjust_tail(context, growth) : 0;
}

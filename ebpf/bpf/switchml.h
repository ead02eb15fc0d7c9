/* SwitchML's packet; see docs/switchml.md. */
#pragma once

#include "frame.h"

#define MESSAGE_TYPE 0x10
#define SIZE_BITS 7
#define SMALL 1
#define LARGE 3
#define WORDS_OF(size) (32 << (size))
#define SET_BIT 0x8000

struct packet {
	__u8 kind;
	__u8 opaque[5];
	__u16 index; /* the set and the slot, in network order */
	__s8 exponents[2];
};

#define PACKET_HEADERS_LEN (sizeof(struct frame) + sizeof(struct packet))

INLINE struct packet *packet_of(struct frame *frame)
{
	return (struct packet *)(frame + 1);
}

INLINE __u32 slot_of(const struct packet *packet)
{
	return swap16(packet->index) & ~SET_BIT;
}

/* A session has maps of its own, so it learns how a frame came from three fields that it never reads. */
INLINE void stamp_origin(struct frame *frame, __u32 interface, __u16 vlan)
{
	frame->ip_length = interface;
	frame->ip_checksum = interface >> 16;
	frame->ttl_and_protocol = vlan;
}

INLINE __u16 stamped_vlan(const struct frame *frame)
{
	return frame->ttl_and_protocol;
}

INLINE __u32 stamped_ingress(const struct frame *frame)
{
	return frame->ip_length | (__u32)frame->ip_checksum << 16;
}

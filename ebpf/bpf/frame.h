/* Reading and addressing Ethernet, IPv4 and UDP headers. */
#pragma once

#include "kernel.h"

#define ETHERTYPE_IPV4 0x0800
#define IPV4_WITHOUT_OPTIONS 0x45
#define ECN_CAPABLE 2
#define ECN_MARKED 3
#define DONT_FRAGMENT 0x4000
/* "More fragments", and the offset. The kernel ignores the reserved flag, and so must we. */
#define FRAGMENT_BITS 0x3fff
#define PROTOCOL_UDP 17
#define UDP_LEN 8
#define IP_LEN 20

/* Addresses are held as 16-bit halves, which keeps every field aligned without padding. */
struct macs {
	__u16 destination[3];
	__u16 source[3];
};

struct addresses {
	__u16 source_ip[2];
	__u16 destination_ip[2];
	__u16 source_port;
	__u16 destination_port;
};

struct frame {
	struct macs macs;
	__u16 ethertype;
	__u16 version_and_service;
	__u16 ip_length;
	__u16 identification;
	__u16 fragment;
	__u16 ttl_and_protocol;
	__u16 ip_checksum;
	struct addresses addresses;
	__u16 udp_length;
	__u16 udp_checksum;
};

/* All that it takes to address a frame to one rank. */
struct route {
	struct macs macs;
	struct addresses addresses;
	__u16 vlan;
	__u16 local_rank;
};

INLINE void *frame_start(struct xdp_md *context)
{
	return (void *)(long)context->data;
}

INLINE void *frame_end(struct xdp_md *context)
{
	return (void *)(long)context->data_end;
}

/*
 * Whether a part of the frame lies past `frame_end`, in further buffers. Every program declares
 * that it takes such frames, so that it attaches at any MTU, but only the host's may be split: a
 * device map copies no more than the first buffer.
 */
INLINE int is_split(struct xdp_md *context)
{
	return bpf_xdp_get_buff_len(context) > (__u64)(frame_end(context) - frame_start(context));
}

/* IP options and fragments are left to the kernel. */
INLINE int is_plain_udp(const struct frame *frame)
{
	return frame->ethertype == swap16(ETHERTYPE_IPV4) &&
	       (frame->version_and_service & 0xff) == IPV4_WITHOUT_OPTIONS &&
	       (frame->fragment & swap16(FRAGMENT_BITS)) == 0 &&
	       frame->ttl_and_protocol >> 8 == PROTOCOL_UDP;
}

INLINE int is_marked(const struct frame *frame)
{
	return (frame->version_and_service >> 8 & ECN_MARKED) == ECN_MARKED;
}

INLINE __u32 join_halves(const __u16 halves[2])
{
	return halves[0] | (__u32)halves[1] << 16;
}

INLINE struct route route_back(const struct macs *m, const struct frame *frame, __u16 vlan)
{
	const struct addresses *a = &frame->addresses;

	return (struct route){
		.macs.destination = { m->source[0], m->source[1], m->source[2] },
		.macs.source = { m->destination[0], m->destination[1], m->destination[2] },
		.addresses.source_ip = { a->destination_ip[0], a->destination_ip[1] },
		.addresses.destination_ip = { a->source_ip[0], a->source_ip[1] },
		.addresses.source_port = a->destination_port,
		.addresses.destination_port = a->source_port,
		.vlan = vlan,
	};
}

/* To 16 bits, in ones' complement. */
INLINE __u16 fold(__u64 sum)
{
	__u32 half = (sum + (sum << 32 | sum >> 32)) >> 32;

	return (half + (half << 16 | half >> 16)) >> 16;
}

/* Rewrites the headers for `route`. It keeps the UDP length, and the checksum holds the datagram's sum. */
INLINE void address_frame(struct frame *frame, const struct route *route, __u8 service)
{
	const struct addresses *a = &route->addresses;
	__u16 version_and_service = IPV4_WITHOUT_OPTIONS | service << 8;
	__u16 ip_length = swap16(swap16(frame->udp_length) + IP_LEN);
	__u16 ttl_and_protocol = 64 | PROTOCOL_UDP << 8;
	__u32 hosts = a->source_ip[0] + a->source_ip[1] + a->destination_ip[0] + a->destination_ip[1];
	__u16 udp_checksum = ~fold(hosts + swap16(PROTOCOL_UDP) + a->source_port + a->destination_port +
				   2 * frame->udp_length + frame->udp_checksum);

	frame->macs = route->macs;
	frame->version_and_service = version_and_service;
	frame->ip_length = ip_length;
	frame->identification = 0;
	frame->fragment = swap16(DONT_FRAGMENT);
	frame->ttl_and_protocol = ttl_and_protocol;
	frame->ip_checksum = ~fold(hosts + version_and_service + ip_length + swap16(DONT_FRAGMENT) + ttl_and_protocol);
	frame->addresses = *a;
	/* Zero would mean that there is none. */
	frame->udp_checksum = udp_checksum ?: 0xffff;
}

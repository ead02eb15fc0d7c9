/*
 * 802.1Q tags. A program that changes a frame takes its tag off first and puts one on last, so all
 * else sees untagged frames. Doing either makes every pointer into the frame invalid.
 */
#pragma once

#include "frame.h"

#define ETHERTYPE_VLAN 0x8100
#define VLAN_ID_BITS 0x0fff
#define TAG_LEN 4

struct tagged {
	struct macs macs;
	__u16 ethertype;
	__u16 control;
};

/*
 * The headers of a plain UDP frame, whose tag's id goes to `tag`. Those of a tagged frame start
 * four bytes in, where only the MAC addresses are wrong.
 */
INLINE struct frame *udp_headers(struct xdp_md *context, __u16 *tag)
{
	struct frame *frame = frame_start(context);
	void *end = frame_end(context);

	*tag = 0;
	if ((void *)(frame + 1) > end)
		return 0;
	if (frame->ethertype == swap16(ETHERTYPE_VLAN)) {
		*tag = swap16(((struct tagged *)frame)->control) & VLAN_ID_BITS;
		frame = (void *)frame + TAG_LEN;
		if ((void *)(frame + 1) > end)
			return 0;
	}
	return is_plain_udp(frame) ? frame : 0;
}

/* Takes the tag off a frame that has one. Returns 0 on success. */
INLINE long pop_tag(struct xdp_md *context)
{
	struct tagged *frame = frame_start(context);
	struct macs macs;

	if ((void *)(frame + 1) > frame_end(context) || frame->ethertype != swap16(ETHERTYPE_VLAN))
		return 0;
	macs = frame->macs;
	*(struct macs *)((void *)frame + TAG_LEN) = macs;
	return bpf_xdp_adjust_head(context, TAG_LEN);
}

/* Addresses an untagged frame for `route`, with the tag of its VLAN. Returns 0 on success. */
INLINE long route_frame(struct xdp_md *context, struct frame *frame, const struct route *route, __u8 service)
{
	struct tagged *tagged;

	address_frame(frame, route, service);
	if (!route->vlan)
		return 0;
	if (bpf_xdp_adjust_head(context, -TAG_LEN))
		return -1;
	tagged = frame_start(context);
	if ((void *)(tagged + 1) > frame_end(context))
		return -1;
	*tagged = (struct tagged){ route->macs, swap16(ETHERTYPE_VLAN), swap16(route->vlan) };
	return 0;
}

/* The program that a SwitchML switch attaches. It hands well-formed packets to the session's. */

#include "events.h"
#include "ingress_filter.h"
#include "switchml.h"
#include "wire.h"

MAP(session, BPF_MAP_TYPE_PROG_ARRAY, 1, 0, __u32, __u32);

SECTION("xdp.frags") int wiresum_switchml(struct xdp_md *context)
{
	void *end = frame_end(context);
	const struct header *native;
	struct packet *packet;
	struct frame *frame;
	__u32 size, len;
	__u16 tag;

	frame = our_headers(context, &tag);
	if (!frame)
		return XDP_PASS;
	packet = packet_of(frame);
	native = header_of(frame);
	if ((void *)(packet + 1) > end)
		return drop(DROPPED_MALFORMED);
	/* Status queries. Their first byte has no size that SwitchML takes. */
	if (is_control(native))
		return XDP_PASS;

	if (is_split(context))
		return drop(SPLIT_FRAME);
	size = packet->kind & SIZE_BITS;
	len = 4 * WORDS_OF(size);
	if ((size != SMALL && size != LARGE) || slot_of(packet) >= SWITCHML_SLOTS ||
	    swap16(frame->udp_length) != UDP_LEN + sizeof(*packet) + len ||
	    PACKET_HEADERS_LEN + len > (__u64)(end - (void *)frame))
		return drop(DROPPED_MALFORMED);
	stamp_origin(frame, ingress(), arrival_vlan(frame, tag));
	if (pop_tag(context))
		return drop(DROPPED_MALFORMED);
	bpf_tail_call(context, &session, 0);
	return drop(DROPPED_WRONG_RANK);
}

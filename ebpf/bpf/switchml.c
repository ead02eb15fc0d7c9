/* The program that a SwitchML switch attaches. It hands well-formed packets to the session's. */

#include "door.h"
#include "events.h"
#include "listener.h"
#include "switchml.h"
#include "wire.h"

MAP(session, BPF_MAP_TYPE_PROG_ARRAY, 1, 0, __u32, __u32);

SECTION("xdp") int wiresum_switchml(struct xdp_md *context)
{
	struct frame *frame = frame_start(context);
	struct packet *packet = packet_of(frame);
	const struct header *native = header_of(frame);
	void *end = frame_end(context);
	__u32 size, len;

	if ((void *)packet > end || !is_plain_udp(frame) || !is_for_us(frame))
		return XDP_PASS;
	if ((void *)(packet + 1) > end)
		return drop(DROPPED_MALFORMED);
	/* Status queries. Their first byte has no size that SwitchML takes. */
	if (native->magic == MAGIC && native->version == VERSION && native->kind >= KIND_JOIN)
		return XDP_PASS;

	size = packet->kind & SIZE_BITS;
	len = 4 * WORDS_OF(size);
	if ((size != SMALL && size != LARGE) || slot_of(packet) >= SWITCHML_SLOTS ||
	    swap16(frame->udp_length) != UDP_LEN + sizeof(*packet) + len ||
	    PACKET_HEADERS_LEN + len > context->data_end - context->data)
		return drop(DROPPED_MALFORMED);
	stamp_ingress(frame, ingress());
	bpf_tail_call(context, &session, 0);
	return drop(DROPPED_WRONG_RANK);
}

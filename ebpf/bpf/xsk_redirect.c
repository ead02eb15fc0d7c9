/* Programs that take the UDP datagrams for the switch's addresses, and leave all else to the kernel. */

#include "events.h"
#include "ingress_filter.h"

struct queue {
	__u32 interface;
	__u32 index;
};

/* Where in `sockets` each receive queue has its own. */
MAP(queues, BPF_MAP_TYPE_HASH, MAX_SOCKETS, BPF_F_NO_PREALLOC, struct queue, __u32);
MAP(sockets, BPF_MAP_TYPE_XSKMAP, MAX_SOCKETS, 0, __u32, __u32);

/* Hands them to the AF_XDP socket of their queue. */
SECTION("xdp.frags") int wiresum_xsk(struct xdp_md *context)
{
	struct queue queue = { .index = context->rx_queue_index };
	const __u32 *index;
	__u16 tag;

	if (!our_headers(context, &tag))
		return XDP_PASS;
	if (is_split(context))
		return drop(SPLIT_FRAME);
	queue.interface = ingress();
	index = bpf_map_lookup_elem(&queues, &queue);
	if (!index || bpf_redirect_map(&sockets, *index, XDP_DROP) != XDP_REDIRECT)
		return drop(UNSERVED_QUEUE);
	return XDP_REDIRECT;
}

/* Sends them back where they came from: plain forwarding, to measure the xdp engine against. */
SECTION("xdp.frags") int wiresum_reflect(struct xdp_md *context)
{
	struct frame *frame;
	struct route back;
	__u16 tag;

	frame = our_headers(context, &tag);
	if (frame != frame_start(context) || !frame)
		return XDP_PASS;
	back = route_back(&frame->macs, frame, 0);
	address_frame(frame, &back, 0);
	/* None: a socket's reaches a veth unfinished, and would be refused on its return. */
	frame->udp_checksum = 0;
	return XDP_TX;
}

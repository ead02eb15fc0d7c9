/* Programs that take the UDP datagrams for the switch's addresses, and leave all else to the kernel. */

#include "door.h"
#include "listener.h"

/* The part of `sockets` that belongs to one interface. */
struct queues {
	__u32 first;
	__u32 count;
};

/* The loader sizes these two: an entry for each interface, and for each of their receive queues. */
MAP(interfaces, BPF_MAP_TYPE_HASH, 1, 0, __u32, struct queues);
MAP(sockets, BPF_MAP_TYPE_XSKMAP, 1, 0, __u32, __u32);

INLINE struct frame *our_frame(struct xdp_md *context)
{
	struct frame *frame = frame_start(context);

	if ((void *)(frame + 1) > frame_end(context) || !is_plain_udp(frame) || !is_for_us(frame))
		return 0;
	return frame;
}

/* Hands them to the AF_XDP socket of their queue. */
SECTION("xdp") int wiresum_intake(struct xdp_md *context)
{
	__u32 queue = context->rx_queue_index;
	const struct queues *queues;

	if (!our_frame(context))
		return XDP_PASS;
	queues = lookup_index(&interfaces, ingress());
	if (!queues || queue >= queues->count)
		return XDP_PASS;
	return bpf_redirect_map(&sockets, queues->first + queue, XDP_PASS);
}

/* Sends them back where they came from: plain forwarding, to measure the xdp engine against. */
SECTION("xdp") int wiresum_reflect(struct xdp_md *context)
{
	struct frame *frame = our_frame(context);

	if (!frame)
		return XDP_PASS;
	turn_back(frame);
	return XDP_TX;
}

/* A worker's program: it hands one UDP flow to AF_XDP sockets, and all else to the kernel. */

#include "frame.h"

MAP(flow, BPF_MAP_TYPE_ARRAY, 1, 0, __u32, struct addresses);
/* The loader sizes this: a socket for each receive queue. */
MAP(sockets, BPF_MAP_TYPE_XSKMAP, 1, 0, __u32, __u32);

SECTION("xdp") int wiresum_steer(struct xdp_md *context)
{
	const struct frame *frame = frame_start(context);
	const struct addresses *ours = lookup_index(&flow, 0);
	const struct addresses *its = &frame->addresses;

	if (!ours || (void *)(frame + 1) > frame_end(context) || !is_plain_udp(frame))
		return XDP_PASS;
	if (its->destination_port != ours->destination_port || its->source_port != ours->source_port ||
	    join_halves(its->destination_ip) != join_halves(ours->destination_ip) ||
	    join_halves(its->source_ip) != join_halves(ours->source_ip))
		return XDP_PASS;
	return bpf_redirect_map(&sockets, context->rx_queue_index, XDP_PASS);
}

/* The switch's two shared programs: one classifies arriving frames, one addresses copies of a sum. */

#include "checksum.h"
#include "egress.h"
#include "fan_out.h"
#include "ingress_filter.h"
#include "timing.h"

/* How a rank's or another switch's control message arrived,
 * so that user space need not ask the routing and neighbour tables. */
struct return_path {
	__u32 interface;
	struct route back;
};

/* The ranks of one job that lie behind one interface, or the switch upstream. */
struct port {
	__u64 token;
	__u32 count;
	__u32 cursor; /* which of the job's cursors is this port's */
	struct route routes[MAX_RANKS];
};

/* Where a rank takes one channel's sums, or zero for the port that joined. */
struct reply_port {
	__u16 in_force;
	__u16 latest;
};

struct reply_ports {
	__u64 token;
	struct reply_port of[MAX_CHANNELS][MAX_RANKS];
};

struct cursors {
	__u8 of[MAX_RANKS + 1];
};

MAP(jobs, BPF_MAP_TYPE_PROG_ARRAY, MAX_JOBS, 0, __u32, __u32);
MAP(fills, BPF_MAP_TYPE_PROG_ARRAY, MAX_JOBS, 0, __u32, __u32);
MAP(return_paths, BPF_MAP_TYPE_LRU_HASH, MAX_JOBS * MAX_RANKS, 0, struct addresses, struct return_path);
MAP(latest_paths, BPF_MAP_TYPE_LRU_HASH, MAX_JOBS * MAX_RANKS, 0, struct addresses, struct return_path);
/* By interface, direction and job, in one word, which hashes fastest. */
MAP(ports, BPF_MAP_TYPE_HASH, MAX_JOBS * (MAX_RANKS + 1), BPF_F_NO_PREALLOC, __u32, struct port);
/* Each attached interface, by its index. Unlike XDP_TX this wakes a veth peer on every kernel. */
MAP(interfaces, BPF_MAP_TYPE_DEVMAP_HASH, MAX_INTERFACES, 0, __u32, struct bpf_devmap_val);
MAP(reply_ports, BPF_MAP_TYPE_ARRAY, MAX_JOBS, 0, __u32, struct reply_ports);
MAP(cursors, BPF_MAP_TYPE_PERCPU_ARRAY, MAX_JOBS, 0, __u32, struct cursors);

/* A function, or the verifier would go through the rest of its caller for each length. */
GLOBAL int sum_in_frame(struct xdp_md *context, __u64 offset, __u32 len, struct sums *sums)
{
	if (sums && offset <= 0xff)
		*sums = sum_payload(frame_start(context) + offset, len, 1, frame_end(context));
	return 0;
}

INLINE int is_same_path(const struct return_path *a, const struct return_path *b)
{
	__u32 difference = 0;

#pragma unroll
	for (__u32 i = 0; i < sizeof(*a) / 4; i++)
		difference |= ((const __u32 *)a)[i] ^ ((const __u32 *)b)[i];
	return !difference;
}

/*
 * No checksum of ours covers addresses, so a path replaces another only when it comes twice in a row.
 * Returns whether the frame's path is now the one in force. If not, no job may start on its word.
 */
INLINE int learn_return_path(struct xdp_md *context, const struct frame *frame, __u16 tag)
{
	const struct macs *macs = frame_start(context);
	const struct return_path *latest, *in_force;
	struct return_path path;

	if ((void *)(macs + 1) > frame_end(context))
		return 0;
	path = (struct return_path){ ingress(), route_back(macs, frame, arrival_vlan(frame, tag)) };
	latest = bpf_map_lookup_elem(&latest_paths, &path.back.addresses);
	bpf_map_update_elem(&return_paths, &path.back.addresses, &path,
			    latest && is_same_path(latest, &path) ? BPF_ANY : BPF_NOEXIST);
	bpf_map_update_elem(&latest_paths, &path.back.addresses, &path, BPF_ANY);
	in_force = bpf_map_lookup_elem(&return_paths, &path.back.addresses);
	return !in_force || is_same_path(in_force, &path);
}

INLINE struct reply_port *reply_port(const struct header *header, __u64 rank)
{
	struct reply_ports *ports = lookup_index(&reply_ports, header->job);
	__u64 channel = header->channel;

	/* Or older verifiers see the bounds of other copies checked. */
	OPAQUE(channel);
	OPAQUE(rank);
	if (!ports || ports->token != header->token || channel >= MAX_CHANNELS || rank >= MAX_RANKS)
		return 0;
	return &ports->of[channel][rank];
}

/* Before the job's own checks, so a packet with the right token counts here even if those drop it. */
INLINE void learn_reply_port(struct frame *frame)
{
	struct reply_port *port = reply_port(header_of(frame), header_of(frame)->rank);

	if (port)
		note_port(&port->in_force, &port->latest, frame->addresses.source_port);
}

INLINE int echo(struct xdp_md *context, __u16 tag, struct sums sums)
{
	struct frame *frame = whole_headers(context);
	struct route back;

	if (!frame)
		return XDP_ABORTED;
	count(ECHOED);
	header_of(frame)->kind = KIND_ECHO;
	header_of(frame)->channel = context->rx_queue_index < 0xff ? context->rx_queue_index : 0xff;
	seal(frame, payload_len(frame), sums);
	back = route_back(&frame->macs, frame, arrival_vlan(frame, tag));
	if (route_frame(context, frame, &back, 0))
		return drop(TX_ERROR);
	return bpf_redirect_map(&interfaces, ingress(), XDP_TX);
}

SECTION("xdp.frags") int wiresum_switch(struct xdp_md *context)
{
	void *end = frame_end(context);
	struct header *header;
	struct frame *frame;
	struct sums sums = {};
	__u32 len, kind, job;
	__u64 arrived = 0;
	__u16 tag;

	frame = our_headers(context, &tag);
	if (!frame)
		return XDP_PASS;
	header = header_of(frame);
	if ((void *)&header->flags > end)
		return drop(DROPPED_MALFORMED);
	if (is_control(header)) {
		if (header->kind != KIND_JOIN && header->kind != KIND_RELAYED && header->kind != KIND_ECHO)
			return XDP_PASS;
		return learn_return_path(context, frame, tag) ? XDP_PASS : drop(DROPPED_DAMAGED);
	}

	len = payload_len(frame);
	if ((void *)(header + 1) > end || header->magic != MAGIC || len > 0xffff || len % PAYLOAD_UNIT)
		return drop(DROPPED_MALFORMED);
	if (header->flags & TIMED)
		arrived = bpf_ktime_get_ns();
	if (len > MAX_PAYLOAD)
		return drop(DROPPED_OVERSIZED);
	if (is_split(context))
		return drop(SPLIT_FRAME);
	if (HEADERS_LEN + len > (__u64)(end - (void *)frame))
		return drop(DROPPED_MALFORMED);
	sum_in_frame(context, (void *)(header + 1) - frame_start(context), len, &sums);
	if (sum_packet(header, len, sums).weighted != header->checksum)
		return drop(DROPPED_DAMAGED);
	if (!header->kind || header->kind > KIND_PROBE || header->flags & ~ALL_FLAGS || !is_reduction(header->reduction))
		return drop(DROPPED_MALFORMED);
	kind = header->kind;
	job = header->job;
	if (kind != KIND_PROBE && is_marked(frame))
		header->flags |= CONGESTED;
	if (kind == KIND_CONTRIBUTION && header->flags & TO_SOURCE)
		learn_reply_port(frame);
	if (kind == KIND_CONTRIBUTION && header->flags & TIMED)
		note_arrival(header, arrived);
	if (pop_tag(context))
		return drop(DROPPED_MALFORMED);
	if (kind == KIND_PROBE)
		return echo(context, tag, sums);
	bpf_tail_call(context, &jobs, job);
	return drop(DROPPED_WRONG_TOKEN);
}

/*
 * The kernel makes one copy of a sum for each rank, but does not say which is whose. It queues
 * copies per CPU and interface, and runs the program of the first in a queue on all of them,
 * whatever their job: hence one program for all jobs. A sum's copies follow each other in the
 * queue, so a cursor per CPU, job and interface that goes round the ranks gives each rank one
 * copy, wherever it starts. Other frames share those queues, and are addressed already.
 */
SECTION("xdp.frags/devmap") int wiresum_fan_out(struct xdp_md *context)
{
	struct frame *frame = whole_headers(context);
	const struct port *port;
	const struct reply_port *moved;
	struct cursors *all;
	struct route route;
	struct header timed = {};
	__u32 job, turn, is_unfilled, is_uplink;
	__u8 *cursor;

	if (!frame)
		return XDP_DROP;
	if (frame->ethertype != swap16(ETHERTYPE_IPV4) || frame->identification == ADDRESSED)
		return transmit();
	is_unfilled = frame->identification == UNFILLED;
	if (is_unfilled && resize_frame(context, payload_len(frame)))
		return XDP_DROP;
	frame = whole_headers(context);
	if (!frame)
		return XDP_DROP;
	job = header_of(frame)->job;
	is_uplink = header_of(frame)->kind == KIND_CONTRIBUTION;
	port = lookup_index(&ports, context->egress_ifindex << 9 | is_uplink << 8 | job);
	all = lookup_index(&cursors, job);
	if (!port || !all || port->token != header_of(frame)->token)
		return XDP_DROP;

	cursor = &all->of[is_uplink ? MAX_RANKS : port->cursor % MAX_RANKS];
	turn = *cursor < port->count ? *cursor : 0;
	*cursor = turn + 1;
	route = port->routes[turn % MAX_RANKS];
	if (header_of(frame)->kind == KIND_SUM_AGAIN && header_of(frame)->rank != route.local_rank)
		return XDP_DROP;
	moved = is_uplink ? 0 : reply_port(header_of(frame), route.local_rank);
	if (moved && moved->in_force)
		route.addresses.destination_port = moved->in_force;
	if (header_of(frame)->flags & TIMED && header_of(frame)->kind == KIND_SUM)
		timed = *header_of(frame);
	if (!(*receivers_of(frame) >> route.local_rank & 1)) {
		is_unfilled = 0;
		seal(frame, 0, (struct sums){});
		frame = resize_frame(context, 0) ? 0 : whole_headers(context);
	}
	if (!frame || route_frame(context, frame, &route, service_of(header_of(frame))))
		return drop(TX_ERROR);
	if (timed.flags)
		note_departure(&timed, route.local_rank);
	if (!is_unfilled)
		return transmit();
	transmit();
	bpf_tail_call(context, &fills, job);
	return XDP_DROP;
}

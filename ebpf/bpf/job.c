/*
 * One job's program, which switch.c calls with well-formed packets.
 *
 * Each job gets its own copy with its own maps. Slots are therefore never reused by another job,
 * and a packet in flight when its job ends keeps the old maps alive until it is done.
 */

#include "slot.h"
#include "tag.h"

MAP(settings, BPF_MAP_TYPE_ARRAY, 1, 0, __u32, struct job);
/* The loader sizes these two: 2W slots, and an entry for each rank. */
MAP(slots, BPF_MAP_TYPE_ARRAY, 1, 0, __u32, struct slot);
MAP(ranks, BPF_MAP_TYPE_DEVMAP, 1, 0, __u32, struct bpf_devmap_val);
/* A leaf's one interface to the switch upstream. */
MAP(uplink, BPF_MAP_TYPE_DEVMAP, 1, 0, __u32, struct bpf_devmap_val);
/* To each rank, and last to the switch upstream. */
MAP(routes, BPF_MAP_TYPE_ARRAY, MAX_RANKS + 1, 0, __u32, struct route);

/* Replies go to the address that joined, never to a packet's source, which may be forged. */
INLINE int send_to(struct xdp_md *context, struct frame *frame, __u32 route_index, void *devices,
		   __u32 device_index)
{
	const struct route *route = lookup_index(&routes, route_index);

	if (!route)
		return XDP_DROP;
	if (route_frame(context, frame, route))
		return drop(TX_ERROR);
	return bpf_redirect_map(devices, device_index, XDP_DROP);
}

INLINE int reply(struct xdp_md *context, struct frame *frame, enum kind kind)
{
	struct header *header = header_of(frame);

	header->kind = kind;
	return send_to(context, frame, header->rank, &ranks, header->rank);
}

INLINE int reply_without_words(struct xdp_md *context, struct frame *frame, enum kind kind)
{
	int excess = bpf_xdp_get_buff_len(context) - HEADERS_LEN;
	int action;

	frame->udp_length = swap16(UDP_LEN + sizeof(struct header));
	action = reply(context, frame, kind);
	return bpf_xdp_adjust_tail(context, -excess) ? XDP_DROP : action;
}

SECTION("xdp.frags") int wiresum_job(struct xdp_md *context)
{
	struct frame *frame = whole_headers(context);
	const struct job *job = lookup_index(&settings, 0);
	struct payload payload;
	struct header *header;
	struct slot *slot;
	enum event event;
	int from_rank;

	if (!frame || !job)
		return XDP_ABORTED;
	header = header_of(frame);
	if (header->token != job->token)
		return drop(DROPPED_WRONG_TOKEN);
	from_rank = header->kind == KIND_CONTRIBUTION;
	if (from_rank && header->rank >= job->ranks)
		return drop(DROPPED_WRONG_RANK);
	if (!from_rank && job->local_rank == NO_RANK)
		return drop(DROPPED_MALFORMED);
	if (payload_len(frame) > job->payload)
		return drop(DROPPED_OVERSIZED);
	slot = lookup_index(&slots, header->seq & (job->slots - 1));
	if (!slot)
		return XDP_ABORTED;

	payload.blocks = (union block *)(header + 1);
	payload.count = payload_len(frame) / sizeof(union block);
	payload.end = frame_end(context);
	bpf_spin_lock(&slot->lock);
	event = from_rank ? apply(slot, job, header, &payload) : apply_answer(slot, job, header, &payload);
	bpf_spin_unlock(&slot->lock);

	count(event);
	switch (event) {
	case COMPLETED:
		header->kind = KIND_SUM;
		return bpf_redirect_map(&ranks, 0, BPF_F_BROADCAST);
	case FORWARDED:
		header->rank = job->local_rank;
		return send_to(context, frame, MAX_RANKS, &uplink, 0);
	case SENT_AGAIN:
		return reply(context, frame, KIND_SUM_AGAIN);
	case REPORTED_MISSING:
		return reply_without_words(context, frame, KIND_MISSING);
	case REPORTED_MISMATCH:
		return reply_without_words(context, frame, KIND_MISMATCH);
	default:
		return XDP_DROP;
	}
}

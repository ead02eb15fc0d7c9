/*
 * One job's program, which switch.c calls with well-formed contributions.
 *
 * Each job gets its own copy with its own maps. Slots are therefore never reused by another job,
 * and a packet in flight when its job ends keeps the old maps alive until it is done.
 */

#include "slot.h"

MAP(settings, BPF_MAP_TYPE_ARRAY, 1, 0, __u32, struct job);
/* The loader sizes these two: 2W slots, and an entry for each rank. */
MAP(slots, BPF_MAP_TYPE_ARRAY, 1, 0, __u32, struct slot);
MAP(ranks, BPF_MAP_TYPE_DEVMAP, 1, 0, __u32, struct bpf_devmap_val);

INLINE int send_header_back(struct xdp_md *context, struct frame *frame, enum kind kind)
{
	int excess = context->data_end - context->data - HEADERS_LEN;

	header_of(frame)->kind = kind;
	frame->udp_length = swap16(UDP_LEN + sizeof(struct header));
	send_back(frame);
	return bpf_xdp_adjust_tail(context, -excess) ? XDP_DROP : XDP_TX;
}

SECTION("xdp") int wiresum_job(struct xdp_md *context)
{
	struct frame *frame = whole_headers(context);
	const struct job *job = lookup_index(&settings, 0);
	struct payload payload;
	struct header *header;
	struct slot *slot;
	enum event event;

	if (!frame || !job)
		return XDP_ABORTED;
	header = header_of(frame);
	if (header->token != job->token)
		return drop(DROPPED_WRONG_TOKEN);
	if (header->rank >= job->ranks)
		return drop(DROPPED_WRONG_RANK);
	if (payload_len(frame) > job->payload)
		return drop(DROPPED_OVERSIZED);
	slot = lookup_index(&slots, header->seq & (job->slots - 1));
	if (!slot)
		return XDP_ABORTED;

	payload.blocks = (union block *)(header + 1);
	payload.count = payload_len(frame) / sizeof(union block);
	payload.end = frame_end(context);
	bpf_spin_lock(&slot->lock);
	event = apply(slot, job, header, &payload);
	bpf_spin_unlock(&slot->lock);

	count(event);
	switch (event) {
	case COMPLETED:
		header->kind = KIND_SUM;
		return bpf_redirect_map(&ranks, 0, BPF_F_BROADCAST);
	case SENT_AGAIN:
		header->kind = KIND_SUM_AGAIN;
		return send_back(frame);
	case REPORTED_MISSING:
		return send_header_back(context, frame, KIND_MISSING);
	case REPORTED_MISMATCH:
		return send_header_back(context, frame, KIND_MISMATCH);
	default:
		return XDP_DROP;
	}
}

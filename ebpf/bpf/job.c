/*
 * One job's programs, which switch.c calls with packets that are well-formed and intact.
 *
 * Each job gets its own copy with its own maps. Slots are therefore never reused by another job,
 * and a packet in flight when its job ends keeps the old maps alive until it is done.
 */

#include "checksum.h"
#include "fan_out.h"
#include "lock.h"
#include "slot.h"
#include "tag.h"

MAP(settings, BPF_MAP_TYPE_ARRAY, 1, 0, __u32, struct job);
/* The loader sizes these three: 2W slots a channel, an entry for each rank, and the same with a spare. */
MAP(slots, BPF_MAP_TYPE_ARRAY, 1, ALIGNED, __u32, struct slot);
MAP(ranks, BPF_MAP_TYPE_DEVMAP, 1, 0, __u32, struct bpf_devmap_val);
MAP(ranks_and_spare, BPF_MAP_TYPE_DEVMAP, 1, 0, __u32, struct bpf_devmap_val);
/* A leaf's one interface to the switch upstream, and a spare. */
MAP(uplink, BPF_MAP_TYPE_DEVMAP, 2, 0, __u32, struct bpf_devmap_val);

/* To each rank, and last to the switch upstream. */
struct routes {
	struct route to[MAX_RANKS + 1];
	__u16 latest_ports[MAX_RANKS];
};

/* The loader sizes it: one for each channel. */
MAP(routes, BPF_MAP_TYPE_ARRAY, 1, 0, __u32, struct routes);

/* All of a reply but its payload, which is the slot's sum. */
struct reply {
	struct header header;
	struct sums sums;
	__u64 receivers;
	__u32 len;
};

INLINE __u32 slot_of(const struct job *job, const struct header *header)
{
	return header->channel * job->slots + (header->seq & (job->slots - 1));
}

/* The row that has the payload of a packet with this header, coming or going. */
INLINE __u32 row_of(const struct job *job, const struct header *header)
{
	int is_upstreams = job->local_rank != NO_RANK && header->kind != KIND_CONTRIBUTION;

	return slot_of(job, header) * job->rows + is_upstreams;
}

GLOBAL int sum_row(__u32 index, __u32 len, struct sums *sums)
{
	const struct buffer *row = lookup_index(&rows, index);

	if (!row || !sums)
		return -1;
	*sums = sum_payload(row, len, 0, 0);
	return 0;
}

/*
 * Under the lock, turns the packet's header into that of the reply to `event`, if there is one.
 *
 * The sum is copied later, with no lock. Another CPU can move the slot on before that only if this
 * answers a late duplicate, and the checksum from here then marks the copy as damaged.
 */
INLINE int prepare(struct reply *reply, enum event event, const struct slot *slot, const struct job *job)
{
	struct header *header = &reply->header;
	__u8 flags = header->flags;
	int is_bare = flags & DECLINES;

	header->flags = slot->flags;
	reply->receivers = slot->receivers;
	switch (event) {
	case COMPLETED:
		header->kind = KIND_SUM;
		is_bare = !slot->receivers;
		break;
	case FORWARDED:
		header->flags |= (flags & ECHOED_FLAGS) | (slot->receivers ? 0 : DECLINES);
		header->rank = job->local_rank;
		reply->receivers = ~0ULL;
		is_bare = 0;
		break;
	case SENT_AGAIN:
		header->kind = KIND_SUM_AGAIN;
		break;
	case REPORTED_MISSING:
		header->kind = KIND_MISSING;
		header->flags = 0;
		return 1;
	case REPORTED_MISMATCH:
		header->kind = KIND_MISMATCH;
		header->flags = 0;
		return header->rank != NO_RANK;
	default:
		return 0;
	}
	if (is_bare)
		return 1;
	reply->len = slot->sum.len;
	return !sum_row(row_of(job, header), reply->len, &reply->sums);
}

/* Replies go to the host that joined, never to a packet's source, which may be forged. */
GLOBAL int send_reply(struct xdp_md *context, const struct reply *reply, const struct buffer *sum)
{
	const struct routes *all;
	struct frame *frame;
	int is_up, is_filled;

	if (!reply || !sum)
		return XDP_ABORTED;
	is_up = reply->header.kind == KIND_CONTRIBUTION;
	is_filled = !resize_frame(context, reply->len) && !store_payload(context, HEADERS_LEN, sum, reply->len);
	frame = whole_headers(context);
	all = lookup_index(&routes, reply->header.channel);
	if (!frame || !all)
		return XDP_ABORTED;
	*header_of(frame) = reply->header;
	seal(frame, reply->len, reply->sums);

	*receivers_of(frame) = reply->receivers;
	frame->identification = is_filled ? UNADDRESSED : UNFILLED;
	if (!is_filled)
		return is_up ? bpf_redirect_map(&uplink, 0, BPF_F_BROADCAST) :
			       bpf_redirect_map(&ranks_and_spare, 0, BPF_F_BROADCAST);
	if (reply->header.kind == KIND_SUM)
		return bpf_redirect_map(&ranks, 0, BPF_F_BROADCAST);
	if (route_frame(context, frame, &all->to[is_up ? MAX_RANKS : reply->header.rank % MAX_RANKS],
			service_of(&reply->header)))
		return drop(TX_ERROR);
	return is_up ? bpf_redirect_map(&uplink, 0, XDP_DROP) : bpf_redirect_map(&ranks, reply->header.rank, XDP_DROP);
}

/* For replies to one rank. switch.c keeps the same for sums to all. */
INLINE void learn_reply_port(const struct header *header, __u16 port)
{
	struct routes *all = lookup_index(&routes, header->channel);
	__u32 rank = header->rank % MAX_RANKS;

	if (all)
		note_port(&all->to[rank].addresses.destination_port, &all->latest_ports[rank], port);
}

SECTION("xdp.frags") int wiresum_job(struct xdp_md *context)
{
	struct frame *frame = whole_headers(context);
	const struct job *job = lookup_index(&settings, 0);
	struct reply reply = {};
	struct header *header = &reply.header;
	struct payload payload;
	struct slot *slot;
	enum event event;
	int from_rank, is_answered;

	if (!frame || !job)
		return XDP_ABORTED;
	*header = *header_of(frame);
	payload = (struct payload){ context, payload_len(frame), row_of(job, header) };
	if (header->token != job->token)
		return drop(DROPPED_WRONG_TOKEN);
	if (header->channel >= job->channels)
		return drop(DROPPED_MALFORMED);
	from_rank = header->kind == KIND_CONTRIBUTION;
	if (from_rank && header->rank >= job->ranks)
		return drop(DROPPED_WRONG_RANK);
	if (job->local_rank == NO_RANK ? !from_rank : is_ordered(header->reduction))
		return drop(DROPPED_MALFORMED);
	if (payload.len > job->payload)
		return drop(DROPPED_OVERSIZED);
	if (from_rank && header->flags & TO_SOURCE)
		learn_reply_port(header, frame->addresses.source_port);
	slot = lookup_index(&slots, slot_of(job, header));
	if (!slot)
		return XDP_ABORTED;

	if (!try_lock(&slot->lock))
		return drop(SLOT_BUSY);
	event = from_rank ? apply(slot, job, header, &payload) : apply_answer(slot, job, header, &payload);
	is_answered = prepare(&reply, event, slot, job);
	unlock(&slot->lock);

	count(event);
	return is_answered ? send_reply(context, &reply, lookup_index(&rows, row_of(job, header))) : XDP_DROP;
}

/* Puts the sum into a reply that has been grown and addressed on its way out; see fan_out.h. */
SECTION("xdp.frags/devmap") int wiresum_fill(struct xdp_md *context)
{
	const struct job *job = lookup_index(&settings, 0);
	const struct buffer *sum;
	const struct slot *slot;
	struct header *header;
	struct frame *frame;
	__u32 len;
	__u16 tag;

	frame = udp_headers(context, &tag);
	if (!frame || !job)
		return XDP_DROP;
	header = header_of(frame);
	if ((void *)(header + 1) > frame_end(context) || header->token != job->token)
		return XDP_DROP;
	slot = lookup_index(&slots, slot_of(job, header));
	if (!slot || header->seq - slot->lap >= job->slots)
		return XDP_DROP;
	len = payload_len(frame);
	sum = lookup_index(&rows, row_of(job, header));
	return sum && !store_payload(context, HEADERS_LEN + (tag ? TAG_LEN : 0), sum, len) ? XDP_PASS : XDP_DROP;
}

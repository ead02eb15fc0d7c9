/*
 * One SwitchML session's programs, with maps of its own. The rule is the twin of
 * net/protocol/src/switchml/slot.rs, which has the table that specifies it.
 *
 * Only a worker's packets show which interface it is behind, and its first must count. So at first
 * a sum is copied N times to every interface, and the surplus is dropped there. Once user space has
 * seen where all the workers are, one copy goes to each.
 */

#include "egress.h"
#include "switchml.h"
#include "tag.h"

#define MAX_WORDS WORDS_OF(LARGE)

/* What a frame on its way out is, kept in its IP identification. */
enum mark { ADDRESSED, ONE_FOR_EACH, ONE_OF_MANY };

struct slot {
	struct bpf_spin_lock lock;
	__u32 seen[2];
	__u8 lacking[2];
	__s8 exponents[2][2];
	__u8 unused[6];
	__u32 sums[2][MAX_WORDS];
};

/* The loader fills this in. */
struct session {
	__u32 ranks;
	__u32 addresses[SWITCHML_WORKERS];
};

/* How each worker's latest packet came. */
struct locations {
	__u32 moves; /* grows when an interface changes */
	__u32 interfaces[SWITCHML_WORKERS];
	struct route back[SWITCHML_WORKERS];
};

struct cursors {
	__u8 of[SWITCHML_WORKERS];
};

MAP(settings, BPF_MAP_TYPE_ARRAY, 1, 0, __u32, struct session);
MAP(slots, BPF_MAP_TYPE_ARRAY, SWITCHML_SLOTS, 0, __u32, struct slot);
MAP(locations, BPF_MAP_TYPE_ARRAY, 1, 0, __u32, struct locations);
/* The count of moves that `workers` has caught up with. */
MAP(synced_moves, BPF_MAP_TYPE_ARRAY, 1, 0, __u32, __u32);
/* The loader sizes these two: an entry for each worker, and N for each interface. */
MAP(workers, BPF_MAP_TYPE_DEVMAP, 1, 0, __u32, struct bpf_devmap_val);
MAP(everywhere, BPF_MAP_TYPE_DEVMAP, 1, 0, __u32, struct bpf_devmap_val);
MAP(interfaces, BPF_MAP_TYPE_DEVMAP_HASH, MAX_INTERFACES, 0, __u32, struct bpf_devmap_val);
MAP(cursors, BPF_MAP_TYPE_PERCPU_ARRAY, 1, 0, __u32, struct cursors);

/* A bit for each of the first `count` values that equals `wanted`. */
INLINE __u32 matches(const __u32 *values, __u32 count, __u32 wanted)
{
	__u32 found = 0;

#pragma nounroll
	for (__u32 i = 0; i < SWITCHML_WORKERS && i < count; i++) {
		__u64 difference = values[i] ^ wanted;

		OPAQUE(difference);
		found |= (difference - 1) >> 63 << i;
	}
	return found;
}

INLINE __u32 lowest(__u32 bits)
{
	__u32 below = (bits & -bits) - 1;
	__u32 index;

	OPAQUE(below);
	index = __builtin_popcount(below);
	OPAQUE(index);
	return index % SWITCHML_WORKERS;
}

INLINE void learn(struct locations *known, __u32 rank, const struct frame *frame, __u32 interface)
{
	struct route back = route_back(&frame->macs, frame, stamped_vlan(frame));
	const __u16 *new = (const __u16 *)&back, *old = (const __u16 *)&known->back[rank];
	__u32 change = 0;

	back.addresses.source_port = back.addresses.destination_port = 0;
#pragma unroll
	for (__u32 i = 0; i < sizeof(back) / sizeof(*new); i++)
		change |= new[i] ^ old[i];
	/* Writing only a change keeps the cache line shared. */
	if (change)
		known->back[rank] = back;
	if (known->interfaces[rank] != interface) {
		known->interfaces[rank] = interface;
		__sync_fetch_and_add(&known->moves, 1);
	}
}

INLINE void copy_words(__u32 *to, const __u32 *from, const __u32 count)
{
#pragma unroll 8
	for (__u32 i = 0; i < count / 2; i++)
		((__u64 *)to)[i] = ((const __u64 *)from)[i];
}

/* The packet becomes the sum too, which costs less than a second pass for the last of them. */
INLINE void add_words(__u32 *sum, __u32 *words, const __u32 count)
{
#pragma unroll 8
	for (__u32 i = 0; i < count; i++)
		sum[i] = words[i] = __builtin_bswap32(__builtin_bswap32(sum[i]) + __builtin_bswap32(words[i]));
}

/* Runs under the slot's lock, and leaves any reply's exponents and words in the packet. */
INLINE enum event apply(struct slot *slot, __u32 ranks, __u32 bit, struct packet *packet, const __u32 count)
{
	__u32 set = swap16(packet->index) & SET_BIT ? 1 : 0;
	__u32 before = slot->seen[set], *words = (__u32 *)(packet + 1);
	__s8 *exponents = slot->exponents[set];

	slot->seen[set] |= bit;
	slot->seen[set ^ 1] &= ~bit;
	if (before & bit) {
		if (slot->lacking[set])
			return DROPPED_EARLY;
		copy_words(words, slot->sums[set], count);
		packet->exponents[0] = exponents[0];
		packet->exponents[1] = exponents[1];
		return SENT_AGAIN;
	}
#pragma unroll
	for (int i = 0; i < 2; i++) {
		if (!before || packet->exponents[i] > exponents[i])
			exponents[i] = packet->exponents[i];
		packet->exponents[i] = exponents[i];
	}
	if (before)
		add_words(slot->sums[set], words, count);
	else
		copy_words(slot->sums[set], words, count);
	slot->lacking[set] = (slot->lacking[set] ?: ranks) - 1;
	return slot->lacking[set] ? ADDED : COMPLETED;
}

/* For a reply, `sum` gets what the packet adds to the UDP checksum. */
INLINE enum event apply_locked(struct slot *slot, __u32 ranks, __u32 bit, struct packet *packet, void *end,
			       __u64 *sum, const __u32 count)
{
	const __u16 *head = (const __u16 *)packet;
	enum event event;

	if ((void *)(packet + 1) + 4 * count > end)
		return DROPPED_MALFORMED;
	bpf_spin_lock(&slot->lock);
	event = apply(slot, ranks, bit, packet, count);
	bpf_spin_unlock(&slot->lock);
	if (event != SENT_AGAIN && event != COMPLETED)
		return event;
	*sum = head[0] + head[1] + head[2] + head[3] + head[4];
#pragma unroll 8
	for (__u32 i = 0; i < count; i++)
		*sum += ((const __u32 *)(packet + 1))[i];
	return event;
}

SECTION("xdp.frags") int wiresum_pool(struct xdp_md *context)
{
	struct frame *frame = frame_start(context);
	struct packet *packet = packet_of(frame);
	const struct session *session = lookup_index(&settings, 0);
	const __u32 *synced = lookup_index(&synced_moves, 0);
	struct locations *known = lookup_index(&locations, 0);
	void *end = frame_end(context);
	struct slot *slot;
	enum event event;
	__u32 bit, interface;
	__u64 sum = 0;

	if ((void *)(packet + 1) > end || !session || !synced || !known)
		return XDP_ABORTED;
	slot = lookup_index(&slots, slot_of(packet));
	if (!slot)
		return XDP_ABORTED;
	bit = matches(session->addresses, session->ranks, join_halves(frame->addresses.source_ip));
	if (!bit)
		return drop(DROPPED_WRONG_RANK);
	interface = stamped_ingress(frame);
	learn(known, lowest(bit), frame, interface);

	packet->kind = MESSAGE_TYPE | (packet->kind & SIZE_BITS);
	if (packet->kind == (MESSAGE_TYPE | SMALL))
		event = apply_locked(slot, session->ranks, bit, packet, end, &sum, WORDS_OF(SMALL));
	else
		event = apply_locked(slot, session->ranks, bit, packet, end, &sum, WORDS_OF(LARGE));
	count(event);
	if (event != SENT_AGAIN && event != COMPLETED)
		return XDP_DROP;
	frame->udp_checksum = fold(sum);
	if (event == SENT_AGAIN) {
		struct route back = route_back(&frame->macs, frame, stamped_vlan(frame));

		if (route_frame(context, frame, &back, 0))
			return drop(TX_ERROR);
		return bpf_redirect_map(&interfaces, interface, XDP_TX);
	}
	if (*synced == known->moves) {
		frame->identification = ONE_FOR_EACH;
		return bpf_redirect_map(&workers, 0, BPF_F_BROADCAST);
	}
	frame->identification = ONE_OF_MANY;
	return bpf_redirect_map(&everywhere, 0, BPF_F_BROADCAST);
}

/* Addresses the copies of a sum, with a cursor that goes round the workers as in switch.c. */
SECTION("xdp.frags/devmap") int wiresum_pool_fan_out(struct xdp_md *context)
{
	struct frame *frame = frame_start(context);
	const struct session *session = lookup_index(&settings, 0);
	const struct locations *known = lookup_index(&locations, 0);
	struct cursors *all = lookup_index(&cursors, 0);
	__u32 here, turns, later, rank;
	struct route route;
	__u8 *cursor;

	if ((void *)(frame + 1) > frame_end(context) || !session || !known || !all)
		return XDP_DROP;
	if (frame->ethertype != swap16(ETHERTYPE_IPV4) || frame->identification == ADDRESSED)
		return transmit();
	here = matches(known->interfaces, session->ranks, context->egress_ifindex);
	if (!here)
		return XDP_DROP;

	turns = frame->identification == ONE_FOR_EACH ? here : (1ULL << session->ranks) - 1;
	cursor = &all->of[lowest(here)];
	later = turns & ~0ULL << *cursor;
	rank = lowest(later ?: turns);
	*cursor = rank + 1;
	if (!(here >> rank & 1))
		return XDP_DROP;

	route = known->back[rank];
	route.addresses.source_port = frame->addresses.destination_port;
	route.addresses.destination_port = frame->addresses.source_port;
	return route_frame(context, frame, &route, 0) ? drop(TX_ERROR) : transmit();
}

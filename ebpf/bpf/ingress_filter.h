/* The addresses, VLANs and port that a switch serves. src/ingress_filter.rs fills the maps. */
#pragma once

#include "dispatcher.h"
#include "tag.h"

/* In network order. Most switches have one address, which then costs no lookup. */
struct filter {
	__u32 first_address;
	__u16 port;
	__u16 has_vlans;
};

enum vlan_match { BY_TAG, BY_SOURCE, BY_DESTINATION };

struct vlan_key {
	__u32 bits;
	__u32 interface;
	__u32 kind;
	__u32 value;
};

MAP(filter, BPF_MAP_TYPE_ARRAY, 1, 0, __u32, struct filter);
MAP(addresses, BPF_MAP_TYPE_HASH, MAX_ADDRESSES, BPF_F_NO_PREALLOC, __u32, __u8);
MAP(vlans, BPF_MAP_TYPE_LPM_TRIE, 3 * MAX_ADDRESSES, BPF_F_NO_PREALLOC, struct vlan_key, __u16);

INLINE const __u16 *find_vlan(enum vlan_match kind, __u32 value)
{
	struct vlan_key key = { 8 * (sizeof(key) - sizeof(key.bits)), ingress(), kind, value };

	return bpf_map_lookup_elem(&vlans, &key);
}

/* As `udp_headers`, if the frame is for us and on a VLAN that the host is on. */
INLINE struct frame *our_headers(struct xdp_md *context, __u16 *tag)
{
	const struct filter *ours = lookup_index(&filter, 0);
	struct frame *frame = udp_headers(context, tag);
	__u32 address;

	if (!ours || !frame || frame->addresses.destination_port != ours->port)
		return 0;
	address = join_halves(frame->addresses.destination_ip);
	if (address != ours->first_address && !bpf_map_lookup_elem(&addresses, &address))
		return 0;
	return *tag && !find_vlan(BY_TAG, *tag) ? 0 : frame;
}

/* The VLAN that one of those came on: the twin of `arrival_vlan` in net/protocol/src/wire/vlan.rs. */
INLINE __u16 arrival_vlan(const struct frame *frame, __u16 tag)
{
	const struct filter *ours = lookup_index(&filter, 0);
	const __u16 *vlan;

	if (tag || !ours || !ours->has_vlans)
		return tag;
	vlan = find_vlan(BY_SOURCE, join_halves(frame->addresses.source_ip));
	if (!vlan)
		vlan = find_vlan(BY_DESTINATION, join_halves(frame->addresses.destination_ip));
	return vlan ? *vlan : 0;
}

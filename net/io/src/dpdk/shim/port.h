/* Setting a port up, and asking about it. config.rs makes the decisions. */

struct dev_info {
	char name[64];
	char driver[64];
	uint32_t interface;
	/* The NUMA node, or -1. */
	int32_t node;
	uint16_t max_queues;
	uint16_t max_mtu;
	uint8_t mac[6];
	uint8_t has_rss;
	/* Whether the EAL's arguments, or plug, named the device. */
	uint8_t is_named;
};

struct port_setup {
	uint16_t queues;
	uint16_t mtu;
	/* Whether the driver is told the MTU a second time, which is the only way that some heed. */
	uint8_t sets_mtu;
	uint8_t promiscuous;
	uint8_t all_multicast;
	/* A VLAN to add to the port's filter, or 0 to use no filter. */
	uint16_t vlan;
	/* The entries of each queue. configure fits them to the port, and start to what it uses. */
	uint16_t receive_ring;
	uint16_t send_ring;
};

struct port_stats {
	uint64_t missed;
	uint64_t receive_errors;
	uint64_t no_buffer;
	uint64_t send_errors;
};

static uint64_t hashes_of(const struct rte_eth_dev_info *info)
{
	return info->flow_type_rss_offloads & (RTE_ETH_RSS_IP | RTE_ETH_RSS_UDP);
}

static int describe(uint16_t port, struct dev_info *out)
{
	struct rte_eth_dev_info info;
	struct rte_ether_addr mac;
	int result = rte_eth_dev_info_get(port, &info);

	if (result == 0)
		result = rte_eth_macaddr_get(port, &mac);
	if (result != 0)
		return result;
	snprintf(out->name, sizeof(out->name), "%s", rte_dev_name(info.device));
	snprintf(out->driver, sizeof(out->driver), "%s", info.driver_name);
	memcpy(out->mac, mac.addr_bytes, sizeof(out->mac));
	out->interface = info.if_index;
	out->node = rte_eth_dev_socket_id(port);
	out->max_queues = RTE_MIN(info.max_rx_queues, info.max_tx_queues);
	out->max_mtu = RTE_MIN((uint32_t)info.max_mtu,
			       info.max_rx_pktlen - RTE_ETHER_HDR_LEN - RTE_ETHER_CRC_LEN);
	out->has_rss = hashes_of(&info) != 0;
	out->is_named = rte_dev_devargs(info.device) != NULL;
	return 0;
}

static int flow_failure(const struct rte_flow_error *error)
{
	int code = rte_errno ? rte_errno : EINVAL;

	if (error->message)
		rte_log(RTE_LOG_ERR, RTE_LOGTYPE_USER1, "%s\n", error->message);
	return -code;
}

/* Precedes configure. The port then gets only what take_flow names, and the kernel the rest. */
static int isolate(uint16_t port)
{
	struct rte_flow_error error = { 0 };

	return rte_flow_isolate(port, 1, &error) == 0 ? 0 : flow_failure(&error);
}

static int configure(uint16_t port, struct port_setup *setup)
{
	struct rte_eth_conf conf = { .rxmode.mtu = setup->mtu };
	struct rte_eth_dev_info info;
	int result = rte_eth_dev_info_get(port, &info);

	if (result != 0)
		return result;
	memif_ports[port].is_memif = is_memif(&info);
	if (setup->queues > 1 && hashes_of(&info)) {
		conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
		conf.rx_adv_conf.rss_conf.rss_hf = hashes_of(&info);
	}
	if (setup->vlan)
		conf.rxmode.offloads = info.rx_offload_capa & RTE_ETH_RX_OFFLOAD_VLAN_FILTER;
	if (!conf.rxmode.offloads)
		setup->vlan = 0;
	/* Allowed because each frame is one unshared buffer from the port's own pool. */
	conf.txmode.offloads = info.tx_offload_capa & RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE;
	result = rte_eth_dev_configure(port, setup->queues, setup->queues, &conf);
	if (result != 0)
		return result;
	return rte_eth_dev_adjust_nb_rx_tx_desc(port, &setup->receive_ring, &setup->send_ring);
}

/* data_room is the longest frame that a buffer holds. A node of -1 is any. */
static int make_pool(const char *name, uint32_t count, uint32_t cache, uint16_t data_room, int node,
		     struct rte_mempool **pool)
{
	*pool = rte_pktmbuf_pool_create(name, count, cache, 0, data_room + RTE_PKTMBUF_HEADROOM, node);
	return *pool ? 0 : -rte_errno;
}

static int unless_unsupported(int result)
{
	return result == -ENOTSUP ? 0 : result;
}

/* Follows configure. The rings go on the pool's node. */
static int start(uint16_t port, struct port_setup *setup, struct rte_mempool *pool)
{
	int result = 0, node = pool->socket_id;
	unsigned int posted;

	for (uint16_t queue = 0; queue < setup->queues && result == 0; queue++) {
		result = rte_eth_rx_queue_setup(port, queue, setup->receive_ring, node, NULL, pool);
		if (result == 0)
			result = rte_eth_tx_queue_setup(port, queue, setup->send_ring, node, NULL);
	}
	if (result == 0 && setup->sets_mtu)
		result = unless_unsupported(rte_eth_dev_set_mtu(port, setup->mtu));
	if (result == 0 && setup->promiscuous)
		result = unless_unsupported(rte_eth_promiscuous_enable(port));
	if (result == 0 && setup->all_multicast)
		result = unless_unsupported(rte_eth_allmulticast_enable(port));
	if (result == 0)
		result = rte_eth_dev_start(port);
	if (result != 0)
		return result;
	if (setup->vlan && (result = rte_eth_dev_vlan_filter(port, setup->vlan, 1)) != 0) {
		rte_eth_dev_stop(port);
		return result;
	}
	/* virtio accepts any size, and keeps the host's. The buffers that it has taken tell which. */
	posted = rte_mempool_in_use_count(pool) / setup->queues;
	if (posted > 0 && posted <= setup->receive_ring / 2u) {
		setup->receive_ring = posted;
		setup->send_ring = RTE_MIN((unsigned int)setup->send_ring, posted);
	}
	return 0;
}

/* Spreads over the queues of an isolated port the UDP that comes to its MAC address, to address (0
 * for any) and to udp_port. A pattern with no VLAN item matches tagged frames too. The rule ends
 * with the process, however that ends. */
static int take_flow(uint16_t port, uint16_t queues, uint32_t address, uint16_t udp_port)
{
	struct rte_flow_item_eth eth = { 0 }, eth_mask = { 0 };
	struct rte_flow_item_ipv4 ip = { .hdr.dst_addr = rte_cpu_to_be_32(address) };
	struct rte_flow_item_ipv4 ip_mask = { .hdr.dst_addr = address ? UINT32_MAX : 0 };
	struct rte_flow_item_udp udp = { .hdr.dst_port = rte_cpu_to_be_16(udp_port) };
	struct rte_flow_item_udp udp_mask = { .hdr.dst_port = UINT16_MAX };
	const struct rte_flow_item pattern[] = {
		{ .type = RTE_FLOW_ITEM_TYPE_ETH, .spec = &eth, .mask = &eth_mask },
		{ .type = RTE_FLOW_ITEM_TYPE_IPV4, .spec = &ip, .mask = &ip_mask },
		{ .type = RTE_FLOW_ITEM_TYPE_UDP, .spec = &udp, .mask = &udp_mask },
		{ .type = RTE_FLOW_ITEM_TYPE_END },
	};
	uint16_t numbers[RTE_MAX_QUEUES_PER_PORT];
	struct rte_flow_action_queue only = { .index = 0 };
	struct rte_flow_action_rss rss = { .queue_num = queues, .queue = numbers };
	struct rte_flow_action actions[] = {
		{ .type = RTE_FLOW_ACTION_TYPE_RSS, .conf = &rss },
		{ .type = RTE_FLOW_ACTION_TYPE_END },
	};
	const struct rte_flow_attr attributes = { .ingress = 1 };
	struct rte_flow_error error = { 0 };
	struct rte_eth_dev_info info;
	int result = rte_eth_dev_info_get(port, &info);

	if (result == 0)
		result = rte_eth_macaddr_get(port, &eth.hdr.dst_addr);
	if (result != 0)
		return result;
	memset(&eth_mask.hdr.dst_addr, 0xff, sizeof(eth_mask.hdr.dst_addr));
	for (uint16_t queue = 0; queue < queues; queue++)
		numbers[queue] = queue;
	rss.types = hashes_of(&info) & (RTE_ETH_RSS_IPV4 | RTE_ETH_RSS_NONFRAG_IPV4_UDP);
	if (queues == 1)
		actions[0] = (struct rte_flow_action){ .type = RTE_FLOW_ACTION_TYPE_QUEUE, .conf = &only };
	return rte_flow_create(port, &attributes, pattern, actions, &error) ? 0 : flow_failure(&error);
}

static void stop_and_close(uint16_t port)
{
	rte_eth_dev_stop(port);
	rte_eth_dev_close(port);
	close_send_socket(port);
}

static void close_port(uint16_t port)
{
	struct rte_eth_dev_info info;

	if (rte_eth_dev_info_get(port, &info) == 0 && is_memif(&info))
		call_on_interrupt_thread(stop_and_close, port);
	else
		stop_and_close(port);
}

/* In Mbit/s. Zero is no link. */
static uint32_t link_speed(uint16_t port)
{
	struct rte_eth_link link;

	if (rte_eth_link_get_nowait(port, &link) || link.link_status != RTE_ETH_LINK_UP)
		return 0;
	return link.link_speed ? link.link_speed : RTE_ETH_SPEED_NUM_UNKNOWN;
}

static int read_stats(uint16_t port, struct port_stats *out)
{
	struct rte_eth_stats stats;
	int result = rte_eth_stats_get(port, &stats);

	if (result == 0)
		*out = (struct port_stats){ stats.imissed, stats.ierrors, stats.rx_nombuf, stats.oerrors };
	return result;
}

/* net_af_packet has no interrupts and no call that gives its sockets, but a queue's private state
 * begins with one. The caller checks that the number is such a socket. */
static int packet_socket(uint16_t port, uint16_t queue)
{
	return *(const int *)rte_eth_fp_ops[port].rxq.data[queue];
}

/* The part of DPDK that wiresum uses, behind functions that can be loaded at run time. DPDK's fast
 * path is inline and its structures change between releases, so only C can call it.
 *
 * shim.rs declares the same structures. A negative result is an errno. */

#define _GNU_SOURCE

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include <rte_dev.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_lcore.h>
#include <rte_log.h>
#include <rte_mbuf.h>
#include <rte_version.h>

#define BURST 32
#define DESCRIPTORS 1024
#define POOL_CACHE 256

struct frame {
	struct rte_mbuf *mbuf;
	uint8_t *bytes;
	size_t len;
};

struct port_info {
	char name[64];
	char driver[64];
	uint32_t interface;
	uint16_t max_queues;
	uint16_t max_mtu;
	uint8_t mac[6];
	uint8_t has_rss;
};

struct port_setup {
	uint16_t queues;
	uint16_t mtu;
	/* The longest frame that a buffer holds. */
	uint16_t room;
	uint8_t promiscuous;
	/* Set by start: the entries of each receive queue, and the port's buffers. */
	uint16_t descriptors;
	struct rte_mempool *pool;
};

typedef void (*log_fn)(int is_problem, const char *text, size_t len);

static ssize_t write_log(void *cookie, const char *text, size_t len)
{
	((log_fn)cookie)(rte_log_cur_msg_loglevel() <= (int)RTE_LOG_WARNING, text, len);
	return len;
}

static int init(int argc, char **argv, log_fn log)
{
	FILE *stream = fopencookie(log, "w", (cookie_io_functions_t){ .write = write_log });

	/* DPDK prints its usage with printf, and standard output is for results. */
	stdout = stderr;
	if (stream)
		rte_openlog_stream(stream);
	return rte_eal_init(argc, argv) < 0 ? -(rte_errno ? rte_errno : EINVAL) : 0;
}

/* The first CPU of each of the EAL's cores. */
static size_t list_cpus(uint32_t *cpus, size_t room)
{
	size_t count = 0;
	unsigned int lcore;

	RTE_LCORE_FOREACH(lcore) {
		rte_cpuset_t set = rte_lcore_cpuset(lcore);
		uint32_t cpu = 0;

		while (cpu < CPU_SETSIZE && !CPU_ISSET(cpu, &set))
			cpu++;
		if (cpu < CPU_SETSIZE && count < room)
			cpus[count++] = cpu;
	}
	return count;
}

static size_t list_ports(uint16_t *ports, size_t room)
{
	size_t count = 0;
	uint16_t port;

	RTE_ETH_FOREACH_DEV(port)
		if (count < room)
			ports[count++] = port;
	return count;
}

static int plug(const char *name, const char *arguments)
{
	uint16_t port;
	int result = rte_eal_hotplug_add("vdev", name, arguments);

	if (result == 0)
		result = rte_eth_dev_get_port_by_name(name, &port);
	return result == 0 ? port : -abs(result);
}

static void unplug(const char *name)
{
	rte_eal_hotplug_remove("vdev", name);
}

static int describe(uint16_t port, struct port_info *out)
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
	out->max_queues = RTE_MIN(info.max_rx_queues, info.max_tx_queues);
	out->max_mtu = RTE_MIN((uint32_t)info.max_mtu,
			       info.max_rx_pktlen - RTE_ETHER_HDR_LEN - RTE_ETHER_CRC_LEN);
	out->has_rss = (info.flow_type_rss_offloads & (RTE_ETH_RSS_IP | RTE_ETH_RSS_UDP)) != 0;
	return 0;
}

static int configure(uint16_t port, const struct port_setup *setup)
{
	struct rte_eth_conf conf = { .rxmode.mtu = setup->mtu };
	struct rte_eth_dev_info info;
	int result = rte_eth_dev_info_get(port, &info);
	uint64_t hashes = info.flow_type_rss_offloads & (RTE_ETH_RSS_IP | RTE_ETH_RSS_UDP);

	if (result != 0)
		return result;
	if (setup->queues > 1 && hashes) {
		conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
		conf.rx_adv_conf.rss_conf.rss_hf = hashes;
	}
	/* Allowed because each frame is one unshared buffer from the port's own pool. */
	conf.txmode.offloads = info.tx_offload_capa & RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE;
	return rte_eth_dev_configure(port, setup->queues, setup->queues, &conf);
}

/* Buffers go on the port's own NUMA node if there is memory on it. */
static struct rte_mempool *make_pool(uint16_t port, unsigned int count, uint16_t room)
{
	char name[RTE_MEMPOOL_NAMESIZE];
	struct rte_mempool *pool;

	snprintf(name, sizeof(name), "wiresum%u", port);
	room += RTE_PKTMBUF_HEADROOM;
	pool = rte_pktmbuf_pool_create(name, count, POOL_CACHE, 0, room, rte_eth_dev_socket_id(port));
	return pool ? pool : rte_pktmbuf_pool_create(name, count, POOL_CACHE, 0, room, SOCKET_ID_ANY);
}

/* Follows configure. With copies set, the driver holds no buffers between calls. */
static int start(uint16_t port, struct port_setup *setup, int copies)
{
	uint16_t receive = DESCRIPTORS, send = DESCRIPTORS;
	int node = rte_eth_dev_socket_id(port);
	int result = rte_eth_dev_adjust_nb_rx_tx_desc(port, &receive, &send);
	/* net_af_xdp stocks its fill ring with twice the descriptors, whatever it is asked for. */
	unsigned int held = copies ? 0 : 4 * receive + send;

	if (result != 0)
		return result;
	setup->descriptors = receive;
	setup->pool = make_pool(port, setup->queues * (held + 4 * POOL_CACHE), setup->room);
	if (!setup->pool)
		return -rte_errno;
	for (uint16_t queue = 0; queue < setup->queues && result == 0; queue++) {
		result = rte_eth_rx_queue_setup(port, queue, receive, node, NULL, setup->pool);
		if (result == 0)
			result = rte_eth_tx_queue_setup(port, queue, send, node, NULL);
	}
	/* Starting sets the port's mode on the kernel's interface, if there is one. */
	if (result == 0 && setup->promiscuous)
		result = rte_eth_promiscuous_enable(port);
	return result == 0 ? rte_eth_dev_start(port) : result;
}

static void close_port(uint16_t port, struct rte_mempool *pool)
{
	rte_eth_dev_stop(port);
	rte_eth_dev_close(port);
	rte_mempool_free(pool);
}

static int is_up(uint16_t port)
{
	struct rte_eth_link link;

	return rte_eth_link_get_nowait(port, &link) == 0 && link.link_status == RTE_ETH_LINK_UP;
}

/* net_af_packet has no interrupts and no call that gives its sockets, but a queue's private state
 * begins with one. The caller checks that the number is such a socket. */
static int packet_socket(uint16_t port, uint16_t queue)
{
	return *(const int *)rte_eth_fp_ops[port].rxq.data[queue];
}

/* A thread that the EAL knows gets a cache in each pool. Any other works too, more slowly. */
static int enter_thread(void)
{
	return rte_lcore_id() == LCORE_ID_ANY && rte_thread_register() == 0;
}

static struct frame frame_of(struct rte_mbuf *mbuf)
{
	return (struct frame){ mbuf, rte_pktmbuf_mtod(mbuf, uint8_t *), mbuf->data_len };
}

static size_t receive(uint16_t port, uint16_t queue, struct frame frames[BURST])
{
	struct rte_mbuf *mbufs[BURST];
	size_t count = rte_eth_rx_burst(port, queue, mbufs, BURST);

	for (size_t i = 0; i < count; i++) {
		frames[i] = frame_of(mbufs[i]);
		rte_prefetch0(frames[i].bytes);
	}
	return count;
}

static size_t allocate(struct rte_mempool *pool, struct frame frames[BURST])
{
	struct rte_mbuf *mbufs[BURST];

	if (rte_pktmbuf_alloc_bulk(pool, mbufs, BURST) != 0)
		return 0;
	for (size_t i = 0; i < BURST; i++)
		frames[i] = frame_of(mbufs[i]);
	return BURST;
}

static void release(const struct frame *frames, size_t count)
{
	struct rte_mbuf *mbufs[BURST];

	for (size_t i = 0; i < count; i++)
		mbufs[i] = frames[i].mbuf;
	rte_pktmbuf_free_bulk(mbufs, count);
}

/* Frames that a full queue does not take are lost, as on a wire. */
static void send_frames(uint16_t port, uint16_t queue, const struct frame *frames, size_t count)
{
	struct rte_mbuf *mbufs[BURST];
	size_t sent = 0, taken;

	for (size_t i = 0; i < count; i++) {
		mbufs[i] = frames[i].mbuf;
		mbufs[i]->pkt_len = mbufs[i]->data_len = frames[i].len;
	}
	do {
		taken = rte_eth_tx_burst(port, queue, mbufs + sent, count - sent);
		sent += taken;
	} while (taken > 0 && sent < count);
	rte_pktmbuf_free_bulk(mbufs + sent, count - sent);
}

/* In the order of the fields of Shim. */
const void *const wiresum_shim[] = {
	rte_version, init, rte_eal_get_runtime_dir, list_cpus, list_ports, plug, unplug,
	describe, configure, start, close_port, is_up, packet_socket, enter_thread,
	rte_thread_unregister, receive, allocate, release, send_frames,
};

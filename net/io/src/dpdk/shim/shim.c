/* The part of DPDK that wiresum uses, behind functions that can be loaded at run time. DPDK's fast
 * path is inline and its structures change between releases, so only C can call it.
 *
 * mod.rs declares the same structures. A negative result is an errno. */

#define _GNU_SOURCE
/* The calls on interrupt handles are experimental in some releases, and internal in others. */
#define ALLOW_EXPERIMENTAL_API
#define ALLOW_INTERNAL_API

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/if_packet.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include <rte_alarm.h>
#include <rte_bus.h>
#include <rte_dev.h>
#include <rte_devargs.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_flow.h>
#include <rte_interrupts.h>
#include <rte_lcore.h>
#include <rte_log.h>
#include <rte_mbuf.h>
#include <rte_version.h>

#include "af_packet.h"
#include "memif.h"
#include "port.h"
#include "queues.h"

typedef void (*log_fn)(int is_problem, const char *text, size_t len);

static ssize_t write_log(void *cookie, const char *text, size_t len)
{
	((log_fn)cookie)(rte_log_cur_msg_loglevel() <= (int)RTE_LOG_WARNING, text, len);
	return len;
}

static int init(int argc, char **argv, log_fn log)
{
	FILE *stream = fopencookie(log, "w", (cookie_io_functions_t){ .write = write_log });
	FILE *output = stdout;
	int result;

	/* DPDK prints its usage with printf, and standard output is for results. */
	stdout = stderr;
	if (stream)
		rte_openlog_stream(stream);
	result = rte_eal_init(argc, argv) < 0 ? -(rte_errno ? rte_errno : EINVAL) : 0;
	stdout = output;
	return result;
}

/* The first CPU of each of the EAL's cores. */
static size_t list_cpus(uint32_t *cpus, size_t capacity)
{
	size_t count = 0;
	unsigned int lcore;

	RTE_LCORE_FOREACH(lcore) {
		rte_cpuset_t set = rte_lcore_cpuset(lcore);
		uint32_t cpu = 0;

		while (cpu < CPU_SETSIZE && !CPU_ISSET(cpu, &set))
			cpu++;
		if (cpu < CPU_SETSIZE && count < capacity)
			cpus[count++] = cpu;
	}
	return count;
}

static size_t list_ports(uint16_t *ports, size_t capacity)
{
	size_t count = 0;
	uint16_t port;

	RTE_ETH_FOREACH_DEV(port)
		if (count < capacity)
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

static int probe_again(const char *devargs)
{
	struct rte_devargs device = { 0 };
	int result = rte_devargs_parse(&device, devargs);

	if (result != 0)
		return -abs(result);
	rte_eal_hotplug_remove(rte_bus_name(device.bus), device.name);
	free(device.data);
	return -abs(rte_dev_probe(devargs));
}

static const char *driver_folder(void)
{
	return RTE_EAL_PMD_PATH;
}

/* In the order of the fields of Shim. */
const void *const wiresum_shim[] = {
	rte_version, init, rte_eal_get_runtime_dir, driver_folder, rte_eal_has_hugepages,
	list_cpus, list_ports, plug, unplug, probe_again,
	describe, isolate, configure, make_pool, start, take_flow, close_port, rte_mempool_free,
	link_speed, read_stats, packet_socket, bypass_send_ring,
	enter_thread, rte_thread_unregister, adopt_pool, receive, allocate, release, send_frames,
	offer_frames,
};

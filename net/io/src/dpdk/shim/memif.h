/* Makes the end of a memif link safe. The driver, from 22.11 to 26.07, has these faults:
 *
 * - When a peer leaves, the EAL's interrupt thread unmaps the rings under whoever polls them.
 * - Stopping a port does the same work as that thread may be doing, with no lock.
 * - It frees sockets that are still registered with that thread: a listener with its last port,
 *   and that of a client which has left before its greeting. The first stays bound, and on the
 *   second the EAL panics.
 *
 * It offers no hook, so this file defines four of the EAL's functions that it calls. The shim is
 * loaded globally and before the EAL, so these are found first. */

#define BURST_WAIT_MICROSECONDS 20

static struct {
	int is_memif;
	/* One flag serves, since memif has no RSS, and so is given one queue. */
	int in_burst;
} __rte_cache_aligned memif_ports[RTE_MAX_ETHPORTS];

/* One of the driver's sockets, while the interrupt thread watches it. */
struct registration {
	const struct rte_intr_handle *handle;
	rte_intr_callback_fn callback;
	void *argument;
	int is_listener;
};

/* For each port a listener, a link, and clients that have yet to be accepted or refused. */
static struct registration registrations[4 * RTE_MAX_ETHPORTS];
static pthread_mutex_t registrations_lock = PTHREAD_MUTEX_INITIALIZER;

/* The EAL's own definition. */
#define NEXT(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

static int is_memif(const struct rte_eth_dev_info *info)
{
	return strcmp(info->driver_name, "net_memif") == 0;
}

/* Whether the port may be polled. end_burst must follow either way. */
static inline int begin_burst(uint16_t port)
{
	struct rte_eth_link link;

	if (!memif_ports[port].is_memif)
		return 1;
	__atomic_store_n(&memif_ports[port].in_burst, 1, __ATOMIC_RELAXED);
	rte_smp_mb();
	/* The driver tests a flag of its own, but only after it has looked its ring up. */
	return rte_eth_link_get_nowait(port, &link) == 0 && link.link_status == RTE_ETH_LINK_UP;
}

static inline void end_burst(uint16_t port)
{
	if (memif_ports[port].is_memif)
		__atomic_store_n(&memif_ports[port].in_burst, 0, __ATOMIC_RELEASE);
}

/* A burst that begins after this sees any link that has been set down before it. */
static void wait_for_bursts(void)
{
	rte_smp_mb();
	for (size_t port = 0; port < RTE_DIM(memif_ports); port++)
		while (__atomic_load_n(&memif_ports[port].in_burst, __ATOMIC_ACQUIRE))
			usleep(BURST_WAIT_MICROSECONDS);
}

/* Returns the entry that had the handle, which is empty if none did. */
static struct registration replace_registration(const struct rte_intr_handle *handle,
						struct registration with)
{
	struct registration found = { 0 };

	pthread_mutex_lock(&registrations_lock);
	for (size_t i = 0; i < RTE_DIM(registrations); i++) {
		if (registrations[i].handle == handle) {
			found = registrations[i];
			registrations[i] = with;
			break;
		}
	}
	pthread_mutex_unlock(&registrations_lock);
	return found;
}

static struct registration take_registration(const struct rte_intr_handle *handle)
{
	return replace_registration(handle, (struct registration){ 0 });
}

static int socket_option(int fd, int name)
{
	int value = 0;

	getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){ sizeof(value) });
	return value;
}

int rte_intr_callback_register(const struct rte_intr_handle *handle, rte_intr_callback_fn callback,
			       void *argument)
{
	int fd = handle ? rte_intr_fd_get(handle) : -1;

	if (socket_option(fd, SO_TYPE) == SOCK_SEQPACKET) {
		struct registration it = { handle, callback, argument, socket_option(fd, SO_ACCEPTCONN) };

		replace_registration(NULL, it);
		/* A child process would otherwise keep the link, and its peer would not see it end. */
		fcntl(fd, F_SETFD, FD_CLOEXEC);
	}
	return NEXT(rte_intr_callback_register)(handle, callback, argument);
}

/* memif_disconnect calls it after it has set the link down, and before it frees anything. */
int rte_intr_callback_unregister(const struct rte_intr_handle *handle, rte_intr_callback_fn callback,
				 void *argument)
{
	take_registration(handle);
	wait_for_bursts();
	return NEXT(rte_intr_callback_unregister)(handle, callback, argument);
}

int rte_intr_callback_unregister_pending(const struct rte_intr_handle *handle,
					 rte_intr_callback_fn callback, void *argument,
					 rte_intr_unregister_callback_fn then)
{
	take_registration(handle);
	return NEXT(rte_intr_callback_unregister_pending)(handle, callback, argument, then);
}

void rte_intr_instance_free(struct rte_intr_handle *handle)
{
	struct registration it = take_registration(handle);

	if (it.handle)
		NEXT(rte_intr_callback_unregister)(handle, it.callback, it.argument);
	if (it.is_listener)
		close(rte_intr_fd_get(handle));
	NEXT(rte_intr_instance_free)(handle);
}

struct deferred_call {
	void (*function)(uint16_t port);
	uint16_t port;
	sem_t done;
};

static void run_deferred(void *argument)
{
	struct deferred_call *call = argument;

	call->function(call->port);
	sem_post(&call->done);
}

/* Alarms run on that thread, and so between the driver's handlers. */
static void call_on_interrupt_thread(void (*function)(uint16_t port), uint16_t port)
{
	struct deferred_call call = { .function = function, .port = port };

	sem_init(&call.done, 0, 0);
	if (rte_eal_alarm_set(1, run_deferred, &call) != 0)
		run_deferred(&call);
	while (sem_wait(&call.done) != 0)
		;
	sem_destroy(&call.done);
}

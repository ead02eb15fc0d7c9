/* Sending past net_af_packet's ring. The kernel tries a frame of that ring again until the
 * interface takes it, so one that a veth's peer finds too long, such as a probe, blocks it for good. */

static struct {
	int is_open;
	int fd;
} send_sockets[RTE_MAX_ETHPORTS];

/* `interface` is the port's, in the calling thread's network namespace. */
static int bypass_send_ring(uint16_t port, uint32_t interface)
{
	/* With no protocol, it receives nothing. */
	const struct sockaddr_ll address = { .sll_family = AF_PACKET, .sll_ifindex = interface };
	const int on = 1, bytes = 8 << 20;
	int fd = socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return -errno;
	send_sockets[port].fd = fd;
	send_sockets[port].is_open = 1;
	/* As on the driver's own socket. Sending works without them. */
	setsockopt(fd, SOL_PACKET, PACKET_QDISC_BYPASS, &on, sizeof(on));
	setsockopt(fd, SOL_SOCKET, SO_SNDBUFFORCE, &bytes, sizeof(bytes));
	return bind(fd, (const struct sockaddr *)&address, sizeof(address)) == 0 ? 0 : -errno;
}

static void close_send_socket(uint16_t port)
{
	if (send_sockets[port].is_open)
		close(send_sockets[port].fd);
	send_sockets[port].is_open = 0;
}

/* Returns the number of frames that the interface refused. */
static size_t send_on_socket(int fd, struct rte_mbuf **mbufs, size_t count)
{
	struct iovec vectors[count];
	struct mmsghdr messages[count];
	size_t next = 0, refused = 0;

	for (size_t i = 0; i < count; i++) {
		vectors[i] = (struct iovec){ rte_pktmbuf_mtod(mbufs[i], void *), mbufs[i]->data_len };
		messages[i] = (struct mmsghdr){ .msg_hdr = { .msg_iov = &vectors[i], .msg_iovlen = 1 } };
	}
	while (next < count) {
		int sent = sendmmsg(fd, messages + next, count - next, 0);

		next += RTE_MAX(sent, 1);
		refused += sent < 1;
	}
	rte_pktmbuf_free_bulk(mbufs, count);
	return refused;
}

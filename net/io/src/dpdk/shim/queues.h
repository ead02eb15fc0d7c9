/* The fast path: one call for a burst. */

#define BURST 32

struct frame {
	struct rte_mbuf *mbuf;
	uint8_t *bytes;
	size_t len;
};

/* A thread that the EAL knows gets a cache in each pool. Any other works too, more slowly. */
static int enter_thread(void)
{
	return rte_lcore_id() == LCORE_ID_ANY && rte_thread_register() == 0;
}

/* Empties the cache of the thread that last used the pool, if that is not this one. */
static void adopt_pool(struct rte_mempool *pool, uint32_t *last_lcore)
{
	uint32_t lcore = rte_lcore_id();

	if (unlikely(lcore != *last_lcore)) {
		struct rte_mempool_cache *cache = rte_mempool_default_cache(pool, *last_lcore);

		if (cache)
			rte_mempool_cache_flush(cache, pool);
		*last_lcore = lcore;
	}
}

static struct frame frame_of(struct rte_mbuf *mbuf)
{
	return (struct frame){ mbuf, rte_pktmbuf_mtod(mbuf, uint8_t *), mbuf->data_len };
}

/* A driver may use only part of a buffer (em rounds it down to a power of two) and chain the rest of
 * a frame. The first buffer has room for it all, unless the frame is longer than the MTU: that one
 * gets a length of 0. */
static size_t receive(uint16_t port, uint16_t queue, struct frame frames[BURST])
{
	struct rte_mbuf *mbufs[BURST];
	size_t count = begin_burst(port) ? rte_eth_rx_burst(port, queue, mbufs, BURST) : 0;

	end_burst(port);
	for (size_t i = 0; i < count; i++) {
		int is_whole = likely(mbufs[i]->nb_segs == 1) || rte_pktmbuf_linearize(mbufs[i]) == 0;

		frames[i] = frame_of(mbufs[i]);
		if (unlikely(!is_whole))
			frames[i].len = 0;
		rte_prefetch0(frames[i].bytes);
	}
	return count;
}

/* All of `count` buffers, which is a burst at most, or none. */
static size_t allocate(struct rte_mempool *pool, struct frame *frames, size_t count)
{
	struct rte_mbuf *mbufs[BURST];

	if (rte_pktmbuf_alloc_bulk(pool, mbufs, count) != 0)
		return 0;
	for (size_t i = 0; i < count; i++)
		frames[i] = frame_of(mbufs[i]);
	return count;
}

static void release(const struct frame *frames, size_t count)
{
	struct rte_mbuf *mbufs[BURST];

	for (size_t i = 0; i < count; i++)
		mbufs[i] = frames[i].mbuf;
	rte_pktmbuf_free_bulk(mbufs, count);
}

static void set_lengths(const struct frame *frames, struct rte_mbuf **mbufs, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		mbufs[i] = frames[i].mbuf;
		mbufs[i]->pkt_len = mbufs[i]->data_len = frames[i].len;
	}
}

static size_t transmit(uint16_t port, uint16_t queue, struct rte_mbuf **mbufs, size_t count)
{
	size_t sent = 0, taken;

	if (begin_burst(port)) {
		do {
			taken = rte_eth_tx_burst(port, queue, mbufs + sent, count - sent);
			sent += taken;
		} while (taken > 0 && sent < count);
	}
	end_burst(port);
	return sent;
}

/* Returns the number of frames that a full queue did not take. They are lost, as on a wire. */
static size_t send_frames(uint16_t port, uint16_t queue, const struct frame *frames, size_t count)
{
	struct rte_mbuf *mbufs[BURST];
	size_t sent;

	set_lengths(frames, mbufs, count);
	if (send_sockets[port].is_open)
		return send_on_socket(send_sockets[port].fd, mbufs, count);
	sent = transmit(port, queue, mbufs, count);
	rte_pktmbuf_free_bulk(mbufs + sent, count - sent);
	return count - sent;
}

/* Returns the number of frames that the queue took. The others are still the caller's. */
static size_t offer_frames(uint16_t port, uint16_t queue, const struct frame *frames, size_t count)
{
	struct rte_mbuf *mbufs[BURST];

	set_lengths(frames, mbufs, count);
	return transmit(port, queue, mbufs, count);
}

/* A libibverbs with one adapter, which shows what soft RoCE cannot: 24-bit queue pair numbers,
 * sends that are read from their buffers late, a clock, and failures. It aborts when a rule of the
 * verbs is broken. A process has one queue pair, whose frames pass through a UDP socket.
 *
 *   MOCK_ADDRESS  its address, on eth0; without one there is no device
 *   MOCK_NUMBER   the queue pair's number
 *   MOCK_FAULT    one of the words that `has_fault` is asked about
 */

#include <arpa/inet.h>
#include <assert.h>
#include <infiniband/verbs.h>
#include <net/if.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

#undef ibv_query_port
#undef ibv_reg_mr

enum { ROCE_PORT = 4791, BTH = 12, ICRC = 4, MTU = 1024, MOST_INLINE = 100, RING = 4096 };
enum { KILOHERTZ = 250000, SENDS_BEFORE_FAULT = 200 };

struct request {
    uint64_t id;
    uint8_t *bytes;
    uint32_t len;
    bool is_signalled;
    uint8_t copy[MOST_INLINE];
};

struct ring {
    struct request entries[RING];
    /* A request keeps its place until it, or a later one, has been polled. */
    unsigned posted, done, freed;
};

static struct ring sends, receives;
static struct ibv_device device = {.name = "mock0"};
static struct ibv_qp pair;
static struct ibv_qp_cap limits;
static struct ibv_cq_ex queue;
static struct ibv_comp_channel channel;
static struct sockaddr_in peer = {.sin_family = AF_INET};
static uint32_t peer_number;
static int wire = -1, unacknowledged;
static struct ibv_wc current;
static uint64_t current_timestamp;

static bool has_fault(const char *name)
{
    const char *fault = getenv("MOCK_FAULT");
    return fault && strcmp(fault, name) == 0;
}

static void *refuse(int error)
{
    errno = error;
    return NULL;
}

static uint32_t crc(uint32_t sum, const uint8_t *bytes, size_t len)
{
    while (len--) {
        sum ^= *bytes++;
        for (int bit = 0; bit < 8; bit++)
            sum = sum >> 1 ^ (sum & 1 ? 0xedb88320 : 0);
    }
    return sum;
}

static void put(uint8_t *to, uint32_t value, int len)
{
    while (len--)
        *to++ = value >> 8 * len;
}

/* An unconnected socket gives a packet with "don't fragment" the identification 0. */
static void transmit(const struct request *send)
{
    assert(send->len <= MTU && send->len % 4 == 0);
    uint8_t masked[8 + 20 + 8 + BTH + MTU + ICRC], *ip = masked + 8, *udp = ip + 20, *bth = udp + 8;
    size_t len = BTH + send->len + ICRC;
    memset(masked, 0xff, sizeof masked);
    ip[0] = 0x45, ip[9] = IPPROTO_UDP;
    put(ip + 2, 28 + len, 2), put(ip + 4, 0x4000, 4);
    inet_pton(AF_INET, getenv("MOCK_ADDRESS"), ip + 12);
    memcpy(ip + 16, &peer.sin_addr, 4);
    put(udp, ROCE_PORT, 2), put(udp + 2, ROCE_PORT, 2), put(udp + 4, 8 + len, 2);
    put(bth, 0x2440, 2), put(bth + 5, peer_number, 3), put(bth + 8, sends.done, 4);
    memcpy(bth + BTH, send->bytes, send->len);
    uint32_t sum = htole32(~crc(~0u, masked, bth + BTH + send->len - masked));
    memcpy(bth + BTH + send->len, &sum, ICRC);
    bth[4] = 0;
    sendto(wire, bth, len, 0, (struct sockaddr *)&peer, sizeof peer);
}

static bool complete_send(struct ibv_wc *completion)
{
    while (sends.done != sends.posted) {
        struct request *send = &sends.entries[sends.done % RING];
        *completion = (struct ibv_wc){.wr_id = send->id};
        if (sends.done == SENDS_BEFORE_FAULT && has_fault("send")) {
            completion->status = IBV_WC_LOC_PROT_ERR, completion->vendor_err = 0x53;
            return true;
        }
        transmit(send);
        sends.done++;
        if (send->is_signalled) {
            sends.freed = sends.done;
            return true;
        }
    }
    return false;
}

static bool complete_receive(struct ibv_wc *completion)
{
    uint8_t packet[BTH + MTU + ICRC];
    for (ssize_t len; (len = recv(wire, packet, sizeof packet, MSG_DONTWAIT)) >= BTH + ICRC;) {
        uint32_t number = packet[5] << 16 | packet[6] << 8 | packet[7];
        if (number != pair.qp_num || receives.freed == receives.posted)
            continue;
        struct request *receive = &receives.entries[receives.freed++ % RING];
        *completion = (struct ibv_wc){.wr_id = receive->id, .byte_len = len - BTH - ICRC};
        assert(completion->byte_len <= receive->len);
        memcpy(receive->bytes, packet + BTH, completion->byte_len);
        return true;
    }
    return false;
}

static int poll_cq(struct ibv_cq *, int most, struct ibv_wc *completions)
{
    int count = 0;
    while (count < most && (complete_send(completions + count) || complete_receive(completions + count)))
        count++;
    return count;
}

static int start_poll(struct ibv_cq_ex *, struct ibv_poll_cq_attr *attributes)
{
    assert(attributes->comp_mask == 0);
    if (!poll_cq(NULL, 1, &current))
        return ENOENT;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    current_timestamp = (now.tv_sec * 1000000000ull + now.tv_nsec) / (1000000 / KILOHERTZ);
    queue.wr_id = current.wr_id, queue.status = current.status;
    return 0;
}

static void end_poll(struct ibv_cq_ex *) {}
static uint32_t read_byte_len(struct ibv_cq_ex *) { return current.byte_len; }
static uint32_t read_vendor_err(struct ibv_cq_ex *) { return current.vendor_err; }
static uint64_t read_completion_ts(struct ibv_cq_ex *) { return current_timestamp; }

static int req_notify_cq(struct ibv_cq *, int)
{
    struct epoll_event once = {.events = EPOLLIN | EPOLLONESHOT};
    return epoll_ctl(channel.fd, EPOLL_CTL_MOD, wire, &once);
}

static int post_send(struct ibv_qp *, struct ibv_send_wr *list, struct ibv_send_wr **)
{
    for (; list; list = list->next) {
        assert(pair.state == IBV_QPS_RTS && list->opcode == IBV_WR_SEND);
        assert(sends.posted - sends.freed < limits.max_send_wr);
        struct request *send = &sends.entries[sends.posted++ % RING];
        send->id = list->wr_id, send->is_signalled = list->send_flags & IBV_SEND_SIGNALED;
        send->bytes = (uint8_t *)list->sg_list->addr, send->len = list->sg_list->length;
        assert(!(list->send_flags & IBV_SEND_INLINE) == (send->len > limits.max_inline_data));
        if (list->send_flags & IBV_SEND_INLINE)
            send->bytes = memcpy(send->copy, send->bytes, send->len);
    }
    return 0;
}

static int post_recv(struct ibv_qp *, struct ibv_recv_wr *list, struct ibv_recv_wr **)
{
    for (; list; list = list->next) {
        assert(pair.state != IBV_QPS_RESET);
        assert(receives.posted - receives.freed < limits.max_recv_wr);
        struct request *receive = &receives.entries[receives.posted++ % RING];
        receive->id = list->wr_id;
        receive->bytes = (uint8_t *)list->sg_list->addr, receive->len = list->sg_list->length;
        /* The device may write at any time from now on. */
        memset(receive->bytes, 0xee, receive->len);
    }
    return 0;
}

static int query_device_ex(struct ibv_context *, const struct ibv_query_device_ex_input *,
                           struct ibv_device_attr_ex *attributes, size_t)
{
    attributes->hca_core_clock = KILOHERTZ, attributes->completion_timestamp_mask = INT64_MAX;
    return 0;
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *, struct ibv_cq_init_attr_ex *attributes)
{
    assert(attributes->wc_flags == (IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP));
    queue = (struct ibv_cq_ex){.cqe = attributes->cqe, .start_poll = start_poll, .end_poll = end_poll,
        .read_byte_len = read_byte_len, .read_vendor_err = read_vendor_err,
        .read_completion_ts = read_completion_ts};
    return &queue;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *, int entries, void *, struct ibv_comp_channel *, int)
{
    queue = (struct ibv_cq_ex){.cqe = entries};
    return ibv_cq_ex_to_cq(&queue);
}

struct ibv_device **ibv_get_device_list(int *count)
{
    static struct ibv_device *list[] = {&device, NULL};
    *count = getenv("MOCK_ADDRESS") != NULL;
    return list + 1 - *count;
}

struct ibv_context *ibv_open_device(struct ibv_device *)
{
    static struct verbs_context whole = {.create_cq_ex = create_cq_ex, .query_device_ex = query_device_ex,
        .context.ops = {.poll_cq = poll_cq, .req_notify_cq = req_notify_cq, .post_send = post_send,
            .post_recv = post_recv}};
    return has_fault("access") ? refuse(EACCES) : &whole.context;
}

/* As on an mlx5, the address has a RoCEv1 GID first. */
ssize_t _ibv_query_gid_table(struct ibv_context *, struct ibv_gid_entry *entries, size_t, uint32_t, size_t)
{
    for (unsigned index = 0; index < 2; index++) {
        entries[index] = (struct ibv_gid_entry){.gid.raw = {[10] = 0xff, 0xff}, .gid_index = 2 + index,
            .port_num = 1, .gid_type = IBV_GID_TYPE_ROCE_V1 + index, .ndev_ifindex = if_nametoindex("eth0")};
        inet_pton(AF_INET, getenv("MOCK_ADDRESS"), entries[index].gid.raw + 12);
    }
    return has_fault("roce-v1") ? 1 : 2;
}

int ibv_query_port(struct ibv_context *, uint8_t, struct _compat_ibv_port_attr *out)
{
    struct ibv_port_attr *attributes = (struct ibv_port_attr *)out;
    attributes->state = has_fault("down") ? IBV_PORT_DOWN : IBV_PORT_ACTIVE;
    attributes->active_mtu = has_fault("mtu") ? IBV_MTU_256 : IBV_MTU_1024;
    return 0;
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *)
{
    channel.fd = epoll_create1(0);
    return &channel;
}

int ibv_get_cq_event(struct ibv_comp_channel *, struct ibv_cq **cq, void **)
{
    struct epoll_event event;
    if (epoll_wait(channel.fd, &event, 1, 0) != 1)
        return errno = EAGAIN, -1;
    *cq = ibv_cq_ex_to_cq(&queue), unacknowledged++;
    return 0;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *, struct ibv_qp_init_attr *attributes)
{
    limits = attributes->cap;
    assert(attributes->qp_type == IBV_QPT_UC && limits.max_send_wr + limits.max_recv_wr <= (unsigned)queue.cqe);
    if (has_fault("no-uc") || (has_fault("real-time") && queue.start_poll))
        return refuse(EOPNOTSUPP);
    if (limits.max_inline_data > MOST_INLINE)
        return refuse(EINVAL);
    pair = (struct ibv_qp){.qp_num = strtoul(getenv("MOCK_NUMBER"), NULL, 0)};
    sends.posted = sends.done = sends.freed = receives.posted = receives.freed = 0;
    struct sockaddr_in own = {.sin_family = AF_INET, .sin_port = htons(ROCE_PORT)};
    struct epoll_event unarmed = {0};
    wire = socket(AF_INET, SOCK_DGRAM, 0);
    assert(!setsockopt(wire, IPPROTO_IP, IP_MTU_DISCOVER, &(int){IP_PMTUDISC_DO}, sizeof(int)));
    assert(!setsockopt(wire, SOL_SOCKET, SO_RCVBUFFORCE, &(int){4 << 20}, sizeof(int)));
    assert(!bind(wire, (struct sockaddr *)&own, sizeof own));
    assert(!epoll_ctl(channel.fd, EPOLL_CTL_ADD, wire, &unarmed));
    return &pair;
}

int ibv_modify_qp(struct ibv_qp *, struct ibv_qp_attr *attributes, int given)
{
    static const int needed[] = {
        [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        [IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN,
        [IBV_QPS_RTS] = IBV_QP_SQ_PSN,
    };
    assert(attributes->qp_state == ++pair.state && given == (IBV_QP_STATE | needed[pair.state]));
    if (pair.state == IBV_QPS_RTR) {
        assert(attributes->ah_attr.is_global && attributes->ah_attr.grh.sgid_index == 3);
        memcpy(&peer.sin_addr, attributes->ah_attr.grh.dgid.raw + 12, 4);
        peer.sin_port = htons(ROCE_PORT), peer_number = attributes->dest_qp_num;
        return has_fault("neighbour") ? ETIMEDOUT : 0;
    }
    return 0;
}

int ibv_destroy_qp(struct ibv_qp *)
{
    close(wire);
    wire = -1;
    return 0;
}

/* What a queue pair uses must outlive it. */
static int release(void *object)
{
    assert(wire == -1 && unacknowledged == 0);
    free(object);
    return 0;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *, void *, size_t, int)
{
    return calloc(1, sizeof(struct ibv_mr));
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *) { return calloc(1, sizeof(struct ibv_pd)); }
int ibv_dereg_mr(struct ibv_mr *region) { return release(region); }
int ibv_dealloc_pd(struct ibv_pd *domain) { return release(domain); }
int ibv_destroy_cq(struct ibv_cq *) { return release(NULL); }
int ibv_close_device(struct ibv_context *) { return release(NULL); }
int ibv_destroy_comp_channel(struct ibv_comp_channel *) { return close(channel.fd); }
void ibv_ack_cq_events(struct ibv_cq *, unsigned count) { unacknowledged -= count; }
void ibv_free_device_list(struct ibv_device **) {}
const char *ibv_get_device_name(struct ibv_device *it) { return it->name; }
const char *ibv_wc_status_str(enum ibv_wc_status) { return "local protection error"; }

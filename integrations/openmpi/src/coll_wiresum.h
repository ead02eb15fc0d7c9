/* The component's state for one communicator, and what its files offer each other.
 *
 * Calls enter at module.c, and offload.c decides whether they go to the switch or fall back to the
 * previous module. A rank that is alone on its node makes blocking calls on the switch directly
 * (execute.c). All else is a request in the communicator's queue (progress.c), which goes up a tree
 * of ranks and down again (request.c). At first that tree has all ranks, and carries the
 * negotiation of the join (join.c). Afterwards each node has its own, whose root, the node leader,
 * calls the switch. watchdog.c looks into waits that last. */

#ifndef WIRESUM_COLL_H
#define WIRESUM_COLL_H

/* Open MPI's configuration must come before mpi.h. */
#include "ompi.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <time.h>

#include "datatype.h"

#define MS UINT64_C(1000000)

enum { NO_RANK = -1, MAX_CHILDREN = 31 };

/* Open MPI's own tags count down from -7. */
enum { TAG_WATCHDOG = -3, TAG_HELLO = -4, TAG_TREE = -5, TAG_NOTICE = -6 };

/* A communicator that makes this many calls is worth a join. */
enum { CALLS_WORTH_A_JOIN = 1000 };

/* The default size limit. Each packet costs about as much as the first, and Open MPI's time grows
 * with the logarithm of the number of nodes. So two nodes may fill one packet, and each doubling
 * allows some more. */
enum { PACKET_BYTES = 1432, PACKETS_PER_DOUBLING = 2 };

/* Raise it with any change to the ranks' messages, or to which calls are offloaded. */
enum { REVISION = 2 };

enum collective { ALLREDUCE, IALLREDUCE, BARRIER, REDUCE, COLLECTIVES };

/* Only the program's calls change this, so it is the same on all ranks at the same call. */
enum mode { UNCHECKED, INELIGIBLE, ELIGIBLE, OFFLOADING, FALLING_BACK };

struct tree {
    int parent, child_count, children[MAX_CHILDREN];
};

struct proc {
    /* Ranks with the same one can see each other's processes. */
    int64_t node;
    int32_t pid, world_rank;
};

/* Where a rank is among a communicator's calls. */
struct position {
    enum collective collective;
    /* Ranks of MPI_COMM_WORLD. */
    int32_t from, to;
    /* The sender's id for the communicator; the number of this offloaded call or negotiation; and
     * the calls that fell back before it. */
    uint64_t comm_id, seq, fallbacks;
};

struct watchdog {
    _Atomic uint64_t seq, fallbacks;
    /* 0 until the communicator is watched. */
    uint64_t comm_id;
    /* The next rank of the communicator, as one of MPI_COMM_WORLD. */
    int next;
    /* What the next rank was told, and the latest from the previous one. */
    struct position hello, received;
    MPI_Request hello_handle;
    /* Negative if the previous rank has begun a negotiation that this one has not. */
    atomic_int hellos_owed;
};

typedef struct comm_state {
    union padded_module module;
    /* What the components of lower priority left in the communicator's table. */
    mca_coll_base_comm_coll_t previous;
    MPI_Comm comm;
    int rank, size;
    enum mode mode;
    /* While FALLING_BACK, the calls until the next negotiation; 0 for never. */
    uint64_t calls_until_retry, retry_interval;
    uint64_t offloaded;
    struct watchdog watchdog;

    /* The rest is under the progress lock, unless the queue is empty. */
    struct tree tree;
    struct proc *procs;
    bool joined, may_retry;
    /* For each rank of the switch's job, its rank in the communicator. */
    int *leaders, leader_count;
    /* Null unless this rank is one of them. */
    wiresum_group *group;
    enum capability capability;
    /* Once it is not MPI_SUCCESS, every offloaded call returns it. */
    atomic_int error;
    STAILQ_HEAD(request_queue, request) queue;
    atomic_int queued;

    struct comm_state *next_busy;
    LIST_ENTRY(comm_state) in_joined;
    TAILQ_ENTRY(comm_state) in_watched;
} comm_state;

/* What travels along the tree. */
struct message {
    /* Its type is 0 if the data is the text of a failure. */
    struct signature signature;
    uint64_t fallbacks;
    _Alignas(8) char data[];
};

enum stage { WAITING, FAN_IN, UPSTREAM, FAN_OUT, DONE };

struct request {
    comm_state *state;
    STAILQ_ENTRY(request) in_queue;
    struct signature signature;
    struct position position;
    /* When to tell the next rank that this one is waiting. */
    uint64_t report_at;
    /* Null for a collective call. */
    struct negotiation *negotiation;
    void *out;
    /* Nobody waits for a detached request. A placeholder is one; see execute_placeholder. */
    bool is_detached, is_placeholder;
    /* MPI_REQUEST_NULL for a blocking call, which polls `finished`. */
    MPI_Request handle;
    atomic_bool finished;
    int error;

    enum stage stage;
    /* This rank's contribution, the result, and each child's contribution. */
    char *messages;
    size_t message_bytes;
    MPI_Request transfers[MAX_CHILDREN + 2];
    int peers[MAX_CHILDREN + 2], posted, completed;
    uint64_t ticket, next_check;
    /* The checks in a row that found the awaited peer stopped. */
    int stops;
};

extern struct settings {
    int priority, verbose;
    bool single_host, block_floats, reduce;
    size_t max_bytes;
} settings;

static inline uint64_t clock_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000 * MS + (uint64_t)now.tv_nsec;
}

#define now_ns() clock_ns(CLOCK_MONOTONIC)
/* Up to a scheduler tick behind, and cheap enough for each turn of the progress engine. */
#define coarse_ns() clock_ns(CLOCK_MONOTONIC_COARSE)

/* Prints a line, and ends all ranks whatever the error handler. */
#define ABORT(code, format, ...)                                                                   \
    (fprintf(stderr, "wiresum: " format "\n", __VA_ARGS__), ompi_mpi_abort(MPI_COMM_WORLD, code))

/* component.c */
extern int world_rank, world_size;
extern const char *const collective_names[COLLECTIVES];
void count_call(enum collective collective, bool offloaded);
/* Zeroed. Ends the job if there is no memory, as the other ranks would wait for ever. */
void *allocate(size_t bytes);

/* module.c */
extern comm_state *_Atomic world_state;
mca_coll_base_module_t *module_query(MPI_Comm comm, int *priority);

/* offload.c: whether a call is offloaded, and then its signature. */
bool should_offload_blocking(comm_state *state, enum collective collective, int count,
                             MPI_Datatype type, MPI_Op op, struct signature *signature);
bool should_offload_nonblocking(comm_state *state, int count, MPI_Datatype type, MPI_Op op,
                                struct signature *signature);
bool should_offload_reduce(comm_state *state, int count, MPI_Datatype type, MPI_Op op, int root,
                           struct signature *signature);

/* execute.c */
int execute_blocking(comm_state *state, enum collective collective, struct signature signature,
                     const void *in, void *out);
int execute_nonblocking(comm_state *state, struct signature signature, const void *in, void *out,
                        MPI_Request *handle);
/* Only the root waits. The others return once the library has their contribution. */
int execute_reduce(comm_state *state, struct signature signature, const void *in, void *out);
/* Makes an empty call on the switch in the place of an MPI_Iallreduce or MPI_Reduce that falls
 * back. Ranks that offloaded theirs then fail, even while this one is outside MPI, where no
 * watchdog runs. */
void execute_placeholder(comm_state *state, enum collective collective);

/* progress.c */
void progress_lock(void);
void progress_unlock(void);
void progress_enqueue(struct request *request);
int progress_poll(void);
/* Lets MPI's other traffic and the other processes on this core move. */
void progress_yield(void);

/* request.c */
struct request *request_new(comm_state *state, struct position position, struct signature signature,
                            const void *in, void *out);
void request_free(struct request *request);
/* For a request that outlived its call, and so has retained the communicator. */
int request_free_with_comm(void *request);
int start_on_switch(comm_state *state, struct signature signature, uint64_t fallbacks,
                    const void *in, uint64_t *ticket);
/* Makes the request start afresh. Returns this rank's contribution: a copy of `in`, or zeros. */
void *request_load(struct request *request, struct signature signature, const void *in);
void *request_result(const struct request *request);
/* Moves on as far as it can, but not beyond `limit`. */
void request_advance(struct request *request, enum stage limit);
/* Ends a request of a communicator that has failed. */
void request_abandon(struct request *request);

/* topology.c */
bool spans_nodes(MPI_Comm comm);
/* The next rank, as one of MPI_COMM_WORLD; NO_RANK if any rank is from outside it. */
int next_world_rank(const comm_state *state);
struct proc local_proc(void);
/* The tree over `count` ranks, as seen from the one at `index`. Null `ranks` count from 0. */
struct tree binomial_tree(const int *ranks, int count, int index);
/* Returns this rank's index among them, or NO_RANK. */
int elect_node_leaders(comm_state *state);
struct tree node_tree(const comm_state *state);
/* Only ranks of this node can be seen. */
enum liveness { PRESUMED_ALIVE, STOPPED, DEAD } liveness_of(const comm_state *state, int rank);

/* join.c */
struct request *negotiation_new(comm_state *state, struct position position);
/* Whether the next round may start. */
bool negotiation_is_ready(struct request *request);
/* Takes a round's result. Returns whether there is another round. */
bool negotiation_continues(struct request *request);
void negotiation_free(struct negotiation *negotiation);
/* A communicator that has made many calls was worth its join, so the next may join at once too. */
void return_join_credit(void);
void leave_job(comm_state *state);
void leave_all_jobs(void);

/* watchdog.c */
void watchdog_add(comm_state *state, int next);
void watchdog_remove(comm_state *state);
/* Counts an offloaded call or a negotiation. */
struct position watchdog_next_position(comm_state *state, enum collective collective);
void watchdog_send_hello(comm_state *state, struct position position);
/* Whether this rank's hello has gone, and that of the previous rank has come. */
bool watchdog_handshake_done(comm_state *state);
/* Tells the next rank that this one is waiting. Returns false if it must be tried again. */
bool watchdog_report(struct position position);
void watchdog_poll(void);

/* failure.c: each fails the communicator, and tells the ranks that depend on this one, but not
 * the `source` of the news. */
void fail_with(comm_state *state, int source, const char *text);
void fail_for_neighbour(comm_state *state, int rank, const char *what);
void fail_for_switch(comm_state *state);

#endif

/* The component's state for one communicator, and what its files offer each other.
 *
 * calls.c decides where each call goes. A rank that is alone on its host makes blocking calls on
 * the switch directly (run.c). All else is a task in the team's queue (queue.c), which goes up a
 * tree of ranks and down again (task.c). At first that tree has all ranks, and carries the talks
 * about joining (setup.c). Afterwards each host has its own, whose root asks the switch. watch.c
 * looks into waits that last. */

#ifndef WIRESUM_COLL_H
#define WIRESUM_COLL_H

#include <stdatomic.h>
#include <time.h>

#include "datatype.h"
#include "ompi.h"

#define MS UINT64_C(1000000)

enum { NO_RANK = -1, MAX_CHILDREN = 31 };

/* Open MPI's own tags count down from -7. */
enum { TAG_WATCHDOG = -3, TAG_HELLO = -4, TAG_TREE = -5, TAG_NOTICE = -6 };

/* A team that makes this many calls is worth a join. */
enum { FIRST_RETRY = 1000 };

enum collective { ALLREDUCE, IALLREDUCE, BARRIER, COLLECTIVES };

/* Only the program's calls change this, so it is the same on all ranks at the same call. */
enum mode {
    UNCHECKED,
    INELIGIBLE,
    ELIGIBLE,
    OFFLOADING,
    FALLING_BACK,
};

struct tree {
    int parent, child_count, children[MAX_CHILDREN];
};

struct proc {
    /* Ranks with the same one can see each other's processes. */
    int64_t node;
    int32_t pid, world_rank;
};

/* Where a rank is among a team's calls. A step is an offloaded call, or the talks. */
struct position {
    enum collective collective;
    /* Ranks of MPI_COMM_WORLD. */
    int32_t from, to;
    /* The sender's name for the team, the step's number, and the calls passed on before it. */
    uint64_t comm_id, seq, fallbacks;
};

struct watchdog {
    _Atomic uint64_t seq, fallbacks;
    uint64_t name;
    /* The next rank of the communicator, as one of MPI_COMM_WORLD. */
    int next;
    /* What the next rank was told, and the latest from the previous one. */
    struct position hello, received;
    MPI_Request hello_handle;
    /* Negative if the previous rank has begun talks that this one has not. */
    atomic_int hellos_owed;
    struct comm_state *before, *after;
};

struct comm_state {
    struct ompi_module module;
    struct ompi_provider previous[COLLECTIVES];
    MPI_Comm comm;
    int rank, size;
    enum mode mode;
    /* While PASSING, the calls until the next talks; 0 for never. */
    uint64_t calls_until_retry, retry_interval;
    uint64_t offloaded;
    struct watchdog watchdog;

    /* The rest is under the queue's lock, unless the queue is empty. */
    struct tree tree;
    struct proc *procs;
    bool joined, may_retry;
    /* Each job member's rank in the communicator. */
    int *leaders, leader_count;
    /* Null unless this rank is one of them. */
    wiresum_group *group;
    /* Once it is not MPI_SUCCESS, every offloaded call returns it. */
    atomic_int error;
    struct request *first, *last;
    atomic_int queued;
    struct comm_state *next_busy, *next_joined;
};

/* What travels along the tree. */
struct message {
    /* Its type is 0 if the data is the text of a failure. */
    struct signature signature;
    uint64_t fallbacks;
    _Alignas(8) char data[];
};

enum stage { WAITING, FAN_IN, UPSTREAM, FAN_OUT, DONE };

struct request {
    struct comm_state *state;
    struct request *next;
    struct signature signature;
    struct position position;
    /* When to tell the next rank that this one is waiting. */
    uint64_t report_at;
    /* Not null if this task is the talks about joining. */
    struct negotiation *negotiation;
    void *out;
    /* See run_placeholder. Nobody waits for one. */
    bool is_placeholder;
    /* MPI_REQUEST_NULL for a blocking call, which watches `finished`. */
    MPI_Request handle;
    atomic_bool finished;
    int error;

    enum stage stage;
    /* Our part, the result, and each child's part. */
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
    bool single_host, block_floats;
    size_t max_bytes;
} settings;

static inline uint64_t clock_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000 * MS + (uint64_t)now.tv_nsec;
}

static inline uint64_t now_ns(void)
{
    return clock_ns(CLOCK_MONOTONIC);
}

/* Up to a scheduler tick behind, and cheap enough for each turn of the progress engine. */
static inline uint64_t coarse_ns(void)
{
    return clock_ns(CLOCK_MONOTONIC_COARSE);
}

/* component.c */
extern int world_rank;
const char *collective_name(enum collective collective);
void count_call(enum collective collective, bool offloaded);
struct comm_state *state_of(struct ompi_module *module, MPI_Comm comm, enum collective collective);
/* For the length of a blocking call, gives the next providers their places in the communicator's
 * table again. `saved` keeps what stood there. */
void step_aside(struct comm_state *state, struct ompi_provider saved[COLLECTIVES]);
void step_back(struct comm_state *state, const struct ompi_provider saved[COLLECTIVES]);
/* Zeroed. Ends the job if there is no memory, as the other ranks would wait for ever. */
void *allocate(size_t bytes);

/* calls.c */
allreduce_function call_allreduce;
iallreduce_function call_iallreduce;
barrier_function call_barrier;

/* run.c */
int execute_blocking(struct comm_state *state, enum collective collective,
                     struct signature signature, const void *in, void *out);
int execute_nonblocking(struct comm_state *state, struct signature signature, const void *in,
                        void *out, MPI_Request *handle);
/* Makes an empty call on the switch in the place of an MPI_Iallreduce that is passed on. Ranks that
 * offloaded theirs then fail, even while this one is outside MPI, where no watchdog runs. */
void execute_placeholder(struct comm_state *state);

/* queue.c */
void progress_lock(void);
void progress_unlock(void);
void progress_enqueue(struct request *request);
int progress_poll(void);
/* Lets MPI's other traffic and the other processes on this core move. */
void progress_yield(void);

/* task.c */
struct request *request_new(struct comm_state *state, struct position position,
                            struct signature signature, const void *in, void *out);
void request_free(struct request *request);
/* For a task that outlived its call, and so has retained the communicator. */
void request_free_with_comm(struct request *request);
int start_on_switch(struct comm_state *state, struct signature signature, uint64_t fallbacks,
                    const void *in, uint64_t *ticket);
/* Makes the task start afresh, with this rank's part taken from `in`, or zeros. */
void *request_load(struct request *request, struct signature signature, const void *in);
void *request_result(const struct request *request);
/* Moves on as far as it can, but not beyond `limit`. */
void request_advance(struct request *request, enum stage limit);
/* Ends a task of a team that has failed. */
void request_abandon(struct request *request);

/* hosts.c */
struct proc local_proc(void);
/* The binomial tree over `count` ranks, as seen from `place`. Null `ranks` count from 0. */
struct tree binomial_tree(const int *ranks, int count, int place);
/* Finds the team's leaders from its seats. Returns this rank's place among them, or NOBODY. */
int elect_node_leaders(struct comm_state *state);
struct tree node_tree(const struct comm_state *state);
/* Only ranks of this host can be seen. */
enum liveness {
    PRESUMED_ALIVE,
    STOPPED,
    DEAD
} liveness_of(const struct comm_state *state, int rank);

/* setup.c */
struct request *negotiation_new(struct comm_state *state, struct position position);
/* Whether the next round of the talks may start. */
bool negotiation_is_ready(struct request *request);
/* Takes a round's result. Returns whether there is another round. */
bool negotiation_continues(struct request *request);
void negotiation_free(struct negotiation *negotiation);
/* A team that has made many calls was worth its join, so the next may join at once too. */
void return_join_credit(void);
void leave_job(struct comm_state *state);
void leave_all_jobs(void);

/* watch.c */
void watchdog_add(struct comm_state *state, int next);
void watchdog_remove(struct comm_state *state);
/* Counts a step, and returns its position. */
struct position watchdog_next_position(struct comm_state *state, enum collective collective);
void watchdog_send_hello(struct comm_state *state, struct position position);
/* Whether this rank's hello has gone, and that of the previous rank has come. */
bool watchdog_handshake_done(struct comm_state *state);
/* Tells the next rank that this one is waiting. Returns false if it must be tried again. */
bool watchdog_report(struct position position);
void watchdog_poll(void);

/* failure.c: each ends the team, and tells the ranks that depend on this one. */
void fail_with(struct comm_state *state, int source, const char *text);
void fail_for_neighbour(struct comm_state *state, int rank, const char *what);
void fail_for_switch(struct comm_state *state);

#endif

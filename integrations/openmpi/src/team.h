/* The component's state for one communicator, and what its files offer each other.
 *
 * calls.c decides where each call goes. A rank that is alone on its host makes blocking calls on
 * the switch directly (run.c). All else is a task in the team's queue (queue.c), which goes up a
 * tree of ranks and down again (task.c). At first that tree has all ranks, and carries the talks
 * about joining (setup.c). Afterwards each host has its own, whose root asks the switch. watch.c
 * looks into waits that last. */

#ifndef WIRESUM_TEAM_H
#define WIRESUM_TEAM_H

#include <stdatomic.h>
#include <time.h>

#include "numbers.h"
#include "ompi.h"

#define MS UINT64_C(1000000)

enum { NOBODY = -1, MAX_CHILDREN = 31 };

/* Open MPI's own tags count down from -7. */
enum { TAG_WATCH = -3, TAG_HELLO = -4, TAG_TREE = -5, TAG_NOTICE = -6 };

/* A team that makes this many calls is worth a join. */
enum { FIRST_RETRY = 1000 };

enum collective { ALLREDUCE, IALLREDUCE, BARRIER, COLLECTIVES };

/* Only the program's calls change this, so it is the same on all ranks at the same call. */
enum mode {
    UNSEEN,
    EXCLUDED,
    UNASKED,
    OFFLOADING,
    PASSING,
};

struct tree {
    int parent, child_count, children[MAX_CHILDREN];
};

struct seat {
    /* Ranks with the same one can see each other's processes. */
    int64_t host;
    int32_t pid, world_rank;
};

/* Where a rank is among a team's calls. A step is an offloaded call, or the talks. */
struct position {
    enum collective collective;
    /* Ranks of MPI_COMM_WORLD. */
    int32_t from, to;
    /* The sender's name for the team, the step's number, and the calls passed on before it. */
    uint64_t team, step, passed;
};

struct watch {
    _Atomic uint64_t steps, passed;
    uint64_t name;
    /* The next rank of the communicator, as one of MPI_COMM_WORLD. */
    int next;
    /* What the next rank was told, and the latest from the previous one. */
    struct position hello, heard;
    MPI_Request hello_request;
    /* Negative if the previous rank has begun talks that this one has not. */
    atomic_int hellos_owed;
    struct team *before, *after;
};

struct team {
    struct ompi_module module;
    struct ompi_provider next_provider[COLLECTIVES];
    MPI_Comm comm;
    int rank, size;
    enum mode mode;
    /* While PASSING, the calls until the next talks; 0 for never. */
    uint64_t calls_until_retry, retry_interval;
    uint64_t offloaded;
    struct watch watch;

    /* The rest is under the queue's lock, unless the queue is empty. */
    struct tree tree;
    struct seat *seats;
    bool joined, may_retry;
    /* Each job member's rank in the communicator. */
    int *leaders, members;
    /* Null unless this rank is one of them. */
    wiresum_group *group;
    /* Once it is not MPI_SUCCESS, every offloaded call returns it. */
    atomic_int error;
    struct task *first, *last;
    atomic_int queued;
    struct team *next_busy, *next_joined;
};

/* What travels along the tree. */
struct message {
    /* Its type is 0 if the data is the text of a failure. */
    struct shape shape;
    uint64_t passed;
    _Alignas(8) char data[];
};

enum stage { WAITING, GATHERING, UPSTREAM, SCATTERING, DONE };

struct task {
    struct team *team;
    struct task *next;
    struct shape shape;
    struct position position;
    /* When to tell the next rank that this one is waiting. */
    uint64_t report_at;
    /* Not null if this task is the talks about joining. */
    struct talks *talks;
    void *out;
    /* See run_placeholder. Nobody waits for one. */
    bool is_placeholder;
    /* MPI_REQUEST_NULL for a blocking call, which watches `finished`. */
    MPI_Request request;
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
struct team *team_of(struct ompi_module *module, MPI_Comm comm, enum collective collective);
/* For the length of a blocking call, gives the next providers their places in the communicator's
 * table again. `saved` keeps what stood there. */
void step_aside(struct team *team, struct ompi_provider saved[COLLECTIVES]);
void step_back(struct team *team, const struct ompi_provider saved[COLLECTIVES]);
/* Zeroed. Ends the job if there is no memory, as the other ranks would wait for ever. */
void *allocate(size_t bytes);

/* calls.c */
allreduce_function call_allreduce;
iallreduce_function call_iallreduce;
barrier_function call_barrier;

/* run.c */
int run_blocking(struct team *team, enum collective collective, struct shape shape, const void *in,
                 void *out);
int run_nonblocking(struct team *team, struct shape shape, const void *in, void *out,
                    MPI_Request *request);
/* Makes an empty call on the switch in the place of an MPI_Iallreduce that is passed on. Ranks that
 * offloaded theirs then fail, even while this one is outside MPI, where no watchdog runs. */
void run_placeholder(struct team *team);

/* queue.c */
void queue_lock(void);
void queue_unlock(void);
void queue_add(struct task *task);
int queue_progress(void);
/* Lets MPI's other traffic and the other processes on this core move. */
void queue_idle(void);

/* task.c */
struct task *task_new(struct team *team, struct position position, struct shape shape,
                      const void *in, void *out);
void task_free(struct task *task);
/* For a task that outlived its call, and so has retained the communicator. */
void task_free_with_comm(struct task *task);
int start_on_switch(struct team *team, struct shape shape, uint64_t passed, const void *in,
                    uint64_t *ticket);
/* Makes the task start afresh, with this rank's part taken from `in`, or zeros. */
void *task_load(struct task *task, struct shape shape, const void *in);
void *task_result(const struct task *task);
/* Moves on as far as it can, but not beyond `limit`. */
void task_advance(struct task *task, enum stage limit);
/* Ends a task of a team that has failed. */
void task_abandon(struct task *task);

/* hosts.c */
struct seat own_seat(void);
/* The binomial tree over `count` ranks, as seen from `place`. Null `ranks` count from 0. */
struct tree tree_over(const int *ranks, int count, int place);
/* Finds the team's leaders from its seats. Returns this rank's place among them, or NOBODY. */
int choose_leaders(struct team *team);
struct tree host_tree(const struct team *team);
/* Only ranks of this host can be seen. */
enum health { PRESUMED_ALIVE, STOPPED, DEAD } health_of(const struct team *team, int rank);

/* setup.c */
struct task *setup_new(struct team *team, struct position position);
/* Whether the next round of the talks may start. */
bool setup_is_ready(struct task *task);
/* Takes a round's result. Returns whether there is another round. */
bool setup_continues(struct task *task);
void setup_free(struct talks *talks);
/* A team that has made many calls was worth its join, so the next may join at once too. */
void setup_reward(void);
void setup_leave(struct team *team);
void setup_finish(void);

/* watch.c */
void watch_add(struct team *team, int next);
void watch_remove(struct team *team);
/* Counts a step, and returns its position. */
struct position watch_step(struct team *team, enum collective collective);
void watch_say_hello(struct team *team, struct position position);
/* Whether this rank's hello has gone, and that of the previous rank has come. */
bool watch_has_greeted(struct team *team);
/* Tells the next rank that this one is waiting. Returns false if it must be tried again. */
bool watch_report(struct position position);
void watch_poll(void);

/* failure.c: each ends the team, and tells the ranks that depend on this one. */
void fail_with(struct team *team, int informant, const char *text);
void fail_for_neighbour(struct team *team, int rank, const char *what);
void fail_for_switch(struct team *team);

#endif

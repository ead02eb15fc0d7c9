/* The four collectives, and the choice between the switch and the next provider.
 *
 * The choice rests only on a call's arguments, the settings and the team's mode, so all ranks make
 * the same one with no message. */

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "roll.h"
#include "team.h"

/* Most calls end sooner, and so never pay for MPI's progress engine. */
enum { UNDISTURBED_MICROSECONDS = 200 };
/* A program may loop on quick calls until a message arrives, so the engine must run sometimes. */
enum { CALLS_PER_PROGRESS = 64 };
enum { FIRST_RETRY = 1000, RETRY_GROWTH = 8 };
enum { PACKET_BYTES = 1440 };

/* Set inside the next provider, which may build its collective from others. The count of such
 * threads is quicker to read. */
static _Thread_local bool passing;
static atomic_int passers;
static atomic_bool finalizing;
static bool all_have_the_component;

#define PASS(team, collective, type, ...)                                                          \
    do {                                                                                           \
        const struct ompi_provider *next = &(team)->next_provider[collective];                     \
        const bool nested = passing;                                                               \
        struct ompi_provider saved[COLLECTIVES];                                                   \
        if (!nested)                                                                               \
            count_call(collective, false);                                                         \
        passers++;                                                                                 \
        passing = true;                                                                            \
        if (collective != IALLREDUCE)                                                              \
            step_aside(team, saved);                                                               \
        int passed = ((type *)next->function)(__VA_ARGS__, next->module);                          \
        if (collective != IALLREDUCE)                                                              \
            step_back(team, saved);                                                                \
        passing = nested;                                                                          \
        passers--;                                                                                 \
        return passed;                                                                             \
    } while (0)

static int note_finalize(MPI_Comm self, int key, void *value, void *state)
{
    (void)self, (void)key, (void)value, (void)state;
    finalizing = true;
    return MPI_SUCCESS;
}

static void learn_process(void)
{
    /* MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF. */
    int key;
    PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, note_finalize, &key, NULL);
    PMPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    PMPI_Comm_free_keyval(&key);
    PMPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
    numbers_init();
}

static void call_roll(void)
{
    int size;
    PMPI_Comm_size(MPI_COMM_WORLD, &size);
    int absent = roll_first(false, size);
    all_have_the_component = absent < 0;
    if (absent >= 0 && world_rank == roll_first(true, size))
        fprintf(stderr,
                "wiresum: running without the switch, because rank %d has not loaded "
                "mca_coll_wiresum.so; put it on every host\n",
                absent);
}

static enum mode examine(struct team *team)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT, roll_once = PTHREAD_ONCE_INIT;
    int initialized, inter;
    PMPI_Initialized(&initialized);
    if (!initialized)
        return UNSEEN;
    pthread_once(&once, learn_process);
    PMPI_Comm_test_inter(team->comm, &inter);
    PMPI_Comm_rank(team->comm, &team->rank);
    PMPI_Comm_size(team->comm, &team->size);
    if (inter || team->size == 1 || !(settings.single_host || ompi_spans_hosts(team->comm)))
        return EXCLUDED;
    pthread_once(&roll_once, call_roll);
    if (!all_have_the_component)
        return EXCLUDED;
    team->tree = tree_over(NULL, team->size, team->rank);
    return UNASKED;
}

/* Open MPI makes collective calls of its own while it starts and ends, when MPI is out of use. */
static bool is_candidate(struct team *team)
{
    int finalized = 0;
    if (team->mode == EXCLUDED || (passers && passing))
        return false;
    if (finalizing || team->mode == UNSEEN)
        PMPI_Finalized(&finalized);
    if (!finalized && team->mode == UNSEEN)
        team->mode = examine(team);
    return !finalized && team->mode >= UNASKED;
}

/* Each packet costs about as much as the first, and Open MPI's time grows with the logarithm of
 * the number of hosts. So this allows one packet below 8 hosts, and one more with each doubling. */
static bool is_small(struct shape shape, int members)
{
    uint64_t limit = PACKET_BYTES;
    for (int hosts = 8; hosts <= members; hosts *= 2)
        limit += PACKET_BYTES;
    if (settings.max_bytes)
        limit = settings.max_bytes;
    return numbers_traffic(shape, members) <= limit;
}

/* Whether the call is one for a switch with this many members. It may become a block-scaled sum. */
static bool suits(struct shape *shape, int members)
{
    if (is_small(*shape, members))
        return true;
    if (!settings.block_floats || !numbers_are_floats(*shape) || shape->op != WIRESUM_SUM)
        return false;
    shape->op = WIRESUM_BLOCK_SUM;
    return true;
}

/* Before the talks, the number of hosts is not known. */
static bool may_suit(const struct team *team, struct shape shape)
{
    return suits(&shape, 2) || suits(&shape, team->size);
}

static void ask(struct team *team)
{
    team->mode = ASKED;
    queue_add(setup_new(team));
}

/* Only a blocking call may wait for the other ranks, so only here can all learn the outcome. */
static void settle(struct team *team)
{
    while (team->queued)
        queue_idle();
    team->mode = team->joined || team->error ? OFFLOADING : PASSING;
    if (team->mode == PASSING) {
        uint64_t interval = team->retry_interval * RETRY_GROWTH;
        team->retry_interval = interval ? interval : FIRST_RETRY;
        team->calls_until_retry = team->may_retry ? team->retry_interval : 0;
    }
}

static bool takes_blocking(struct team *team, struct shape *shape)
{
    if (team->mode != OFFLOADING) {
        if (!may_suit(team, *shape))
            return false;
        if (team->mode == PASSING && (!team->calls_until_retry || --team->calls_until_retry))
            return false;
        if (team->mode != ASKED)
            ask(team);
        settle(team);
    }
    return team->mode == OFFLOADING && suits(shape, team->members);
}

/* Until the talks are settled, calls queue up behind them, and use the tree if they fail. */
static bool takes_nonblocking(struct team *team, struct shape *shape)
{
    if (team->mode == PASSING ||
        !suits(shape, team->mode == OFFLOADING ? team->members : team->size))
        return false;
    if (team->mode == UNASKED)
        ask(team);
    return true;
}

static void note_call(struct team *team)
{
    if (++team->offloaded == FIRST_RETRY)
        setup_reward();
}

static void *spare(struct team *team, size_t bytes)
{
    if (bytes > team->spare_bytes) {
        free(team->spare);
        team->spare = allocate(team->spare_bytes = bytes);
    }
    return team->spare;
}

static int run_directly(struct team *team, struct shape shape, const void *in, void *out)
{
    uint64_t ticket;
    int status =
        wiresum_start_allreduce(team->group, in, shape.count, shape.type, shape.op, &ticket);
    if (team->offloaded % CALLS_PER_PROGRESS == 0)
        opal_progress();
    if (status == WIRESUM_OK)
        status = wiresum_wait(team->group, ticket, out, UNDISTURBED_MICROSECONDS);
    while (status == WIRESUM_PENDING) {
        queue_idle();
        status = wiresum_wait(team->group, ticket, out, 0);
    }
    if (status != WIRESUM_OK) {
        queue_lock();
        fail_for_switch(team);
        queue_unlock();
    }
    return team->error;
}

/* `out` is null where the result is not wanted. */
static int run(struct team *team, enum collective collective, struct shape shape, const void *in,
               void *out)
{
    if (in == MPI_IN_PLACE)
        in = out;
    note_call(team);
    bool aligned = (((uintptr_t)in | (uintptr_t)out) & (numbers_width(shape.type) - 1)) == 0;
    if (!team->queued && team->group && !team->tree.child_count && aligned) {
        count_call(collective, true);
        return run_directly(team, shape, in, out ? out : spare(team, numbers_bytes(shape)));
    }
    struct task *task = task_new(team, shape, in, out);
    task->collective = collective;
    queue_add(task);
    while (!task->finished)
        queue_idle();
    int error = task->error;
    task_free(task);
    return error;
}

int call_allreduce(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op,
                   MPI_Comm comm, struct ompi_module *module)
{
    struct team *team = team_of(module, comm, ALLREDUCE);
    struct shape shape;
    if (is_candidate(team) && numbers_translate(count, type, op, &shape) &&
        takes_blocking(team, &shape))
        return run(team, ALLREDUCE, shape, in, out);
    PASS(team, ALLREDUCE, allreduce_function, in, out, count, type, op, comm);
}

int call_reduce(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op, int root,
                MPI_Comm comm, struct ompi_module *module)
{
    struct team *team = team_of(module, comm, REDUCE);
    struct shape shape;
    if (is_candidate(team) && numbers_translate(count, type, op, &shape) &&
        takes_blocking(team, &shape))
        return run(team, REDUCE, shape, in, root == team->rank ? out : NULL);
    PASS(team, REDUCE, reduce_function, in, out, count, type, op, root, comm);
}

int call_barrier(MPI_Comm comm, struct ompi_module *module)
{
    struct team *team = team_of(module, comm, BARRIER);
    struct shape empty = {0, WIRESUM_I32, WIRESUM_SUM};
    if (is_candidate(team) && takes_blocking(team, &empty))
        return run(team, BARRIER, empty, NULL, NULL);
    PASS(team, BARRIER, barrier_function, comm);
}

static int query_request(void *task, MPI_Status *status)
{
    return status->MPI_ERROR = ((struct task *)task)->error;
}

static int free_request(void *task)
{
    MPI_Comm comm = ((struct task *)task)->team->comm;
    task_free(task);
    ompi_release(comm);
    return MPI_SUCCESS;
}

static int cancel_request(void *task, int complete)
{
    (void)task, (void)complete;
    return MPI_ERR_REQUEST;
}

static int start(struct team *team, struct shape shape, const void *in, void *out,
                 MPI_Request *request)
{
    struct task *task = task_new(team, shape, in == MPI_IN_PLACE ? out : in, out);
    int error = PMPI_Grequest_start(query_request, free_request, cancel_request, task, request);
    if (error) {
        task_free(task);
        return error;
    }
    /* The program may free the communicator before the call ends. */
    ompi_retain(team->comm);
    task->collective = IALLREDUCE;
    task->request = *request;
    note_call(team);
    queue_add(task);
    return MPI_SUCCESS;
}

int call_iallreduce(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op,
                    MPI_Comm comm, MPI_Request *request, struct ompi_module *module)
{
    struct team *team = team_of(module, comm, IALLREDUCE);
    struct shape shape;
    /* Open MPI agrees on a new communicator's number with such calls. For MPI_Comm_idup it makes
     * them from its progress engine, so each rank has them at another place among the program's. */
    if (count == 1 && type == MPI_INT && !ompi_is_iallreduce_binding(__builtin_return_address(0))) {
        const struct ompi_provider *next = &team->next_provider[IALLREDUCE];
        return ((iallreduce_function *)next->function)(in, out, count, type, op, comm, request,
                                                       next->module);
    }
    if (is_candidate(team) && numbers_translate(count, type, op, &shape) &&
        takes_nonblocking(team, &shape))
        return team->error ? team->error : start(team, shape, in, out, request);
    PASS(team, IALLREDUCE, iallreduce_function, in, out, count, type, op, comm, request);
}

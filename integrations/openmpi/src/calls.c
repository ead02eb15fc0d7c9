/* The three collectives, and the choice between the switch and the next provider.
 *
 * The choice rests only on a call's arguments, the settings and the team's mode, so all ranks make
 * the same one with no message. If their arguments differ, watch.c or a placeholder finds out.
 *
 * A call is taken only if no rank can leave it with work that needs a later MPI call, since the
 * program may wait outside MPI instead. That rules out MPI_Reduce, from which Open MPI lets ranks
 * return before the others have come. */

#include <pthread.h>
#include <stdlib.h>

#include "roll.h"
#include "team.h"

enum { RETRY_GROWTH = 8 };
enum { PACKET_BYTES = 1440 };

/* Set inside the next provider, which may build its collective from others. The count of such
 * threads is quicker to read. */
static _Thread_local bool passing;
static atomic_int passers;
static atomic_bool finalizing;
static bool all_are_alike;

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
    all_are_alike = roll_call(world_rank, size);
}

/* The roll says nothing of processes that were spawned or have connected. If one rank finds such a
 * stranger in the communicator then all do. */
static bool find_next(const struct team *team, int *next)
{
    int *in_world = allocate((size_t)team->size * sizeof *in_world);
    ompi_world_ranks(team->comm, team->size, in_world);
    bool all_known = true;
    for (int rank = 0; rank < team->size; rank++)
        all_known &= in_world[rank] != MPI_UNDEFINED;
    *next = in_world[(team->rank + 1) % team->size];
    free(in_world);
    return all_known;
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
    int next;
    if (!all_are_alike || !find_next(team, &next))
        return EXCLUDED;
    watch_add(team, next);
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

/* Only a call that waits for all ranks anyway may hold the talks. */
static void ask(struct team *team, enum collective collective)
{
    struct position position = watch_step(team, collective);
    watch_say_hello(team, position);
    queue_add(setup_new(team, position));
    while (team->queued)
        queue_idle();
    team->mode = team->joined || team->error ? OFFLOADING : PASSING;
    if (team->mode == PASSING) {
        uint64_t interval = team->retry_interval * RETRY_GROWTH;
        team->retry_interval = interval ? interval : FIRST_RETRY;
        team->calls_until_retry = team->may_retry ? team->retry_interval : 0;
    }
}

static bool accepts_blocking(struct team *team, enum collective collective, struct shape *shape)
{
    if (team->mode != OFFLOADING) {
        if (!may_suit(team, *shape))
            return false;
        if (team->mode == PASSING && (!team->calls_until_retry || --team->calls_until_retry))
            return false;
        ask(team, collective);
    }
    return team->mode == OFFLOADING && suits(shape, team->members);
}

/* Whether a blocking call is ours, and then its shape. Those that might have been are counted. */
static inline bool takes(struct team *team, enum collective collective, int count,
                         MPI_Datatype type, MPI_Op op, struct shape *shape)
{
    if (!is_candidate(team))
        return false;
    if (numbers_translate(count, type, op, shape) && accepts_blocking(team, collective, shape))
        return true;
    team->watch.passed++;
    return false;
}

int call_allreduce(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op,
                   MPI_Comm comm, struct ompi_module *module)
{
    struct team *team = team_of(module, comm, ALLREDUCE);
    struct shape shape;
    if (takes(team, ALLREDUCE, count, type, op, &shape))
        return run_blocking(team, ALLREDUCE, shape, in, out);
    PASS(team, ALLREDUCE, allreduce_function, in, out, count, type, op, comm);
}

int call_barrier(MPI_Comm comm, struct ompi_module *module)
{
    struct team *team = team_of(module, comm, BARRIER);
    struct shape empty;
    if (takes(team, BARRIER, 0, MPI_INT, MPI_SUM, &empty))
        return run_blocking(team, BARRIER, empty, NULL, NULL);
    PASS(team, BARRIER, barrier_function, comm);
}

/* Whether each rank can hand its part to the library at once, whose thread sees it through. The
 * talks and a host's tree move only inside MPI calls. */
static bool all_have_joined(const struct team *team)
{
    return team->mode == OFFLOADING && team->members == team->size;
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
    if (is_candidate(team) && all_have_joined(team)) {
        if (numbers_translate(count, type, op, &shape) && suits(&shape, team->members))
            return team->error ? team->error : run_nonblocking(team, shape, in, out, request);
        run_placeholder(team);
    }
    PASS(team, IALLREDUCE, iallreduce_function, in, out, count, type, op, comm, request);
}

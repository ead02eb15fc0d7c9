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

#include "modex.h"
#include "coll_wiresum.h"

enum { RETRY_GROWTH = 8 };
enum { PACKET_BYTES = 1440 };

/* Set inside the next provider, which may build its collective from others. The count of such
 * threads is quicker to read. */
static _Thread_local bool in_fallback;
static atomic_int threads_in_fallback;
static atomic_bool finalizing;
static bool all_ranks_agree;

#define FALL_BACK(state, collective, type, ...)                                                    \
    do {                                                                                           \
        const struct ompi_provider *next = &(state)->previous[collective];                         \
        const bool nested = in_fallback;                                                           \
        struct ompi_provider saved[COLLECTIVES];                                                   \
        if (!nested)                                                                               \
            count_call(collective, false);                                                         \
        threads_in_fallback++;                                                                     \
        in_fallback = true;                                                                        \
        if (collective != IALLREDUCE)                                                              \
            step_aside(state, saved);                                                              \
        int fallbacks = ((type *)next->function)(__VA_ARGS__, next->module);                       \
        if (collective != IALLREDUCE)                                                              \
            step_back(state, saved);                                                               \
        in_fallback = nested;                                                                      \
        threads_in_fallback--;                                                                     \
        return fallbacks;                                                                          \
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
    datatype_init();
}

static void check_modex(void)
{
    int size;
    PMPI_Comm_size(MPI_COMM_WORLD, &size);
    all_ranks_agree = modex_all_agree(world_rank, size);
}

/* The roll says nothing of processes that were spawned or have connected. If one rank finds such a
 * stranger in the communicator then all do. */
static bool find_next(const struct comm_state *state, int *next)
{
    int *in_world = allocate((size_t)state->size * sizeof *in_world);
    ompi_world_ranks(state->comm, state->size, in_world);
    bool all_known = true;
    for (int rank = 0; rank < state->size; rank++)
        all_known &= in_world[rank] != MPI_UNDEFINED;
    *next = in_world[(state->rank + 1) % state->size];
    free(in_world);
    return all_known;
}

static enum mode examine(struct comm_state *state)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT, modex_once = PTHREAD_ONCE_INIT;
    int initialized, inter;
    PMPI_Initialized(&initialized);
    if (!initialized)
        return UNCHECKED;
    pthread_once(&once, learn_process);
    PMPI_Comm_test_inter(state->comm, &inter);
    PMPI_Comm_rank(state->comm, &state->rank);
    PMPI_Comm_size(state->comm, &state->size);
    if (inter || state->size == 1 || !(settings.single_host || ompi_spans_hosts(state->comm)))
        return INELIGIBLE;
    pthread_once(&modex_once, check_modex);
    int next;
    if (!all_ranks_agree || !find_next(state, &next))
        return INELIGIBLE;
    watchdog_add(state, next);
    state->tree = binomial_tree(NULL, state->size, state->rank);
    return ELIGIBLE;
}

/* Open MPI makes collective calls of its own while it starts and ends, when MPI is out of use. */
static bool is_candidate(struct comm_state *state)
{
    int finalized = 0;
    if (state->mode == INELIGIBLE || (threads_in_fallback && in_fallback))
        return false;
    if (finalizing || state->mode == UNCHECKED)
        PMPI_Finalized(&finalized);
    if (!finalized && state->mode == UNCHECKED)
        state->mode = examine(state);
    return !finalized && state->mode >= ELIGIBLE;
}

/* Each packet costs about as much as the first, and Open MPI's time grows with the logarithm of
 * the number of hosts. So this allows one packet below 8 hosts, and one more with each doubling. */
static bool is_small(struct signature signature, int leader_count)
{
    uint64_t limit = PACKET_BYTES;
    for (int hosts = 8; hosts <= leader_count; hosts *= 2)
        limit += PACKET_BYTES;
    if (settings.max_bytes)
        limit = settings.max_bytes;
    return signature_wire_bytes(signature, leader_count) <= limit;
}

/* Whether the call is one for a switch with this many members. It may become a block-scaled sum. */
static bool suits(struct signature *signature, int leader_count)
{
    if (is_small(*signature, leader_count))
        return true;
    if (!settings.block_floats || !signature_is_float(*signature) || signature->op != WIRESUM_SUM)
        return false;
    signature->op = WIRESUM_BLOCK_SUM;
    return true;
}

/* Before the talks, the number of hosts is not known. */
static bool may_suit(const struct comm_state *state, struct signature signature)
{
    return suits(&signature, 2) || suits(&signature, state->size);
}

/* Only a call that waits for all ranks anyway may hold the talks. */
static void ask(struct comm_state *state, enum collective collective)
{
    struct position position = watchdog_next_position(state, collective);
    watchdog_send_hello(state, position);
    progress_enqueue(negotiation_new(state, position));
    while (state->queued)
        progress_yield();
    state->mode = state->joined || state->error ? OFFLOADING : FALLING_BACK;
    if (state->mode == FALLING_BACK) {
        uint64_t interval = state->retry_interval * RETRY_GROWTH;
        state->retry_interval = interval ? interval : FIRST_RETRY;
        state->calls_until_retry = state->may_retry ? state->retry_interval : 0;
    }
}

static bool accepts_blocking(struct comm_state *state, enum collective collective,
                             struct signature *signature)
{
    if (state->mode != OFFLOADING) {
        if (!may_suit(state, *signature))
            return false;
        if (state->mode == FALLING_BACK &&
            (!state->calls_until_retry || --state->calls_until_retry))
            return false;
        ask(state, collective);
    }
    return state->mode == OFFLOADING && suits(signature, state->leader_count);
}

/* Whether a blocking call is ours, and then its shape. Those that might have been are counted. */
static inline bool takes(struct comm_state *state, enum collective collective, int count,
                         MPI_Datatype type, MPI_Op op, struct signature *signature)
{
    if (!is_candidate(state))
        return false;
    if (signature_of(count, type, op, signature) && accepts_blocking(state, collective, signature))
        return true;
    state->watchdog.fallbacks++;
    return false;
}

int call_allreduce(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op,
                   MPI_Comm comm, struct ompi_module *module)
{
    struct comm_state *state = state_of(module, comm, ALLREDUCE);
    struct signature signature;
    if (takes(state, ALLREDUCE, count, type, op, &signature))
        return execute_blocking(state, ALLREDUCE, signature, in, out);
    FALL_BACK(state, ALLREDUCE, allreduce_function, in, out, count, type, op, comm);
}

int call_barrier(MPI_Comm comm, struct ompi_module *module)
{
    struct comm_state *state = state_of(module, comm, BARRIER);
    struct signature empty;
    if (takes(state, BARRIER, 0, MPI_INT, MPI_SUM, &empty))
        return execute_blocking(state, BARRIER, empty, NULL, NULL);
    FALL_BACK(state, BARRIER, barrier_function, comm);
}

/* Whether each rank can hand its part to the library at once, whose thread sees it through. The
 * talks and a host's tree move only inside MPI calls. */
static bool all_have_joined(const struct comm_state *state)
{
    return state->mode == OFFLOADING && state->leader_count == state->size;
}

int call_iallreduce(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op,
                    MPI_Comm comm, MPI_Request *handle, struct ompi_module *module)
{
    struct comm_state *state = state_of(module, comm, IALLREDUCE);
    struct signature signature;
    /* Open MPI agrees on a new communicator's number with such calls. For MPI_Comm_idup it makes
     * them from its progress engine, so each rank has them at another place among the program's. */
    if (count == 1 && type == MPI_INT && !ompi_is_iallreduce_binding(__builtin_return_address(0))) {
        const struct ompi_provider *next = &state->previous[IALLREDUCE];
        return ((iallreduce_function *)next->function)(in, out, count, type, op, comm, handle,
                                                       next->module);
    }
    if (is_candidate(state) && all_have_joined(state)) {
        if (signature_of(count, type, op, &signature) && suits(&signature, state->leader_count))
            return state->error ? state->error
                                : execute_nonblocking(state, signature, in, out, handle);
        execute_placeholder(state);
    }
    FALL_BACK(state, IALLREDUCE, iallreduce_function, in, out, count, type, op, comm, handle);
}

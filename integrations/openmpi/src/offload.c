/* The choice between the switch and the fallback.
 *
 * It rests only on a call's arguments, the settings and the communicator's mode, so all ranks make
 * the same one with no message. If their arguments differ, the watchdog or a placeholder finds out.
 *
 * A call is offloaded only if no rank can leave it with work that needs a later MPI call, since the
 * program may wait outside MPI instead. Open MPI lets ranks return from MPI_Reduce before the
 * others have come, so that call has the limits of a nonblocking one. */

#include "coll_wiresum.h"
#include "modex.h"

enum { RETRY_BACKOFF = 8 };

static atomic_bool finalizing;
static bool all_ranks_agree;

static int note_finalize(MPI_Comm self, int key, void *value, void *extra)
{
    (void)self, (void)key, (void)value, (void)extra;
    finalizing = true;
    return MPI_SUCCESS;
}

static void init_process(void)
{
    /* MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF. */
    int key;
    PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, note_finalize, &key, NULL);
    PMPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    PMPI_Comm_free_keyval(&key);
    PMPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
    PMPI_Comm_size(MPI_COMM_WORLD, &world_size);
    datatype_init();
}

static void check_modex(void)
{
    all_ranks_agree = modex_all_agree(world_rank, world_size);
}

static enum mode check_eligibility(comm_state *state)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT, modex_once = PTHREAD_ONCE_INIT;
    int initialized, inter;
    PMPI_Initialized(&initialized);
    if (!initialized)
        return UNCHECKED;
    pthread_once(&once, init_process);
    PMPI_Comm_test_inter(state->comm, &inter);
    PMPI_Comm_rank(state->comm, &state->rank);
    PMPI_Comm_size(state->comm, &state->size);
    if (inter || state->size == 1 || !(settings.single_host || spans_nodes(state->comm)))
        return INELIGIBLE;
    pthread_once(&modex_once, check_modex);
    /* The modex says nothing of processes that were spawned or have connected. If one rank finds
     * such a process in the communicator then all do. */
    int next = all_ranks_agree ? next_world_rank(state) : NO_RANK;
    if (next == NO_RANK)
        return INELIGIBLE;
    watchdog_add(state, next);
    state->tree = binomial_tree(NULL, state->size, state->rank);
    return ELIGIBLE;
}

/* Open MPI makes collective calls of its own while it starts and ends, when MPI is out of use. */
static bool is_eligible(comm_state *state)
{
    if (state->mode == INELIGIBLE || ((finalizing || state->mode == UNCHECKED) && is_finalized()))
        return false;
    if (state->mode == UNCHECKED)
        state->mode = check_eligibility(state);
    return state->mode >= ELIGIBLE;
}

static bool is_small(struct signature signature, int nodes, enum capability capability)
{
    uint64_t limit = PACKET_BYTES;
    for (int halved = nodes; halved > 3; halved /= 2)
        limit += PACKETS_PER_DOUBLING * PACKET_BYTES;
    return signature_cost(signature, nodes, capability) <=
           (settings.max_bytes ? settings.max_bytes : limit);
}

/* The call may become a block-scaled sum. */
static bool suits_switch(struct signature *signature, int nodes, enum capability capability)
{
    if (is_small(*signature, nodes, capability))
        return true;
    if (!settings.block_floats || !signature_is_float(*signature) || signature->op != WIRESUM_SUM)
        return false;
    signature->op = WIRESUM_BLOCK_SUM;
    return true;
}

/* Only a call that waits for all ranks anyway may do this. */
static void negotiate(comm_state *state, enum collective collective)
{
    struct position position = watchdog_next_position(state, collective);
    watchdog_send_hello(state, position);
    progress_enqueue(negotiation_new(state, position));
    while (state->queued)
        progress_yield();
    state->mode = state->joined || state->error ? OFFLOADING : FALLING_BACK;
    if (state->mode == FALLING_BACK) {
        uint64_t interval = state->retry_interval * RETRY_BACKOFF;
        state->retry_interval = interval ? interval : CALLS_WORTH_A_JOIN;
        state->calls_until_retry = state->may_retry ? state->retry_interval : 0;
    }
}

static bool join_if_due(comm_state *state, enum collective collective, struct signature signature)
{
    /* Neither the nodes nor the switch are known yet, so this hopes for the best of both. */
    if (!suits_switch(&signature, state->size, REDUCES_ALL))
        return false;
    if (state->mode == ELIGIBLE || (state->calls_until_retry && !--state->calls_until_retry))
        negotiate(state, collective);
    return state->mode == OFFLOADING;
}

bool should_offload_blocking(comm_state *state, enum collective collective, int count,
                             MPI_Datatype type, MPI_Op op, struct signature *signature)
{
    if (!is_eligible(state))
        return false;
    if (signature_of(count, type, op, signature) &&
        (state->mode == OFFLOADING || join_if_due(state, collective, *signature)) &&
        suits_switch(signature, state->leader_count, state->capability))
        return true;
    state->watchdog.fallbacks++;
    return false;
}

/* Each rank must be able to hand its contribution to the library at once, whose thread sees it
 * through. A negotiation and a node's tree move only inside MPI calls. */
static bool can_offload_without_waiting(comm_state *state)
{
    return is_eligible(state) && state->mode == OFFLOADING && state->leader_count == state->size;
}

bool should_offload_nonblocking(comm_state *state, int count, MPI_Datatype type, MPI_Op op,
                                struct signature *signature)
{
    if (!can_offload_without_waiting(state))
        return false;
    if (signature_of(count, type, op, signature) &&
        suits_switch(signature, state->leader_count, state->capability))
        return true;
    execute_placeholder(state, IALLREDUCE);
    return false;
}

bool should_offload_reduce(comm_state *state, int count, MPI_Datatype type, MPI_Op op, int root,
                           struct signature *signature)
{
    if (!can_offload_without_waiting(state))
        return false;
    if (signature_of(count, type, op, signature) &&
        is_small(*signature, state->leader_count, state->capability)) {
        signature->is_rooted = true;
        signature->root = root;
        return true;
    }
    execute_placeholder(state, REDUCE);
    return false;
}

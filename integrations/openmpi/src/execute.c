/* Carrying out the calls that offload.c has chosen. */

#include "coll_wiresum.h"

/* Most calls end sooner, and so never pay for MPI's progress engine. */
enum { UNDISTURBED_MICROSECONDS = 200 };
/* A program may loop on quick calls until a message arrives, so the engine must run sometimes. */
enum { CALLS_PER_PROGRESS = 64 };
/* A slower call moves to the queue, where the watchdog sees it. */
#define LONGEST_DIRECT (10 * MS)

static struct position begin(comm_state *state, enum collective collective)
{
    if (++state->offloaded == CALLS_WORTH_A_JOIN)
        return_join_credit();
    return watchdog_next_position(state, collective);
}

/* Returns false if the call of `ticket` is still under way. */
static bool execute_directly(comm_state *state, struct signature signature, uint64_t fallbacks,
                             const void *in, void *out, uint64_t *ticket)
{
    int status = start_on_switch(state, signature, fallbacks, in, ticket);
    if (state->offloaded % CALLS_PER_PROGRESS == 0)
        opal_progress();
    if (status == WIRESUM_OK)
        status = wiresum_wait(state->group, *ticket, out, UNDISTURBED_MICROSECONDS);
    uint64_t deadline = status == WIRESUM_PENDING ? now_ns() + LONGEST_DIRECT : 0;
    while (status == WIRESUM_PENDING && now_ns() < deadline) {
        progress_yield();
        status = wiresum_wait(state->group, *ticket, out, 0);
    }
    if (status < 0) {
        progress_lock();
        fail_for_switch(state);
        progress_unlock();
    }
    return status != WIRESUM_PENDING;
}

int execute_blocking(comm_state *state, enum collective collective, struct signature signature,
                     const void *in, void *out)
{
    if (in == MPI_IN_PLACE)
        in = out;
    struct position position = begin(state, collective);
    bool aligned = (((uintptr_t)in | (uintptr_t)out) & (datatype_size(signature.type) - 1)) == 0;
    bool direct = !state->queued && state->group && !state->tree.child_count && aligned;
    uint64_t ticket = 0;
    if (direct && execute_directly(state, signature, position.fallbacks, in, out, &ticket)) {
        count_call(collective, true);
        return state->error;
    }
    struct request *request = request_new(state, position, signature, in, out);
    if (direct) {
        request->stage = UPSTREAM;
        request->ticket = ticket;
    }
    progress_enqueue(request);
    while (!request->finished)
        progress_yield();
    int error = request->error;
    request_free(request);
    return error;
}

static int query_request(void *request, MPI_Status *status)
{
    return status->MPI_ERROR = ((struct request *)request)->error;
}

static int cancel_request(void *request, int complete)
{
    (void)request, (void)complete;
    return MPI_ERR_REQUEST;
}

int execute_nonblocking(comm_state *state, struct signature signature, const void *in, void *out,
                        MPI_Request *handle)
{
    struct position position = begin(state, IALLREDUCE);
    struct request *request =
        request_new(state, position, signature, in == MPI_IN_PLACE ? out : in, out);
    int error =
        PMPI_Grequest_start(query_request, request_free_with_comm, cancel_request, request, handle);
    if (error) {
        request_free(request);
        return error;
    }
    /* The program may free the communicator before the call ends. */
    OBJ_RETAIN(state->comm);
    request->handle = *handle;
    progress_enqueue(request);
    return MPI_SUCCESS;
}

static void enqueue_detached(struct request *request)
{
    request->is_detached = true;
    OBJ_RETAIN(request->state->comm);
    progress_enqueue(request);
}

int execute_reduce(comm_state *state, struct signature signature, const void *in, void *out)
{
    if (state->rank == signature.root)
        return execute_blocking(state, REDUCE, signature, in, out);
    count_call(REDUCE, true);
    enqueue_detached(request_new(state, begin(state, REDUCE), signature, in, NULL));
    return state->error;
}

void execute_placeholder(comm_state *state, enum collective collective)
{
    /* No call of a program has this signature: a barrier is an empty sum. */
    static const struct signature signature = {.type = WIRESUM_I32, .op = WIRESUM_MAX};
    struct request *request =
        request_new(state, watchdog_next_position(state, collective), signature, NULL, NULL);
    request->is_placeholder = true;
    enqueue_detached(request);
}

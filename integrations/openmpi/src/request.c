/* One reduction's way up a communicator's tree, through the switch if the root has one, and down
 * again. */

#include "coll_wiresum.h"

#define CHECK_INTERVAL (100 * MS)

/* The messages of a request. */
enum { CONTRIBUTION, RESULT, FIRST_CHILD };
enum direction { SEND, RECEIVE };

static struct message *message(const struct request *request, int index)
{
    return (struct message *)(request->messages + (size_t)index * request->message_bytes);
}

void *request_result(const struct request *request)
{
    return message(request, RESULT)->data;
}

void *request_load(struct request *request, struct signature signature, const void *in)
{
    size_t bytes = signature_bytes(signature);
    size_t room = bytes > MPI_MAX_ERROR_STRING ? bytes : MPI_MAX_ERROR_STRING;
    request->signature = signature;
    request->stage = WAITING;
    request->message_bytes = sizeof(struct message) + (room + 7) / 8 * 8;
    free(request->messages);
    size_t count = FIRST_CHILD + (size_t)request->state->tree.child_count;
    request->messages = allocate(count * request->message_bytes);
    message(request, CONTRIBUTION)->signature = message(request, RESULT)->signature = signature;
    message(request, CONTRIBUTION)->fallbacks = message(request, RESULT)->fallbacks =
        request->position.fallbacks;
    if (in)
        memcpy(message(request, CONTRIBUTION)->data, in, bytes);
    return message(request, CONTRIBUTION)->data;
}

struct request *request_new(comm_state *state, struct position position, struct signature signature,
                            const void *in, void *out)
{
    struct request *request = allocate(sizeof *request);
    request->state = state;
    request->position = position;
    request->out = out;
    request->handle = MPI_REQUEST_NULL;
    request_load(request, signature, in);
    return request;
}

void request_free(struct request *request)
{
    negotiation_free(request->negotiation);
    free(request->messages);
    free(request);
}

int request_free_with_comm(void *request)
{
    MPI_Comm comm = ((struct request *)request)->state->comm;
    request_free(request);
    OBJ_RELEASE(comm);
    return MPI_SUCCESS;
}

/* A rank that fell back for a call which the others offloaded must not add its next one to it. */
int start_on_switch(comm_state *state, struct signature signature, uint64_t fallbacks,
                    const void *in, uint64_t *ticket)
{
    int status = fallbacks ? wiresum_assert_same(state->group, fallbacks) : WIRESUM_OK;
    if (status != WIRESUM_OK)
        return status;
    if (signature.is_rooted)
        return wiresum_start_reduce(state->group, in, signature.count, signature.type, signature.op,
                                    signature.root, ticket);
    return wiresum_start_allreduce(state->group, in, signature.count, signature.type, signature.op,
                                   ticket);
}

static void post(struct request *request, enum direction direction, int index, int peer)
{
    MPI_Request *handle = &request->transfers[request->posted];
    MPI_Comm comm = request->state->comm;
    void *data = message(request, index);
    size_t used = sizeof(struct message) + signature_bytes(request->signature);
    if (direction == SEND ? pml_isend(data, used, peer, TAG_TREE, comm, handle)
                          : pml_irecv(data, request->message_bytes, peer, TAG_TREE, comm, handle))
        fail_with(request->state, peer, "Open MPI could not start a message between two ranks");
    else
        request->peers[request->posted++] = peer;
}

/* The library's own, which it has checked by now. */
static double timeout_seconds(void)
{
    const char *text = getenv("WIRESUM_TIMEOUT");
    return text && atof(text) > 0 ? atof(text) : 30;
}

/* The switch hears only from node leaders, so the ranks of a node must watch each other. */
static void check_liveness(struct request *request, int peer)
{
    enum liveness liveness = liveness_of(request->state, peer);
    request->stops = liveness == STOPPED ? request->stops + 1 : 0;
    if (liveness == DEAD)
        fail_for_neighbour(request->state, peer, "has died");
    else if (request->stops * (CHECK_INTERVAL / 1e9) > timeout_seconds())
        fail_for_neighbour(request->state, peer, "has been stopped for longer than the timeout");
}

/* Whether the next transfer has ended. */
static bool next_has_ended(struct request *request)
{
    int ended = 0, peer = request->peers[request->completed];
    int error =
        ompi_request_test(&request->transfers[request->completed], &ended, MPI_STATUS_IGNORE);
    if (error) {
        fail_with(request->state, NO_RANK,
                  "a message between two ranks failed, as if they made different calls");
    } else if (ended) {
        request->completed++;
        request->next_check = 0;
        request->stops = 0;
    } else if (now_ns() >= request->next_check) {
        if (request->next_check)
            check_liveness(request, peer);
        request->next_check = now_ns() + CHECK_INTERVAL;
    }
    return ended && !error;
}

static bool all_have_ended(struct request *request)
{
    while (request->completed < request->posted)
        if (!next_has_ended(request))
            return false;
    return true;
}

static bool matches(struct request *request, int index, int sender)
{
    struct message *received = message(request, index);
    if (!memcmp(&received->signature, &request->signature, sizeof request->signature) &&
        received->fallbacks == request->position.fallbacks)
        return true;
    if (received->signature.type) {
        snprintf(received->data, MPI_MAX_ERROR_STRING,
                 "ranks %d and %d of a communicator made different calls", request->state->rank,
                 sender);
        sender = NO_RANK;
    }
    fail_with(request->state, sender, received->data);
    return false;
}

static bool start_fan_in(struct request *request, const struct tree *tree)
{
    request->posted = request->completed = 0;
    for (int i = 0; i < tree->child_count; i++)
        post(request, RECEIVE, FIRST_CHILD + i, tree->children[i]);
    return true;
}

/* Reduces the children's contributions in rank order, and passes the total on. */
static bool finish_fan_in(struct request *request, const struct tree *tree)
{
    struct signature signature = request->signature;
    wiresum_group *group = request->state->group;
    void *total = message(request, CONTRIBUTION)->data;
    for (int i = request->completed; i < tree->child_count; i++) {
        if (!next_has_ended(request) || !matches(request, FIRST_CHILD + i, tree->children[i]))
            return false;
        reduce_local(signature, total, message(request, FIRST_CHILD + i)->data);
    }
    request->posted = request->completed = 0;
    if (tree->parent != NO_RANK) {
        post(request, RECEIVE, RESULT, tree->parent);
        post(request, SEND, CONTRIBUTION, tree->parent);
    } else if (!group) {
        memcpy(request_result(request), total, signature_bytes(signature));
    } else if (start_on_switch(request->state, signature, request->position.fallbacks, total,
                               &request->ticket)) {
        fail_for_switch(request->state);
    }
    return true;
}

static bool has_result(struct request *request, const struct tree *tree)
{
    if (tree->parent != NO_RANK) {
        /* A parent that has failed will not take our contribution, so look at its answer first. */
        bool answered = request->completed > 0 || next_has_ended(request);
        return answered && matches(request, RESULT, tree->parent) && all_have_ended(request);
    }
    if (!request->state->group)
        return true;
    int status = wiresum_wait(request->state->group, request->ticket, request_result(request), 0);
    if (status < 0)
        fail_for_switch(request->state);
    return status == WIRESUM_OK;
}

static bool start_fan_out(struct request *request, const struct tree *tree)
{
    if (!has_result(request, tree))
        return false;
    request->posted = request->completed = 0;
    /* The last child has the most ranks below it. */
    for (int i = tree->child_count - 1; i >= 0; i--)
        post(request, SEND, RESULT, tree->children[i]);
    if (request->out)
        memcpy(request->out, request_result(request), signature_bytes(request->signature));
    return true;
}

static bool finish_stage(struct request *request, const struct tree *tree)
{
    switch (request->stage) {
    case WAITING:
        return start_fan_in(request, tree);
    case FAN_IN:
        return finish_fan_in(request, tree);
    case UPSTREAM:
        return start_fan_out(request, tree);
    default:
        return all_have_ended(request);
    }
}

void request_advance(struct request *request, enum stage limit)
{
    comm_state *state = request->state;
    while (request->stage < limit && !state->error && finish_stage(request, &state->tree))
        request->stage++;
}

void request_abandon(struct request *request)
{
    if (request->stage < FAN_OUT)
        request->error = request->state->error;
    for (; request->completed < request->posted; request->completed++) {
        MPI_Request *transfer = &request->transfers[request->completed];
        if (*transfer != MPI_REQUEST_NULL) {
            pml_cancel(transfer);
            /* Open MPI may go on using the memory, so it is never freed. */
            request->messages = NULL;
        }
    }
    request->stage = DONE;
}

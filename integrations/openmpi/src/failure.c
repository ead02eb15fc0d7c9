/* Failing a communicator with an MPI error that gives the first cause, on every rank. */

#include "coll_wiresum.h"

/* How long a failing rank waits for a notice to go or to come. */
#define NOTICE_TIMEOUT (1000 * MS)

enum { NOTICE_BYTES = sizeof(struct message) + MPI_MAX_ERROR_STRING };

/* Returns false if time ran out. Open MPI may then go on using the request's memory. */
static bool wait_until(MPI_Request *handle, uint64_t deadline)
{
    int ended = 0;
    while (ompi_request_test(handle, &ended, MPI_STATUS_IGNORE) == MPI_SUCCESS && !ended) {
        if (now_ns() > deadline) {
            pml_cancel(handle);
            break;
        }
        progress_yield();
    }
    return ended;
}

/* The other nodes hear from the switch only that this node's leader has left, so with `to_leaders`
 * they are told why. */
static void propagate(comm_state *state, int source, bool to_leaders, const char *text)
{
    const struct tree *tree = &state->tree;
    struct message *notice = allocate(NOTICE_BYTES);
    snprintf(notice->data, MPI_MAX_ERROR_STRING, "%s", text);
    int near = 1 + tree->child_count, count = near + (to_leaders ? state->leader_count : 0),
        sent = 0;
    MPI_Request *requests = allocate((size_t)count * sizeof *requests);
    for (int i = 0; i < count; i++) {
        int to = i == 0     ? tree->parent
                 : i < near ? tree->children[i - 1]
                            : state->leaders[i - near];
        if (to != NO_RANK && to != source && to != state->rank)
            sent += !pml_isend(notice, NOTICE_BYTES, to, i < near ? TAG_TREE : TAG_NOTICE,
                               state->comm, &requests[sent]);
    }
    /* They answer our connection only inside MPI, and seek the notice only once we have left. */
    wiresum_leave(state->group);
    state->group = NULL;
    bool all_ended = true;
    for (uint64_t deadline = now_ns() + NOTICE_TIMEOUT; sent > 0; sent--)
        all_ended &= wait_until(&requests[sent - 1], deadline);
    free(requests);
    if (all_ended)
        free(notice);
}

static void fail(comm_state *state, int source, bool to_leaders, const char *cause)
{
    if (state->error)
        return;
    char text[MPI_MAX_ERROR_STRING];
    int code = MPI_ERR_OTHER;
    snprintf(text, sizeof text, "wiresum: %.*s", (int)sizeof text - 10, cause);
    /* Open MPI's own report is often lost when the job is aborted. */
    fprintf(stderr, "wiresum: a call failed on rank %d: %s\n", world_rank,
            text + strlen("wiresum: "));
    if (!is_finalized() && PMPI_Add_error_code(MPI_ERR_OTHER, &code) == MPI_SUCCESS)
        PMPI_Add_error_string(code, text);
    propagate(state, source, to_leaders, cause);
    state->error = code;
}

void fail_with(comm_state *state, int source, const char *text)
{
    fail(state, source, state->group != NULL, text);
}

static void fail_for_rank(comm_state *state, int rank, bool to_leaders, const char *what)
{
    char text[MPI_MAX_ERROR_STRING];
    snprintf(text, sizeof text, "rank %d of MPI_COMM_WORLD %s", state->procs[rank].world_rank,
             what);
    fail(state, rank, to_leaders, text);
}

void fail_for_neighbour(comm_state *state, int rank, const char *what)
{
    fail_for_rank(state, rank, state->group != NULL, what);
}

/* Returns whether the leader said why it left. */
static bool fail_for_notice(comm_state *state, int leader)
{
    MPI_Request handle;
    struct message *notice = allocate(NOTICE_BYTES);
    if (pml_irecv(notice, NOTICE_BYTES, leader, TAG_NOTICE, state->comm, &handle) ||
        !wait_until(&handle, now_ns() + NOTICE_TIMEOUT))
        return false;
    fail(state, NO_RANK, false, notice->data);
    free(notice);
    return true;
}

/* The call that a placeholder stands for may be stuck inside Open MPI, beyond an error's reach. */
static void abort_if_in_fallback(const comm_state *state, const char *cause)
{
    const struct request *request;
    STAILQ_FOREACH(request, &state->queue, in_queue)
        if (request->is_placeholder && strstr(cause, "different calls"))
            ABORT(MPI_ERR_OTHER,
                  "the ranks made different calls: rank %d of MPI_COMM_WORLD has an %s that is not "
                  "offloaded; compare their counts, types and operations",
                  world_rank, collective_names[request->position.collective]);
}

void fail_for_switch(comm_state *state)
{
    const char *cause = wiresum_error();
    int leader = wiresum_error_rank(), prefix = 0;
    abort_if_in_fallback(state, cause);
    if (leader < 0 || leader >= state->leader_count) {
        fail(state, NO_RANK, false, cause);
    } else if (state->leader_count == state->size ||
               !fail_for_notice(state, state->leaders[leader])) {
        /* The library numbers only the node leaders, which would mislead here. */
        sscanf(cause, "rank %*d of %*d %n", &prefix);
        fail_for_rank(state, state->leaders[leader], false, cause + prefix);
    }
}

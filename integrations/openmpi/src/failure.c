/* Ending a team with an MPI error that gives the first cause, on every rank. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "team.h"

/* How long a failing rank waits for a notice to go or to come. */
#define PATIENCE (1000 * MS)

enum { NOTICE_BYTES = sizeof(struct message) + MPI_MAX_ERROR_STRING };

/* Returns false if time ran out. Open MPI may then go on using the request's memory. */
static bool wait_until(MPI_Request *request, uint64_t deadline)
{
    int ended = 0;
    while (ompi_test(request, &ended) == MPI_SUCCESS && !ended) {
        if (now_ns() > deadline) {
            ompi_give_up(request);
            break;
        }
        queue_idle();
    }
    return ended;
}

/* The other hosts hear from the switch only that this host's leader has left, so with `far` they
 * are told why. */
static void tell(struct team *team, int informant, bool far, const char *text)
{
    const struct tree *tree = &team->tree;
    struct message *notice = allocate(NOTICE_BYTES);
    snprintf(notice->data, MPI_MAX_ERROR_STRING, "%s", text);
    int near = 1 + tree->child_count, count = near + (far ? team->members : 0), sent = 0;
    MPI_Request *requests = allocate((size_t)count * sizeof *requests);
    for (int i = 0; i < count; i++) {
        int to = i == 0 ? tree->parent : i < near ? tree->children[i - 1] : team->leaders[i - near];
        if (to != NOBODY && to != informant && to != team->rank)
            sent += !ompi_isend(notice, NOTICE_BYTES, to, i < near ? TAG_TREE : TAG_NOTICE,
                                team->comm, &requests[sent]);
    }
    /* They answer our connection only inside MPI, and look for the notice only once we have left.
     */
    wiresum_leave(team->group);
    team->group = NULL;
    bool all_ended = true;
    for (uint64_t deadline = now_ns() + PATIENCE; sent > 0; sent--)
        all_ended &= wait_until(&requests[sent - 1], deadline);
    free(requests);
    if (all_ended)
        free(notice);
}

static void fail(struct team *team, int informant, bool far, const char *cause)
{
    if (team->error)
        return;
    char text[MPI_MAX_ERROR_STRING];
    int code = MPI_ERR_OTHER;
    snprintf(text, sizeof text, "wiresum: %.*s", (int)sizeof text - 10, cause);
    /* Open MPI's own report is often lost when the job is aborted. */
    fprintf(stderr, "wiresum: a call failed on rank %d: %s\n", world_rank,
            text + strlen("wiresum: "));
    if (!ompi_is_finalized() && PMPI_Add_error_code(MPI_ERR_OTHER, &code) == MPI_SUCCESS)
        PMPI_Add_error_string(code, text);
    tell(team, informant, far, cause);
    team->error = code;
}

void fail_with(struct team *team, int informant, const char *text)
{
    fail(team, informant, team->group != NULL, text);
}

static void fail_for_rank(struct team *team, int rank, bool far, const char *what)
{
    char text[MPI_MAX_ERROR_STRING];
    snprintf(text, sizeof text, "rank %d of MPI_COMM_WORLD %s", team->seats[rank].world_rank, what);
    fail(team, rank, far, text);
}

void fail_for_neighbour(struct team *team, int rank, const char *what)
{
    fail_for_rank(team, rank, team->group != NULL, what);
}

/* Returns whether the leader said why it left. */
static bool fail_for_notice(struct team *team, int leader)
{
    MPI_Request request;
    struct message *notice = allocate(NOTICE_BYTES);
    if (ompi_irecv(notice, NOTICE_BYTES, leader, TAG_NOTICE, team->comm, &request) ||
        !wait_until(&request, now_ns() + PATIENCE))
        return false;
    fail(team, NOBODY, false, notice->data);
    free(notice);
    return true;
}

/* The call that a placeholder stands for may be stuck inside Open MPI, beyond an error's reach. */
static void abort_if_passing(const struct team *team, const char *cause)
{
    for (const struct task *task = team->first; task; task = task->next) {
        if (task->is_placeholder && strstr(cause, "different calls")) {
            fprintf(stderr,
                    "wiresum: the ranks made different calls: rank %d of MPI_COMM_WORLD has an "
                    "MPI_Iallreduce that is not offloaded; compare their counts, types and "
                    "operations\n",
                    world_rank);
            ompi_abort(MPI_ERR_OTHER);
        }
    }
}

void fail_for_switch(struct team *team)
{
    const char *cause = wiresum_error();
    int member = wiresum_error_rank(), numbering = 0;
    abort_if_passing(team, cause);
    if (member < 0 || member >= team->members) {
        fail(team, NOBODY, false, cause);
    } else if (team->members == team->size || !fail_for_notice(team, team->leaders[member])) {
        /* The library counts the job's members, which would mislead here. */
        sscanf(cause, "rank %*d of %*d %n", &numbering);
        fail_for_rank(team, team->leaders[member], false, cause + numbering);
    }
}

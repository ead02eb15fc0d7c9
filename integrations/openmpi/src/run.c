/* Carrying out the calls that calls.c has taken. */

#include "team.h"

/* Most calls end sooner, and so never pay for MPI's progress engine. */
enum { UNDISTURBED_MICROSECONDS = 200 };
/* A program may loop on quick calls until a message arrives, so the engine must run sometimes. */
enum { CALLS_PER_PROGRESS = 64 };
/* A slower call moves to the queue, where the watchdog sees it. */
#define LONGEST_DIRECT (10 * MS)

static struct position begin(struct team *team, enum collective collective)
{
    if (++team->offloaded == FIRST_RETRY)
        setup_reward();
    return watch_step(team, collective);
}

/* Returns false if the call of `ticket` is still under way. */
static bool run_directly(struct team *team, struct shape shape, uint64_t passed, const void *in,
                         void *out, uint64_t *ticket)
{
    int status = start_on_switch(team, shape, passed, in, ticket);
    if (team->offloaded % CALLS_PER_PROGRESS == 0)
        opal_progress();
    if (status == WIRESUM_OK)
        status = wiresum_wait(team->group, *ticket, out, UNDISTURBED_MICROSECONDS);
    uint64_t deadline = status == WIRESUM_PENDING ? now_ns() + LONGEST_DIRECT : 0;
    while (status == WIRESUM_PENDING && now_ns() < deadline) {
        queue_idle();
        status = wiresum_wait(team->group, *ticket, out, 0);
    }
    if (status < 0) {
        queue_lock();
        fail_for_switch(team);
        queue_unlock();
    }
    return status != WIRESUM_PENDING;
}

int run_blocking(struct team *team, enum collective collective, struct shape shape, const void *in,
                 void *out)
{
    if (in == MPI_IN_PLACE)
        in = out;
    struct position position = begin(team, collective);
    bool aligned = (((uintptr_t)in | (uintptr_t)out) & (numbers_width(shape.type) - 1)) == 0;
    bool direct = !team->queued && team->group && !team->tree.child_count && aligned;
    uint64_t ticket = 0;
    if (direct && run_directly(team, shape, position.passed, in, out, &ticket)) {
        count_call(collective, true);
        return team->error;
    }
    struct task *task = task_new(team, position, shape, in, out);
    if (direct) {
        task->stage = UPSTREAM;
        task->ticket = ticket;
    }
    queue_add(task);
    while (!task->finished)
        queue_idle();
    int error = task->error;
    task_free(task);
    return error;
}

static int query_request(void *task, MPI_Status *status)
{
    return status->MPI_ERROR = ((struct task *)task)->error;
}

static int free_request(void *task)
{
    task_free_with_comm(task);
    return MPI_SUCCESS;
}

static int cancel_request(void *task, int complete)
{
    (void)task, (void)complete;
    return MPI_ERR_REQUEST;
}

int run_nonblocking(struct team *team, struct shape shape, const void *in, void *out,
                    MPI_Request *request)
{
    struct position position = begin(team, IALLREDUCE);
    struct task *task = task_new(team, position, shape, in == MPI_IN_PLACE ? out : in, out);
    int error = PMPI_Grequest_start(query_request, free_request, cancel_request, task, request);
    if (error) {
        task_free(task);
        return error;
    }
    /* The program may free the communicator before the call ends. */
    ompi_retain(team->comm);
    task->request = *request;
    queue_add(task);
    return MPI_SUCCESS;
}

void run_placeholder(struct team *team)
{
    /* No call of a program has this shape: a barrier is an empty sum. */
    static const struct shape shape = {0, WIRESUM_I32, WIRESUM_MAX};
    struct task *task = task_new(team, watch_step(team, IALLREDUCE), shape, NULL, NULL);
    task->is_placeholder = true;
    ompi_retain(team->comm);
    queue_add(task);
}

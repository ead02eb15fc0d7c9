/* Carrying out the calls that calls.c has taken. */

#include <stdlib.h>

#include "team.h"

/* Most calls end sooner, and so never pay for MPI's progress engine. */
enum { UNDISTURBED_MICROSECONDS = 200 };
/* A program may loop on quick calls until a message arrives, so the engine must run sometimes. */
enum { CALLS_PER_PROGRESS = 64 };
/* A slower call moves to the queue, where the watchdog sees it. */
#define LONGEST_DIRECT (10 * MS)
/* How long MPI_Reduce waits before it asks whether it may return early. That halves with each
 * early return in a row. */
#define REDUCE_PATIENCE (1000 * MS)
enum { MAX_HALVINGS = 10 };

static struct position begin(struct team *team, enum collective collective)
{
    if (++team->offloaded == FIRST_RETRY)
        setup_reward();
    return watch_step(team, collective);
}

static void *spare(struct team *team, size_t bytes)
{
    if (bytes > team->spare_bytes) {
        free(team->spare);
        team->spare = allocate(team->spare_bytes = bytes);
    }
    return team->spare;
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

/* Open MPI's own MPI_Reduce lets ranks go before the others have come, and programs rely on that:
 * a late rank may be waiting for what an early one does next. A pong says that the next rank is in
 * another MPI call, or has had a pong itself. Without one the late rank only computes, and it is
 * better to stay, since a task that is left behind moves only inside later MPI calls. */
static void wait_for_end_or_pong(struct task *task)
{
    struct team *team = task->team;
    uint64_t ask_at = now_ns() + (REDUCE_PATIENCE >> team->early_returns), ping = 0;
    while (!task->finished && !watch_has_pong(ping)) {
        queue_idle();
        if (!ping && now_ns() >= ask_at)
            ping = watch_ping(task->position);
    }
    if (task->finished)
        team->early_returns = 0;
    else if (team->early_returns < MAX_HALVINGS)
        team->early_returns++;
    watch_hold(NULL);
}

/* Returns false if the task has ended meanwhile. Otherwise the queue will free it. */
static bool leave_behind(struct task *task)
{
    MPI_Comm comm = task->team->comm;
    ompi_retain(comm);
    bool ended = atomic_exchange(&task->finished, true);
    if (ended)
        ompi_release(comm);
    return !ended;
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
    if (direct && run_directly(team, shape, position.passed, in,
                               out ? out : spare(team, numbers_bytes(shape)), &ticket)) {
        count_call(collective, true);
        team->early_returns = 0;
        return team->error;
    }
    struct task *task = task_new(team, position, shape, in, out);
    if (direct) {
        task->stage = UPSTREAM;
        task->ticket = ticket;
    }
    queue_add(task);
    if (collective == REDUCE) {
        wait_for_end_or_pong(task);
        if (!out && leave_behind(task))
            return MPI_SUCCESS;
    }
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

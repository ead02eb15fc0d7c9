/* Each communicator's requests in the order of its calls, moved by Open MPI's progress engine. */

#include "coll_wiresum.h"

#include <sched.h>

/* How long a request is the first before the watchdog hears of it. */
#define SLOW (100 * MS)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* Threads that wait for the lock. One that polls would otherwise keep it from them. */
static atomic_int waiting;
static comm_state *_Atomic busy;

void progress_lock(void)
{
    waiting++;
    pthread_mutex_lock(&lock);
    waiting--;
}

void progress_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

static void advance_negotiation(struct request *request)
{
    while (request->stage != WAITING || negotiation_is_ready(request)) {
        request_advance(request, DONE);
        if (request->stage != DONE || !negotiation_continues(request))
            return;
    }
}

static void report_if_slow(struct request *request)
{
    if (!request->report_at)
        request->report_at = coarse_ns() + SLOW;
    else if (coarse_ns() >= request->report_at && watchdog_report(request->position))
        request->report_at = UINT64_MAX;
}

static void advance(comm_state *state)
{
    struct request *request;
    STAILQ_FOREACH(request, &state->queue, in_queue) {
        if (state->error)
            break;
        if (request->negotiation)
            advance_negotiation(request);
        else
            request_advance(request, DONE);
        if (request->stage != DONE)
            break;
    }
    if (state->error)
        STAILQ_FOREACH(request, &state->queue, in_queue)
            request_abandon(request);
}

/* Moves the requests that are done to another queue, and returns how many. */
static int collect(comm_state *state, struct request_queue *done)
{
    int count = 0;
    for (struct request *first; (first = STAILQ_FIRST(&state->queue)) && first->stage == DONE;) {
        STAILQ_REMOVE_HEAD(&state->queue, in_queue);
        STAILQ_INSERT_TAIL(done, first, in_queue);
        if (!first->negotiation && !first->is_detached)
            count_call(first->position.collective, true);
        count++;
    }
    return count;
}

/* Runs without the lock, since the end of a request may be the end of its communicator. */
static int complete(struct request *request)
{
    int count = 0;
    for (struct request *next; request; request = next, count++) {
        next = STAILQ_NEXT(request, in_queue);
        if (request->negotiation)
            request_free(request);
        else if (request->is_detached)
            request_free_with_comm(request);
        else if (request->handle == MPI_REQUEST_NULL)
            request->finished = true;
        else if (!is_finalized())
            PMPI_Grequest_complete(request->handle);
    }
    return count;
}

static int advance_all_and_unlock(void)
{
    struct request_queue done = STAILQ_HEAD_INITIALIZER(done);
    comm_state *still_busy = NULL;
    for (comm_state *state = busy, *next; state; state = next) {
        next = state->next_busy;
        advance(state);
        int collected = collect(state, &done);
        if (!STAILQ_EMPTY(&state->queue)) {
            report_if_slow(STAILQ_FIRST(&state->queue));
            state->next_busy = still_busy;
            still_busy = state;
        }
        /* Last, because once it is 0 a caller may use the group, or free the state. */
        if (collected)
            state->queued -= collected;
    }
    busy = still_busy;
    progress_unlock();
    return complete(STAILQ_FIRST(&done));
}

void progress_enqueue(struct request *request)
{
    comm_state *state = request->state;
    progress_lock();
    if (STAILQ_EMPTY(&state->queue)) {
        state->next_busy = busy;
        busy = state;
    }
    STAILQ_INSERT_TAIL(&state->queue, request, in_queue);
    state->queued++;
    /* Requests overlap only where there is no tree. There this hands the rank's contribution to the
     * library, however many are ahead. */
    if (!request->negotiation)
        request_advance(request, UPSTREAM);
    advance_all_and_unlock();
}

/* Testing a request runs the engine again, and so this, which then finds the lock taken. */
int progress_poll(void)
{
    if (!busy || waiting || pthread_mutex_trylock(&lock) != 0)
        return 0;
    return advance_all_and_unlock();
}

void progress_yield(void)
{
    opal_progress();
    sched_yield();
}

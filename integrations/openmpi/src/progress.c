/* Each team's tasks in the order of the program's calls, moved by Open MPI's progress engine. */

#include <pthread.h>
#include <sched.h>

#include "coll_wiresum.h"

/* How long a task is the first before the watchdog hears of it. */
#define SLOW (100 * MS)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* Threads that wait for the lock. One that polls would otherwise keep it from them. */
static atomic_int waiting;
static struct comm_state *_Atomic busy;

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

static void advance(struct comm_state *state)
{
    struct request *request = state->first;
    for (; request && !state->error; request = request->next) {
        if (request->negotiation)
            advance_negotiation(request);
        else
            request_advance(request, DONE);
        if (request->stage != DONE)
            break;
    }
    if (state->error)
        for (request = state->first; request; request = request->next)
            request_abandon(request);
}

/* Moves the tasks that are done to the end of a list, and returns how many. */
static int collect(struct comm_state *state, struct request ***end)
{
    int count = 0;
    for (; state->first && state->first->stage == DONE; count++) {
        struct request *request = state->first;
        state->first = request->next;
        if (!request->negotiation && !request->is_placeholder)
            count_call(request->position.collective, true);
        request->next = NULL;
        **end = request;
        *end = &request->next;
    }
    return count;
}

/* Runs without the lock, since the end of a request may be the end of its communicator. */
static int complete(struct request *request)
{
    int count = 0;
    for (struct request *next; request; request = next, count++) {
        next = request->next;
        if (request->negotiation)
            request_free(request);
        else if (request->handle != MPI_REQUEST_NULL)
            ompi_complete(request->handle);
        else if (request->is_placeholder)
            request_free_with_comm(request);
        else
            request->finished = true;
    }
    return count;
}

static int advance_all_and_unlock(void)
{
    struct request *done = NULL, **end = &done;
    struct comm_state *still_busy = NULL;
    for (struct comm_state *state = busy, *next; state; state = next) {
        next = state->next_busy;
        advance(state);
        int collected = collect(state, &end);
        if (state->first) {
            report_if_slow(state->first);
            state->next_busy = still_busy;
            still_busy = state;
        }
        /* Last, because once it is 0 a caller may use the group, or free the team. */
        if (collected)
            state->queued -= collected;
    }
    busy = still_busy;
    progress_unlock();
    return complete(done);
}

void progress_enqueue(struct request *request)
{
    struct comm_state *state = request->state;
    progress_lock();
    if (state->first) {
        state->last->next = request;
    } else {
        state->first = request;
        state->next_busy = busy;
        busy = state;
    }
    state->last = request;
    state->queued++;
    /* Tasks overlap only where there is no tree. There this hands the rank's part to the library,
     * however many tasks are ahead. */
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

/* The watchdog, which ends the waits that stock Open MPI would not have had.
 *
 * A rank chooses with no message whether a blocking call is a step of ours or is passed to the next
 * provider. If the ranks' arguments differ, one may wait in a step that another has passed. So a
 * rank that waits long sends its position to the next rank in the communicator, which compares it
 * with its own from the progress engine. Somewhere around that ring a waiting rank has a passing
 * one next to it. That one cannot leave its call without the other's part, so it still has the
 * communicator and runs the engine. No error can be returned from there, so it aborts the job.
 *
 * A message that comes after its communicator was freed would corrupt the next one with that
 * number. So they travel on MPI_COMM_WORLD, but for a hello that the talks wait for, which tells
 * the neighbour what the sender calls the team. */

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "coll_wiresum.h"

#define POLL_INTERVAL (10 * MS)

/* A message on MPI_COMM_WORLD that is being sent. */
struct report {
    struct report *next;
    struct position position;
    MPI_Request handle;
};

static _Atomic uint64_t comm_count, next_poll;

/* Guards the letters and what teams have heard. It is only ever tried, since each test of a
 * request runs the progress engine, and so this file, again. */
static pthread_mutex_t report_lock = PTHREAD_MUTEX_INITIALIZER;
static struct report *reports;

/* Never held while Open MPI runs, which may free a communicator. */
static pthread_mutex_t ring_lock = PTHREAD_MUTEX_INITIALIZER;
static struct comm_state *ring;

void watchdog_add(struct comm_state *state, int next)
{
    struct watchdog *watchdog = &state->watchdog;
    watchdog->next = next;
    watchdog->name = (uint64_t)world_rank << 32 | (uint32_t)++comm_count;
    pthread_mutex_lock(&ring_lock);
    watchdog->after = ring ? ring : state;
    watchdog->before = ring ? ring->watchdog.before : state;
    watchdog->after->watchdog.before = state;
    watchdog->before->watchdog.after = state;
    ring = state;
    pthread_mutex_unlock(&ring_lock);
}

void watchdog_remove(struct comm_state *state)
{
    struct watchdog *watchdog = &state->watchdog;
    pthread_mutex_lock(&ring_lock);
    if (watchdog->after) {
        watchdog->after->watchdog.before = watchdog->before;
        watchdog->before->watchdog.after = watchdog->after;
        if (ring == state)
            ring = watchdog->after == state ? NULL : watchdog->after;
    }
    pthread_mutex_unlock(&ring_lock);
}

struct position watchdog_next_position(struct comm_state *state, enum collective collective)
{
    struct watchdog *watchdog = &state->watchdog;
    return (struct position){.collective = collective,
                             .from = world_rank,
                             .to = watchdog->next,
                             .comm_id = watchdog->name,
                             .seq = ++watchdog->seq,
                             .fallbacks = watchdog->fallbacks};
}

static void compare(const struct comm_state *state)
{
    const struct position *theirs = &state->watchdog.received;
    /* In this order, as another thread may be making calls. */
    if (state->watchdog.fallbacks > theirs->fallbacks && state->watchdog.seq < theirs->seq &&
        !state->error) {
        fprintf(stderr,
                "wiresum: ranks %d and %d of MPI_COMM_WORLD made different calls: rank %d is in an "
                "offloaded %s, and rank %d made a call there that is not; compare their counts, "
                "types and operations\n",
                theirs->from, theirs->to, theirs->from, collective_name(theirs->collective),
                theirs->to);
        ompi_abort(MPI_ERR_OTHER);
    }
}

static void record(struct comm_state *state, const struct position *position)
{
    if (position->seq > state->watchdog.received.seq)
        state->watchdog.received = *position;
}

static void receive_hello(struct comm_state *state)
{
    struct position hello;
    int from = (state->rank + state->size - 1) % state->size;
    if (ompi_try_receive(&hello, sizeof hello, from, TAG_HELLO, state->comm)) {
        record(state, &hello);
        state->watchdog.hellos_owed--;
    }
}

void watchdog_send_hello(struct comm_state *state, struct position position)
{
    struct watchdog *watchdog = &state->watchdog;
    watchdog->hello = position;
    watchdog->hellos_owed++;
    if (ompi_isend(&watchdog->hello, sizeof position, (state->rank + 1) % state->size, TAG_HELLO,
                   state->comm, &watchdog->hello_handle)) {
        fprintf(stderr, "wiresum: Open MPI could not start a message from rank %d\n", world_rank);
        ompi_abort(MPI_ERR_OTHER);
    }
}

bool watchdog_handshake_done(struct comm_state *state)
{
    struct watchdog *watchdog = &state->watchdog;
    if (watchdog->hellos_owed > 0 && pthread_mutex_trylock(&report_lock) == 0) {
        receive_hello(state);
        pthread_mutex_unlock(&report_lock);
    }
    int sent = 0;
    ompi_test(&watchdog->hello_handle, &sent);
    return sent && watchdog->hellos_owed <= 0;
}

bool watchdog_report(struct position position)
{
    if (pthread_mutex_trylock(&report_lock) != 0)
        return false;
    struct report *report = allocate(sizeof *report);
    *report = (struct report){.next = reports, .position = position};
    reports = report;
    if (ompi_isend(&report->position, sizeof position, position.to, TAG_WATCHDOG, MPI_COMM_WORLD,
                   &report->handle))
        report->handle = MPI_REQUEST_NULL;
    pthread_mutex_unlock(&report_lock);
    return true;
}

static void free_sent_reports(void)
{
    for (struct report **link = &reports, *report; (report = *link);) {
        int sent = 0;
        if (ompi_test(&report->handle, &sent) || sent) {
            *link = report->next;
            free(report);
        } else {
            link = &report->next;
        }
    }
}

static void record_on_its_comm(const struct position *position)
{
    pthread_mutex_lock(&ring_lock);
    for (struct comm_state *state = ring; state; state = state->watchdog.after) {
        if (state->watchdog.received.comm_id == position->comm_id)
            record(state, position);
        if (state->watchdog.after == ring)
            break;
    }
    pthread_mutex_unlock(&ring_lock);
}

static void receive_reports(void)
{
    struct position got;
    while (ompi_try_receive(&got, sizeof got, MPI_ANY_SOURCE, TAG_WATCHDOG, MPI_COMM_WORLD))
        record_on_its_comm(&got);
}

/* One team a poll, so that the cost does not grow with the communicators. */
static void check_next_comm(void)
{
    pthread_mutex_lock(&ring_lock);
    struct comm_state *state = ring;
    if (state)
        ring = state->watchdog.after;
    bool is_ours = state && state->watchdog.fallbacks && ompi_retain_if_alive(state->comm);
    pthread_mutex_unlock(&ring_lock);
    if (is_ours) {
        receive_hello(state);
        compare(state);
        ompi_release(state->comm);
    }
}

void watchdog_poll(void)
{
    uint64_t now = coarse_ns();
    if (now < next_poll || pthread_mutex_trylock(&report_lock) != 0)
        return;
    next_poll = now + POLL_INTERVAL;
    int initialized;
    PMPI_Initialized(&initialized);
    if (initialized) {
        free_sent_reports();
        receive_reports();
        check_next_comm();
    }
    pthread_mutex_unlock(&report_lock);
}

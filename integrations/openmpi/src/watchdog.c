/* The watchdog, which ends the waits that stock Open MPI would not have had.
 *
 * A rank chooses with no message whether a blocking call is offloaded or falls back. If the
 * ranks' arguments differ, one may wait in an offloaded call while another has fallen back. So a
 * rank that waits long sends its position to the next rank in the communicator, which compares it
 * with its own from the progress engine. Somewhere around that ring a waiting rank is followed by
 * one that fell back. That one cannot leave its call without the other's data, so it still has the
 * communicator and runs the engine. No error can be returned from there, so it aborts the job.
 *
 * A message that comes after its communicator was freed would corrupt the next one with that
 * context id. So they travel on MPI_COMM_WORLD, but for a hello that the negotiation waits for,
 * which tells the neighbour the sender's id for the communicator. */

#include "coll_wiresum.h"

#define POLL_INTERVAL (10 * MS)

/* A message on MPI_COMM_WORLD that is being sent. */
struct report {
    struct report *next;
    struct position position;
    MPI_Request handle;
};

static _Atomic uint64_t comm_count, next_poll;

/* Guards the reports and what communicators have received. It is only ever tried, since each test
 * of a request runs the progress engine, and so this file, again. */
static pthread_mutex_t report_lock = PTHREAD_MUTEX_INITIALIZER;
static struct report *reports;

/* Never held while Open MPI runs, which may free a communicator. */
static pthread_mutex_t watched_lock = PTHREAD_MUTEX_INITIALIZER;
static TAILQ_HEAD(, comm_state) watched = TAILQ_HEAD_INITIALIZER(watched);

void watchdog_add(comm_state *state, int next)
{
    state->watchdog.next = next;
    state->watchdog.comm_id = (uint64_t)world_rank << 32 | (uint32_t)++comm_count;
    pthread_mutex_lock(&watched_lock);
    TAILQ_INSERT_HEAD(&watched, state, in_watched);
    pthread_mutex_unlock(&watched_lock);
}

void watchdog_remove(comm_state *state)
{
    pthread_mutex_lock(&watched_lock);
    if (state->watchdog.comm_id)
        TAILQ_REMOVE(&watched, state, in_watched);
    pthread_mutex_unlock(&watched_lock);
}

struct position watchdog_next_position(comm_state *state, enum collective collective)
{
    struct watchdog *watchdog = &state->watchdog;
    return (struct position){.collective = collective,
                             .from = world_rank,
                             .to = watchdog->next,
                             .comm_id = watchdog->comm_id,
                             .seq = ++watchdog->seq,
                             .fallbacks = watchdog->fallbacks};
}

static void compare(const comm_state *state)
{
    const struct position *theirs = &state->watchdog.received;
    /* In this order, as another thread may be making calls. */
    if (state->watchdog.fallbacks > theirs->fallbacks && state->watchdog.seq < theirs->seq &&
        !state->error)
        ABORT(MPI_ERR_OTHER,
              "ranks %d and %d of MPI_COMM_WORLD made different calls: rank %d is in an "
              "offloaded %s, and rank %d made a call there that is not; compare their counts, "
              "types and operations",
              theirs->from, theirs->to, theirs->from, collective_names[theirs->collective],
              theirs->to);
}

static void record(comm_state *state, const struct position *position)
{
    if (position->seq > state->watchdog.received.seq)
        state->watchdog.received = *position;
}

static void receive_hello(comm_state *state)
{
    struct position hello;
    int from = (state->rank + state->size - 1) % state->size;
    if (pml_try_recv(&hello, sizeof hello, from, TAG_HELLO, state->comm)) {
        record(state, &hello);
        state->watchdog.hellos_owed--;
    }
}

void watchdog_send_hello(comm_state *state, struct position position)
{
    struct watchdog *watchdog = &state->watchdog;
    watchdog->hello = position;
    watchdog->hellos_owed++;
    if (pml_isend(&watchdog->hello, sizeof position, (state->rank + 1) % state->size, TAG_HELLO,
                  state->comm, &watchdog->hello_handle))
        ABORT(MPI_ERR_OTHER, "Open MPI could not start a message from rank %d", world_rank);
}

bool watchdog_handshake_done(comm_state *state)
{
    struct watchdog *watchdog = &state->watchdog;
    if (watchdog->hellos_owed > 0 && pthread_mutex_trylock(&report_lock) == 0) {
        receive_hello(state);
        pthread_mutex_unlock(&report_lock);
    }
    int sent = 0;
    ompi_request_test(&watchdog->hello_handle, &sent, MPI_STATUS_IGNORE);
    return sent && watchdog->hellos_owed <= 0;
}

bool watchdog_report(struct position position)
{
    if (pthread_mutex_trylock(&report_lock) != 0)
        return false;
    struct report *report = allocate(sizeof *report);
    *report = (struct report){.next = reports, .position = position};
    reports = report;
    if (pml_isend(&report->position, sizeof position, position.to, TAG_WATCHDOG, MPI_COMM_WORLD,
                  &report->handle))
        report->handle = MPI_REQUEST_NULL;
    pthread_mutex_unlock(&report_lock);
    return true;
}

static void free_sent_reports(void)
{
    for (struct report **link = &reports, *report; (report = *link);) {
        int sent = 0;
        if (ompi_request_test(&report->handle, &sent, MPI_STATUS_IGNORE) || sent) {
            *link = report->next;
            free(report);
        } else {
            link = &report->next;
        }
    }
}

static void receive_reports(void)
{
    struct position position;
    while (pml_try_recv(&position, sizeof position, MPI_ANY_SOURCE, TAG_WATCHDOG, MPI_COMM_WORLD)) {
        comm_state *state;
        pthread_mutex_lock(&watched_lock);
        TAILQ_FOREACH(state, &watched, in_watched)
            if (state->watchdog.received.comm_id == position.comm_id)
                record(state, &position);
        pthread_mutex_unlock(&watched_lock);
    }
}

/* One communicator a poll, so that the cost does not grow with their number. */
static void check_next_comm(void)
{
    pthread_mutex_lock(&watched_lock);
    comm_state *state = TAILQ_FIRST(&watched);
    if (state) {
        TAILQ_REMOVE(&watched, state, in_watched);
        TAILQ_INSERT_TAIL(&watched, state, in_watched);
    }
    bool retained = state && state->watchdog.fallbacks && comm_retain_if_alive(state->comm);
    pthread_mutex_unlock(&watched_lock);
    if (retained) {
        MPI_Comm comm = state->comm;
        receive_hello(state);
        compare(state);
        OBJ_RELEASE(comm);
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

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

#include "team.h"

#define POLL_INTERVAL (10 * MS)

/* A message on MPI_COMM_WORLD that is being sent. */
struct letter {
    struct letter *next;
    struct position position;
    MPI_Request request;
};

static _Atomic uint64_t team_count, next_poll;

/* Guards the letters and what teams have heard. It is only ever tried, since each test of a
 * request runs the progress engine, and so this file, again. */
static pthread_mutex_t mail_lock = PTHREAD_MUTEX_INITIALIZER;
static struct letter *letters;

/* Never held while Open MPI runs, which may free a communicator. */
static pthread_mutex_t ring_lock = PTHREAD_MUTEX_INITIALIZER;
static struct team *ring;

void watch_add(struct team *team, int next)
{
    struct watch *watch = &team->watch;
    watch->next = next;
    watch->name = (uint64_t)world_rank << 32 | (uint32_t)++team_count;
    pthread_mutex_lock(&ring_lock);
    watch->after = ring ? ring : team;
    watch->before = ring ? ring->watch.before : team;
    watch->after->watch.before = team;
    watch->before->watch.after = team;
    ring = team;
    pthread_mutex_unlock(&ring_lock);
}

void watch_remove(struct team *team)
{
    struct watch *watch = &team->watch;
    pthread_mutex_lock(&ring_lock);
    if (watch->after) {
        watch->after->watch.before = watch->before;
        watch->before->watch.after = watch->after;
        if (ring == team)
            ring = watch->after == team ? NULL : watch->after;
    }
    pthread_mutex_unlock(&ring_lock);
}

struct position watch_step(struct team *team, enum collective collective)
{
    struct watch *watch = &team->watch;
    return (struct position){.collective = collective,
                             .from = world_rank,
                             .to = watch->next,
                             .team = watch->name,
                             .step = ++watch->steps,
                             .passed = watch->passed};
}

static void compare(const struct team *team)
{
    const struct position *theirs = &team->watch.heard;
    /* In this order, as another thread may be making calls. */
    if (team->watch.passed > theirs->passed && team->watch.steps < theirs->step && !team->error) {
        fprintf(stderr,
                "wiresum: ranks %d and %d of MPI_COMM_WORLD made different calls: rank %d is in an "
                "offloaded %s, and rank %d made a call there that is not; compare their counts, "
                "types and operations\n",
                theirs->from, theirs->to, theirs->from, collective_name(theirs->collective),
                theirs->to);
        ompi_abort(MPI_ERR_OTHER);
    }
}

static void hear(struct team *team, const struct position *position)
{
    if (position->step > team->watch.heard.step)
        team->watch.heard = *position;
}

static void receive_hello(struct team *team)
{
    struct position hello;
    int from = (team->rank + team->size - 1) % team->size;
    if (ompi_try_receive(&hello, sizeof hello, from, TAG_HELLO, team->comm)) {
        hear(team, &hello);
        team->watch.hellos_owed--;
    }
}

void watch_say_hello(struct team *team, struct position position)
{
    struct watch *watch = &team->watch;
    watch->hello = position;
    watch->hellos_owed++;
    if (ompi_isend(&watch->hello, sizeof position, (team->rank + 1) % team->size, TAG_HELLO,
                   team->comm, &watch->hello_request)) {
        fprintf(stderr, "wiresum: Open MPI could not start a message from rank %d\n", world_rank);
        ompi_abort(MPI_ERR_OTHER);
    }
}

bool watch_has_greeted(struct team *team)
{
    struct watch *watch = &team->watch;
    if (watch->hellos_owed > 0 && pthread_mutex_trylock(&mail_lock) == 0) {
        receive_hello(team);
        pthread_mutex_unlock(&mail_lock);
    }
    int sent = 0;
    ompi_test(&watch->hello_request, &sent);
    return sent && watch->hellos_owed <= 0;
}

bool watch_report(struct position position)
{
    if (pthread_mutex_trylock(&mail_lock) != 0)
        return false;
    struct letter *letter = allocate(sizeof *letter);
    *letter = (struct letter){.next = letters, .position = position};
    letters = letter;
    if (ompi_isend(&letter->position, sizeof position, position.to, TAG_WATCH, MPI_COMM_WORLD,
                   &letter->request))
        letter->request = MPI_REQUEST_NULL;
    pthread_mutex_unlock(&mail_lock);
    return true;
}

static void free_sent_letters(void)
{
    for (struct letter **link = &letters, *letter; (letter = *link);) {
        int sent = 0;
        if (ompi_test(&letter->request, &sent) || sent) {
            *link = letter->next;
            free(letter);
        } else {
            link = &letter->next;
        }
    }
}

static void hear_on_its_team(const struct position *position)
{
    pthread_mutex_lock(&ring_lock);
    for (struct team *team = ring; team; team = team->watch.after) {
        if (team->watch.heard.team == position->team)
            hear(team, position);
        if (team->watch.after == ring)
            break;
    }
    pthread_mutex_unlock(&ring_lock);
}

static void receive_letters(void)
{
    struct position got;
    while (ompi_try_receive(&got, sizeof got, MPI_ANY_SOURCE, TAG_WATCH, MPI_COMM_WORLD))
        hear_on_its_team(&got);
}

/* One team a poll, so that the cost does not grow with the communicators. */
static void check_next_team(void)
{
    pthread_mutex_lock(&ring_lock);
    struct team *team = ring;
    if (team)
        ring = team->watch.after;
    bool is_ours = team && team->watch.passed && ompi_retain_if_alive(team->comm);
    pthread_mutex_unlock(&ring_lock);
    if (is_ours) {
        receive_hello(team);
        compare(team);
        ompi_release(team->comm);
    }
}

void watch_poll(void)
{
    uint64_t now = coarse_ns();
    if (now < next_poll || pthread_mutex_trylock(&mail_lock) != 0)
        return;
    next_poll = now + POLL_INTERVAL;
    int initialized;
    PMPI_Initialized(&initialized);
    if (initialized) {
        free_sent_letters();
        receive_letters();
        check_next_team();
    }
    pthread_mutex_unlock(&mail_lock);
}

/* The watchdog, which ends the waits that stock Open MPI would not have had.
 *
 * A rank chooses with no message whether a call is a step of ours or is passed to the next
 * provider. If the ranks' arguments differ, one may wait in a step that another has passed. So a
 * rank that waits long sends its position to the next rank in the communicator, which compares it
 * with its own from the progress engine. Somewhere around that ring a waiting rank has a passing
 * one next to it. That one may be stuck inside Open MPI, where no error can be returned, so it
 * aborts the job.
 *
 * A message that comes after its communicator was freed would corrupt the next one with that
 * number. So they travel on MPI_COMM_WORLD, but for a hello that the talks wait for, which tells
 * the neighbour what the sender calls the team. */

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "team.h"

#define POLL_INTERVAL (10 * MS)
/* MPI_Finalize usually ends sooner, and a pong could then find its connection closed. */
#define QUIET_IN_FINALIZE (1000 * MS)

/* A message on MPI_COMM_WORLD that is being sent, or has come and is not yet dealt with. */
struct letter {
    struct letter *next;
    struct position position;
    bool outgoing;
    MPI_Request request;
};

/* A process's steps on all the teams where a certain rank of the world is its neighbour. */
struct tally {
    _Atomic uint64_t as_next, as_previous;
};

static struct tally *_Atomic tallies;
static _Atomic uint64_t team_count, ping_count, last_pong, next_poll;
static atomic_bool has_failed;
static _Thread_local const struct team *held;

/* Guards the letters and what teams have heard. It is only ever tried, since each test of a
 * request runs the progress engine, and so this file, again. */
static pthread_mutex_t mail_lock = PTHREAD_MUTEX_INITIALIZER;
static struct letter *letters;

/* Never held while Open MPI runs, which may free a communicator. */
static pthread_mutex_t ring_lock = PTHREAD_MUTEX_INITIALIZER;
static struct team *ring;

void watch_init(int world_size)
{
    tallies = allocate((size_t)world_size * sizeof *tallies);
}

void watch_add(struct team *team, int previous, int next)
{
    struct watch *watch = &team->watch;
    watch->previous = previous;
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
    tallies[watch->previous].as_previous++;
    return (struct position){.kind = WAITING_IN,
                             .collective = collective,
                             .from = world_rank,
                             .to = watch->next,
                             .team = watch->name,
                             .step = ++watch->steps,
                             .passed = watch->passed,
                             .tally = ++tallies[watch->next].as_next};
}

void watch_note_failure(void)
{
    has_failed = true;
}

static void abort_for(const struct position *theirs, const char *ours)
{
    fprintf(stderr,
            "wiresum: ranks %d and %d of MPI_COMM_WORLD made different calls: rank %d is in an "
            "offloaded %s, and rank %d %s\n",
            theirs->from, theirs->to, theirs->from, collective_name(theirs->collective), theirs->to,
            ours);
    ompi_abort(MPI_ERR_OTHER);
}

static void compare(const struct team *team)
{
    const struct watch *watch = &team->watch;
    /* In this order, as another thread may be making calls. */
    if (watch->passed > watch->heard.passed && watch->steps < watch->heard.step && !team->error)
        abort_for(&watch->heard, "made a call there that is not; compare their counts, types and "
                                 "operations");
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

static struct letter *add_letter(struct position position)
{
    struct letter *letter = allocate(sizeof *letter);
    *letter = (struct letter){.next = letters, .position = position};
    return letters = letter;
}

static void post(struct letter *letter)
{
    letter->outgoing = true;
    if (ompi_isend(&letter->position, sizeof letter->position, letter->position.to, TAG_WATCH,
                   MPI_COMM_WORLD, &letter->request))
        letter->request = MPI_REQUEST_NULL;
}

static bool try_to_send(struct position position)
{
    if (pthread_mutex_trylock(&mail_lock) != 0)
        return false;
    post(add_letter(position));
    pthread_mutex_unlock(&mail_lock);
    return true;
}

/* Ranks learn of a failure at different calls, so their tallies differ from then on. */
bool watch_report(struct position position)
{
    if (has_failed)
        position.tally = 0;
    return try_to_send(position);
}

uint64_t watch_ping(struct position position)
{
    position.kind = PING;
    position.tally = ++ping_count;
    return try_to_send(position) ? position.tally : 0;
}

bool watch_has_pong(uint64_t ping)
{
    return ping && last_pong >= ping;
}

void watch_hold(const struct team *team)
{
    held = team;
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
    while (ompi_try_receive(&got, sizeof got, MPI_ANY_SOURCE, TAG_WATCH, MPI_COMM_WORLD)) {
        if (got.kind == WAITING_IN)
            hear_on_its_team(&got);
        if (got.kind != PONG)
            add_letter(got);
        else if (got.tally > last_pong)
            last_pong = got.tally;
    }
}

/* Whether this thread is in the call that a ping is about, or in one before it. */
static bool waits_with(const struct position *ping)
{
    return held && held->watch.heard.team == ping->team && held->watch.steps <= ping->step;
}

/* Returns whether the letter is done with. `finalized_for` is 0 before MPI_Finalize. */
static bool deal_with(struct letter *letter, uint64_t finalized_for)
{
    struct position *position = &letter->position;
    int sent = 0;
    if (letter->outgoing)
        return ompi_test(&letter->request, &sent) || sent;
    if (position->kind == WAITING_IN) {
        if (has_failed || (tallies ? tallies[position->from].as_previous : 0) >= position->tally)
            return true;
        if (finalized_for)
            abort_for(position, "has reached MPI_Finalize without it");
    } else if (!waits_with(position) && (!finalized_for || finalized_for > QUIET_IN_FINALIZE)) {
        *position = (struct position){.kind = PONG, .to = position->from, .tally = position->tally};
        post(letter);
    }
    return false;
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
    static uint64_t finalized_at;
    uint64_t now = coarse_ns();
    if (now < next_poll || pthread_mutex_trylock(&mail_lock) != 0)
        return;
    next_poll = now + POLL_INTERVAL;
    int initialized;
    PMPI_Initialized(&initialized);
    if (initialized) {
        if (!finalized_at && ompi_is_finalized())
            finalized_at = now - 1;
        check_next_team();
        /* Before the new ones, so that only a rank that stays in MPI answers a ping. */
        for (struct letter **link = &letters, *letter; (letter = *link);) {
            if (deal_with(letter, finalized_at ? now - finalized_at : 0)) {
                *link = letter->next;
                free(letter);
            } else {
                link = &letter->next;
            }
        }
        receive_letters();
    }
    pthread_mutex_unlock(&mail_lock);
}

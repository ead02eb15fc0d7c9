/* The talks by which a team's ranks all join a job, or all go without.
 *
 * They vote on whether to try, learn each other's hosts, and then vote again and again on how the
 * leaders' joins are going. So one rank's refusal ends the others' wait at once, and patience is
 * counted in rounds, which do not pass while a rank computes. */

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "team.h"

#define ROUND_TIME (10 * MS)
enum { MAX_ROUNDS = 200, REASON_BYTES = 512 };
/* A process is in this many jobs at most, so that one program cannot fill a switch. */
enum { MAX_JOBS = 16 };
/* A join costs as much as hundreds of calls. Once a process has made this many that did not pay
 * off, a team must first show that it makes many calls. */
enum { JOINS_ON_TRUST = 64 };

/* Each field of the outcome is the largest of the ranks'. */
struct ballot {
    int64_t not_now, never, still_joining, warned, has_rank_0, name;
    /* Of the ranks with a reason to give, that with the most telling one speaks. */
    int64_t speaker;
};

static const struct shape BALLOT = {sizeof(struct ballot) / 8, WIRESUM_I64, WIRESUM_MAX};

struct talks {
    enum { WHETHER, WHERE, JOINING } topic;
    int round;
    uint64_t round_ends;
    bool holds_job;
    int64_t speaker;

    /* The library's join blocks, and heartbeats must start as soon as it ends, so it has a thread.
     */
    pthread_t thread;
    bool has_thread;
    atomic_bool cancelled, ended;
    wiresum_options options;
    char job[32];
    wiresum_group *group;
    char reason[REASON_BYTES];
    bool blames_others;
};

static atomic_int jobs, trust = JOINS_ON_TRUST;
static atomic_bool warned, unreachable;
static char unsaid[REASON_BYTES];
static pthread_mutex_t joined_lock = PTHREAD_MUTEX_INITIALIZER;
static struct team *joined;

static int keep_waiting(void *talks)
{
    return !((struct talks *)talks)->cancelled;
}

static void *join(void *argument)
{
    struct talks *talks = argument;
    if (wiresum_join(&talks->options, &talks->group) != WIRESUM_OK) {
        snprintf(talks->reason, sizeof talks->reason, "%s", wiresum_error());
        talks->blames_others = wiresum_error_rank() >= 0;
    }
    talks->ended = true;
    return NULL;
}

static void start_join(struct talks *talks, int member, int members)
{
    talks->options = (wiresum_options)WIRESUM_OPTIONS_INIT;
    talks->options.job = talks->job;
    talks->options.rank = member;
    talks->options.world_size = members;
    talks->options.keep_waiting = keep_waiting;
    talks->options.context = talks;
    int error = pthread_create(&talks->thread, NULL, join, talks);
    talks->has_thread = !error;
    if (error)
        snprintf(talks->reason, sizeof talks->reason, "cannot start a thread: %s", strerror(error));
}

static void end_join(struct talks *talks)
{
    talks->cancelled = true;
    if (talks->has_thread)
        pthread_join(talks->thread, NULL);
    talks->has_thread = false;
}

struct task *setup_new(struct team *team, struct position position)
{
    struct task *task = task_new(team, position, BALLOT, NULL, NULL);
    task->talks = allocate(sizeof *task->talks);
    return task;
}

void setup_free(struct talks *talks)
{
    if (!talks)
        return;
    end_join(talks);
    wiresum_leave(talks->group);
    jobs -= talks->holds_job;
    free(talks);
}

static void vote_on_trying(const struct team *team, struct talks *talks, struct ballot *ballot)
{
    const char *address = getenv("WIRESUM_SWITCH");
    if (!address || !*address)
        strcpy(talks->reason,
               "WIRESUM_SWITCH is not set; pass it on with mpirun -x WIRESUM_SWITCH");
    ballot->never = unreachable || *talks->reason;
    talks->holds_job = true;
    ballot->not_now = ++jobs > MAX_JOBS || (trust <= 0 && !team->retry_interval);
    if (team->rank == 0) {
        uint64_t name = now_ns();
        if (getrandom(&name, sizeof name, GRND_NONBLOCK) < 0)
            name ^= (uint64_t)own_seat().host;
        ballot->name = (int64_t)(name >> 1);
    }
}

bool setup_is_ready(struct task *task)
{
    struct team *team = task->team;
    struct talks *talks = task->talks;
    if (talks->topic == WHERE)
        return true;
    if (talks->topic == WHETHER && !watch_has_greeted(team))
        return false;
    if (talks->has_thread && !talks->ended && now_ns() < talks->round_ends)
        return false;
    struct ballot *ballot = task_load(task, BALLOT, NULL);
    if (talks->topic == WHETHER)
        vote_on_trying(team, talks, ballot);
    else if (talks->ended || talks->round == MAX_ROUNDS)
        end_join(talks);
    ballot->warned = warned;
    ballot->has_rank_0 = world_rank == 0;
    ballot->still_joining = talks->has_thread;
    if (!talks->has_thread && *talks->reason)
        ballot->speaker = (int64_t)!talks->blames_others << 32 | (team->size - team->rank);
    talks->speaker = ballot->speaker;
    return true;
}

static void warn(const char *reason)
{
    if (!warned)
        fprintf(stderr, "wiresum: running without the switch, because on rank %d: %s\n", world_rank,
                reason);
}

/* The parts of a split would each warn. So those without the world's rank 0 keep their reason
 * until the end, by when they have usually heard that the warning was given. */
static void go_without(struct team *team, const struct talks *talks, const struct ballot *outcome)
{
    team->may_retry = !outcome->never && talks->round < MAX_ROUNDS;
    warned = warned || outcome->warned;
    if (!outcome->speaker)
        return;
    if (outcome->speaker == talks->speaker && outcome->has_rank_0)
        warn(talks->reason);
    else if (outcome->speaker == talks->speaker)
        strcpy(unsaid, talks->reason);
    warned = warned || outcome->has_rank_0;
    trust = 0;
    if (talks->round == MAX_ROUNDS)
        unreachable = true;
}

static void adopt_job(struct team *team, struct talks *talks)
{
    team->group = talks->group;
    team->tree = host_tree(team);
    team->joined = true;
    talks->group = NULL;
    talks->holds_job = false;
    pthread_mutex_lock(&joined_lock);
    team->next_joined = joined;
    joined = team;
    pthread_mutex_unlock(&joined_lock);
}

/* Each rank fills its own seat and leaves the others zero. */
static void ask_for_seats(struct task *task)
{
    struct shape all = {(uint64_t)task->team->size * sizeof(struct seat) / 8, WIRESUM_U64,
                        WIRESUM_BIT_OR};
    struct seat *seats = task_load(task, all, NULL);
    seats[task->team->rank] = own_seat();
}

static void take_seats(struct task *task)
{
    struct team *team = task->team;
    size_t bytes = numbers_bytes(task->shape);
    free(team->seats);
    team->seats = memcpy(allocate(bytes), task_result(task), bytes);
    int member = choose_leaders(team);
    if (member != NOBODY)
        start_join(task->talks, member, team->members);
}

bool setup_continues(struct task *task)
{
    struct talks *talks = task->talks;
    const struct ballot *outcome = task_result(task);
    if (talks->topic == WHERE) {
        take_seats(task);
        talks->topic = JOINING;
    } else if (outcome->never || outcome->not_now || outcome->speaker) {
        go_without(task->team, talks, outcome);
        return false;
    } else if (talks->topic == WHETHER) {
        snprintf(talks->job, sizeof talks->job, "mpi-%016" PRIx64, outcome->name);
        if (trust > 0)
            trust--;
        talks->topic = WHERE;
        ask_for_seats(task);
    } else if (!outcome->still_joining) {
        adopt_job(task->team, talks);
        return false;
    } else {
        talks->round++;
    }
    talks->round_ends = now_ns() + ROUND_TIME;
    task->stage = WAITING;
    return true;
}

void setup_reward(void)
{
    if (trust < JOINS_ON_TRUST)
        trust++;
}

void setup_leave(struct team *team)
{
    if (!team->joined)
        return;
    pthread_mutex_lock(&joined_lock);
    struct team **link = &joined;
    while (*link != team)
        link = &(*link)->next_joined;
    *link = team->next_joined;
    pthread_mutex_unlock(&joined_lock);
    wiresum_leave(team->group);
    team->group = NULL;
    team->joined = false;
    jobs--;
}

void setup_finish(void)
{
    if (*unsaid)
        warn(unsaid);
    /* A program need not free its communicators. */
    while (joined)
        setup_leave(joined);
}

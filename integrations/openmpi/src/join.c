/* The negotiation by which a communicator's ranks all join a job, or all fall back.
 *
 * They vote on whether to try, learn each other's nodes, and then vote again and again on how the
 * node leaders' joins are going. So one rank's refusal ends the others' wait at once, and the
 * timeout is counted in rounds, which do not pass while a rank computes. */

#include "coll_wiresum.h"

#include <inttypes.h>
#include <sys/random.h>

#define ROUND_TIME (10 * MS)
enum { MAX_ROUNDS = 200, REASON_BYTES = 512 };
/* A process is in this many jobs at most, so that one program cannot fill a switch. */
enum { MAX_JOBS = 16 };
/* A join costs as much as hundreds of calls. Once a process has made this many that did not pay
 * off, a communicator must first show that it makes many calls. */
enum { MAX_JOIN_CREDITS = 64 };

/* More than the library allows, so that it refuses a name that was cut. */
enum { USER_BYTES = 128 };

/* Each word of the outcome is the largest of the ranks'. */
struct vote {
    uint64_t not_now, never, still_joining, warned, has_rank_0;
    /* Of the ranks with a reason to give, that with the most telling one prints it. */
    uint64_t reporter;
    /* From the node leaders that have joined. */
    uint64_t capability;
    /* From rank 0 alone, since login names may differ between nodes. */
    uint64_t name;
    char user[USER_BYTES];
};

static const struct signature VOTE = {
    .count = sizeof(struct vote) / 8, .type = WIRESUM_U64, .op = WIRESUM_MAX};

struct negotiation {
    enum { PREPARE, EXCHANGE_PROCS, JOINING } phase;
    int round;
    uint64_t round_ends;
    bool holds_job;
    uint64_t reporter;

    /* The library's join blocks, and heartbeats must start once it ends, so it has a thread. */
    pthread_t thread;
    bool has_thread;
    atomic_bool cancelled, ended;
    wiresum_options options;
    char job[32], user[USER_BYTES];
    wiresum_group *group;
    char reason[REASON_BYTES];
    bool blames_others;
};

static atomic_int jobs, join_credits = MAX_JOIN_CREDITS;
static atomic_bool warned, unreachable;
static char deferred_warning[REASON_BYTES];
static pthread_mutex_t joined_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, comm_state) joined;

static int keep_waiting(void *negotiation)
{
    return !((struct negotiation *)negotiation)->cancelled;
}

static void *join(void *argument)
{
    struct negotiation *negotiation = argument;
    if (wiresum_join(&negotiation->options, &negotiation->group) != WIRESUM_OK) {
        snprintf(negotiation->reason, sizeof negotiation->reason, "%s", wiresum_error());
        negotiation->blames_others = wiresum_error_rank() >= 0;
    }
    negotiation->ended = true;
    return NULL;
}

static void start_join(struct negotiation *negotiation, int leader, int leader_count)
{
    negotiation->options = (wiresum_options)WIRESUM_OPTIONS_INIT;
    negotiation->options.job = negotiation->job;
    negotiation->options.user = negotiation->user;
    negotiation->options.rank = leader;
    negotiation->options.world_size = leader_count;
    negotiation->options.keep_waiting = keep_waiting;
    negotiation->options.context = negotiation;
    int error = pthread_create(&negotiation->thread, NULL, join, negotiation);
    negotiation->has_thread = !error;
    if (error)
        snprintf(negotiation->reason, sizeof negotiation->reason, "cannot start a thread: %s",
                 strerror(error));
}

static void end_join(struct negotiation *negotiation)
{
    negotiation->cancelled = true;
    if (negotiation->has_thread)
        pthread_join(negotiation->thread, NULL);
    negotiation->has_thread = false;
}

struct request *negotiation_new(comm_state *state, struct position position)
{
    struct request *request = request_new(state, position, VOTE, NULL, NULL);
    request->negotiation = allocate(sizeof *request->negotiation);
    return request;
}

void negotiation_free(struct negotiation *negotiation)
{
    if (!negotiation)
        return;
    end_join(negotiation);
    wiresum_leave(negotiation->group);
    jobs -= negotiation->holds_job;
    free(negotiation);
}

/* Such a switch holds one job, and gives way to the next. Only a communicator of all ranks can
 * know that no other has it, and the library asks for the same rank 0 as the world's. */
static bool is_switchml(void)
{
    const char *protocol = getenv("WIRESUM_PROTOCOL");
    return protocol && !strcmp(protocol, "switchml");
}

static enum capability capability_of(const wiresum_group *group)
{
    if (is_switchml())
        return ADDS_WORDS;
    if (!wiresum_combines_floats_in_switch(group))
        return NO_FLOAT_ARITHMETIC;
    return strcmp(wiresum_engine(group), "xdp") ? REDUCES_ALL : SLOW_FLOAT_ARITHMETIC;
}

static void vote_on_joining(const comm_state *state, struct negotiation *negotiation,
                            struct vote *vote)
{
    const char *address = getenv("WIRESUM_SWITCH");
    if (!address || !*address)
        strcpy(negotiation->reason,
               "WIRESUM_SWITCH is not set; pass it on with mpirun -x WIRESUM_SWITCH");
    bool is_like_world = state->size == world_size && (state->rank == 0) == (world_rank == 0);
    vote->never = unreachable || *negotiation->reason || (is_switchml() && !is_like_world);
    negotiation->holds_job = true;
    vote->not_now =
        ++jobs > (is_switchml() ? 1 : MAX_JOBS) || (join_credits <= 0 && !state->retry_interval);
    if (state->rank == 0) {
        uint64_t name = now_ns();
        if (getrandom(&name, sizeof name, GRND_NONBLOCK) < 0)
            name ^= (uint64_t)local_proc().node;
        vote->name = name;
        snprintf(vote->user, sizeof vote->user, "%s", wiresum_default_user());
    }
}

bool negotiation_is_ready(struct request *request)
{
    comm_state *state = request->state;
    struct negotiation *negotiation = request->negotiation;
    if (negotiation->phase == EXCHANGE_PROCS)
        return true;
    if (negotiation->phase == PREPARE && !watchdog_handshake_done(state))
        return false;
    if (negotiation->has_thread && !negotiation->ended && now_ns() < negotiation->round_ends)
        return false;
    struct vote *vote = request_load(request, VOTE, NULL);
    if (negotiation->phase == PREPARE)
        vote_on_joining(state, negotiation, vote);
    else if (negotiation->ended || negotiation->round == MAX_ROUNDS)
        end_join(negotiation);
    vote->warned = warned;
    vote->has_rank_0 = world_rank == 0;
    vote->still_joining = negotiation->has_thread;
    if (!negotiation->has_thread && *negotiation->reason)
        vote->reporter =
            (uint64_t)!negotiation->blames_others << 32 | (uint64_t)(state->size - state->rank);
    if (!negotiation->has_thread && negotiation->group)
        vote->capability = capability_of(negotiation->group);
    negotiation->reporter = vote->reporter;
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
static void decline(comm_state *state, const struct negotiation *negotiation,
                    const struct vote *outcome)
{
    state->may_retry = !outcome->never && negotiation->round < MAX_ROUNDS;
    warned = warned || outcome->warned;
    if (!outcome->reporter)
        return;
    if (outcome->reporter == negotiation->reporter && outcome->has_rank_0)
        warn(negotiation->reason);
    else if (outcome->reporter == negotiation->reporter)
        strcpy(deferred_warning, negotiation->reason);
    warned = warned || outcome->has_rank_0;
    join_credits = 0;
    if (negotiation->round == MAX_ROUNDS)
        unreachable = true;
}

static void adopt_job(comm_state *state, struct negotiation *negotiation)
{
    state->group = negotiation->group;
    state->tree = node_tree(state);
    state->joined = true;
    negotiation->group = NULL;
    negotiation->holds_job = false;
    pthread_mutex_lock(&joined_lock);
    LIST_INSERT_HEAD(&joined, state, in_joined);
    pthread_mutex_unlock(&joined_lock);
}

/* Each rank fills its own entry and leaves the others zero. */
static void start_proc_exchange(struct request *request)
{
    struct signature all = {.count = (uint64_t)request->state->size * sizeof(struct proc) / 8,
                            .type = WIRESUM_U64,
                            .op = WIRESUM_BIT_OR};
    struct proc *procs = request_load(request, all, NULL);
    procs[request->state->rank] = local_proc();
}

static void finish_proc_exchange(struct request *request)
{
    comm_state *state = request->state;
    size_t bytes = signature_bytes(request->signature);
    free(state->procs);
    state->procs = memcpy(allocate(bytes), request_result(request), bytes);
    int leader = elect_node_leaders(state);
    if (leader != NO_RANK)
        start_join(request->negotiation, leader, state->leader_count);
}

bool negotiation_continues(struct request *request)
{
    struct negotiation *negotiation = request->negotiation;
    const struct vote *outcome = request_result(request);
    if (negotiation->phase == EXCHANGE_PROCS) {
        finish_proc_exchange(request);
        negotiation->phase = JOINING;
    } else if (outcome->never || outcome->not_now || outcome->reporter) {
        decline(request->state, negotiation, outcome);
        return false;
    } else if (negotiation->phase == PREPARE) {
        snprintf(negotiation->job, sizeof negotiation->job, "mpi-%016" PRIx64, outcome->name);
        memcpy(negotiation->user, outcome->user, USER_BYTES);
        /* A SwitchML job that follows another waits until that one counts as idle. */
        if (join_credits > 0)
            join_credits = is_switchml() ? 0 : join_credits - 1;
        negotiation->phase = EXCHANGE_PROCS;
        start_proc_exchange(request);
    } else if (!outcome->still_joining) {
        request->state->capability = (enum capability)outcome->capability;
        adopt_job(request->state, negotiation);
        return false;
    } else {
        negotiation->round++;
    }
    negotiation->round_ends = now_ns() + ROUND_TIME;
    request->stage = WAITING;
    return true;
}

void return_join_credit(void)
{
    if (join_credits < MAX_JOIN_CREDITS)
        join_credits++;
}

void leave_job(comm_state *state)
{
    if (!state->joined)
        return;
    pthread_mutex_lock(&joined_lock);
    LIST_REMOVE(state, in_joined);
    pthread_mutex_unlock(&joined_lock);
    wiresum_leave(state->group);
    state->group = NULL;
    state->joined = false;
    jobs--;
}

void leave_all_jobs(void)
{
    if (*deferred_warning)
        warn(deferred_warning);
    /* A program need not free its communicators. */
    while (!LIST_EMPTY(&joined))
        leave_job(LIST_FIRST(&joined));
}

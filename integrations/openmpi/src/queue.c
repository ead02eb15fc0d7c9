/* Each team's tasks in the order of the program's calls, moved by Open MPI's progress engine. */

#include <pthread.h>
#include <sched.h>

#include "team.h"

/* How long a task is the first before the watchdog hears of it. */
#define SLOW (100 * MS)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* Threads that wait for the lock. One that polls would otherwise keep it from them. */
static atomic_int waiting;
static struct team *_Atomic busy;

void queue_lock(void)
{
    waiting++;
    pthread_mutex_lock(&lock);
    waiting--;
}

void queue_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

static void advance_talks(struct task *task)
{
    while (task->stage != WAITING || setup_is_ready(task)) {
        task_advance(task, DONE);
        if (task->stage != DONE || !setup_continues(task))
            return;
    }
}

static void report_if_slow(struct task *task)
{
    if (!task->report_at)
        task->report_at = coarse_ns() + SLOW;
    else if (coarse_ns() >= task->report_at && watch_report(task->position))
        task->report_at = UINT64_MAX;
}

static void advance(struct team *team)
{
    struct task *task = team->first;
    for (; task && !team->error; task = task->next) {
        if (task->talks)
            advance_talks(task);
        else
            task_advance(task, DONE);
        if (task->stage != DONE)
            break;
    }
    if (team->error)
        for (task = team->first; task; task = task->next)
            task_abandon(task);
}

/* Moves the tasks that are done to the end of a list, and returns how many. */
static int collect(struct team *team, struct task ***end)
{
    int count = 0;
    for (; team->first && team->first->stage == DONE; count++) {
        struct task *task = team->first;
        team->first = task->next;
        if (!task->talks && !task->is_placeholder)
            count_call(task->position.collective, true);
        task->next = NULL;
        **end = task;
        *end = &task->next;
    }
    return count;
}

/* Runs without the lock, since the end of a request may be the end of its communicator. */
static int complete(struct task *task)
{
    int count = 0;
    for (struct task *next; task; task = next, count++) {
        next = task->next;
        if (task->talks)
            task_free(task);
        else if (task->request != MPI_REQUEST_NULL)
            ompi_complete(task->request);
        else if (task->is_placeholder)
            task_free_with_comm(task);
        else
            task->finished = true;
    }
    return count;
}

static int advance_all_and_unlock(void)
{
    struct task *done = NULL, **end = &done;
    struct team *still_busy = NULL;
    for (struct team *team = busy, *next; team; team = next) {
        next = team->next_busy;
        advance(team);
        int collected = collect(team, &end);
        if (team->first) {
            report_if_slow(team->first);
            team->next_busy = still_busy;
            still_busy = team;
        }
        /* Last, because once it is 0 a caller may use the group, or free the team. */
        if (collected)
            team->queued -= collected;
    }
    busy = still_busy;
    queue_unlock();
    return complete(done);
}

void queue_add(struct task *task)
{
    struct team *team = task->team;
    queue_lock();
    if (team->first) {
        team->last->next = task;
    } else {
        team->first = task;
        team->next_busy = busy;
        busy = team;
    }
    team->last = task;
    team->queued++;
    /* Tasks overlap only where there is no tree. There this hands the rank's part to the library,
     * however many tasks are ahead. */
    if (!task->talks)
        task_advance(task, UPSTREAM);
    advance_all_and_unlock();
}

/* Testing a request runs the engine again, and so this, which then finds the lock taken. */
int queue_progress(void)
{
    if (!busy || waiting || pthread_mutex_trylock(&lock) != 0)
        return 0;
    return advance_all_and_unlock();
}

void queue_idle(void)
{
    opal_progress();
    sched_yield();
}

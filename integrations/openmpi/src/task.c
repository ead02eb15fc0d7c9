/* One reduction's way up a team's tree, through the switch if the root has one, and down again. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "team.h"

#define CHECK_INTERVAL (100 * MS)

enum { OURS, RESULT, FIRST_CHILD };

static struct message *message(const struct task *task, int index)
{
    return (struct message *)(task->messages + (size_t)index * task->message_bytes);
}

void *task_result(const struct task *task)
{
    return message(task, RESULT)->data;
}

void *task_load(struct task *task, struct shape shape, const void *in)
{
    size_t bytes = numbers_bytes(shape);
    size_t room = bytes > MPI_MAX_ERROR_STRING ? bytes : MPI_MAX_ERROR_STRING;
    task->shape = shape;
    task->stage = WAITING;
    task->message_bytes = sizeof(struct message) + (room + 7) / 8 * 8;
    free(task->messages);
    size_t count = FIRST_CHILD + (size_t)task->team->tree.child_count;
    task->messages = allocate(count * task->message_bytes);
    message(task, OURS)->shape = message(task, RESULT)->shape = shape;
    message(task, OURS)->passed = message(task, RESULT)->passed = task->position.passed;
    if (in)
        memcpy(message(task, OURS)->data, in, bytes);
    return message(task, OURS)->data;
}

struct task *task_new(struct team *team, struct position position, struct shape shape,
                      const void *in, void *out)
{
    struct task *task = allocate(sizeof *task);
    task->team = team;
    task->position = position;
    task->out = out;
    task->request = MPI_REQUEST_NULL;
    task_load(task, shape, in);
    return task;
}

void task_free(struct task *task)
{
    setup_free(task->talks);
    free(task->messages);
    free(task);
}

void task_free_with_comm(struct task *task)
{
    MPI_Comm comm = task->team->comm;
    task_free(task);
    ompi_release(comm);
}

/* A rank that has passed on a call which the others offloaded must not add its next one to it. */
int start_on_switch(struct team *team, struct shape shape, uint64_t passed, const void *in,
                    uint64_t *ticket)
{
    int status = passed ? wiresum_assert_same(team->group, passed) : WIRESUM_OK;
    if (status != WIRESUM_OK)
        return status;
    return wiresum_start_allreduce(team->group, in, shape.count, shape.type, shape.op, ticket);
}

static void note_post(struct task *task, int peer, int error)
{
    if (error)
        fail_with(task->team, peer, "Open MPI could not start a message between two ranks");
    else
        task->peers[task->posted++] = peer;
}

static void post_send(struct task *task, int index, int to)
{
    size_t bytes = sizeof(struct message) + numbers_bytes(task->shape);
    MPI_Request *request = &task->transfers[task->posted];
    note_post(task, to,
              ompi_isend(message(task, index), bytes, to, TAG_TREE, task->team->comm, request));
}

static void post_receive(struct task *task, int index, int from)
{
    MPI_Request *request = &task->transfers[task->posted];
    note_post(task, from,
              ompi_irecv(message(task, index), task->message_bytes, from, TAG_TREE,
                         task->team->comm, request));
}

/* The library's own, which it has checked by now. */
static double timeout_seconds(void)
{
    const char *text = getenv("WIRESUM_TIMEOUT");
    return text && atof(text) > 0 ? atof(text) : 30;
}

/* The switch hears only from leaders, so the ranks of a host must watch each other. */
static void check_on(struct task *task, int peer)
{
    enum health health = health_of(task->team, peer);
    task->stops = health == STOPPED ? task->stops + 1 : 0;
    if (health == DEAD)
        fail_for_neighbour(task->team, peer, "has died");
    else if (task->stops * (CHECK_INTERVAL / 1e9) > timeout_seconds())
        fail_for_neighbour(task->team, peer, "has been stopped for longer than the timeout");
}

/* Whether the next transfer has ended. */
static bool next_has_ended(struct task *task)
{
    int ended = 0, peer = task->peers[task->completed];
    int error = ompi_test(&task->transfers[task->completed], &ended);
    if (error) {
        fail_with(task->team, NOBODY,
                  "a message between two ranks failed, as if they made different calls");
    } else if (ended) {
        task->completed++;
        task->next_check = 0;
        task->stops = 0;
    } else if (now_ns() >= task->next_check) {
        if (task->next_check)
            check_on(task, peer);
        task->next_check = now_ns() + CHECK_INTERVAL;
    }
    return ended && !error;
}

static bool all_have_ended(struct task *task)
{
    while (task->completed < task->posted)
        if (!next_has_ended(task))
            return false;
    return true;
}

static bool is_sound(struct task *task, int index, int sender)
{
    struct message *received = message(task, index);
    if (!memcmp(&received->shape, &task->shape, sizeof task->shape) &&
        received->passed == task->position.passed)
        return true;
    if (received->shape.type) {
        snprintf(received->data, MPI_MAX_ERROR_STRING,
                 "ranks %d and %d of a communicator made different calls", task->team->rank,
                 sender);
        sender = NOBODY;
    }
    fail_with(task->team, sender, received->data);
    return false;
}

static bool start_gathering(struct task *task, const struct tree *tree)
{
    task->posted = task->completed = 0;
    for (int i = 0; i < tree->child_count; i++)
        post_receive(task, FIRST_CHILD + i, tree->children[i]);
    return true;
}

/* Folds the children's parts in rank order, and passes the total on. */
static bool finish_gathering(struct task *task, const struct tree *tree)
{
    struct shape shape = task->shape;
    wiresum_group *group = task->team->group;
    void *total = message(task, OURS)->data;
    for (int i = task->completed; i < tree->child_count; i++) {
        if (!next_has_ended(task) || !is_sound(task, FIRST_CHILD + i, tree->children[i]))
            return false;
        numbers_fold(shape, total, message(task, FIRST_CHILD + i)->data);
    }
    task->posted = task->completed = 0;
    if (tree->parent != NOBODY) {
        post_receive(task, RESULT, tree->parent);
        post_send(task, OURS, tree->parent);
    } else if (!group) {
        memcpy(task_result(task), total, numbers_bytes(shape));
    } else if (start_on_switch(task->team, shape, task->position.passed, total, &task->ticket)) {
        fail_for_switch(task->team);
    }
    return true;
}

static bool has_result(struct task *task, const struct tree *tree)
{
    if (tree->parent != NOBODY) {
        /* A parent that has failed will not take our part, so look at its answer first. */
        bool answered = task->completed > 0 || next_has_ended(task);
        return answered && is_sound(task, RESULT, tree->parent) && all_have_ended(task);
    }
    if (!task->team->group)
        return true;
    int status = wiresum_wait(task->team->group, task->ticket, task_result(task), 0);
    if (status < 0)
        fail_for_switch(task->team);
    return status == WIRESUM_OK;
}

static bool start_scattering(struct task *task, const struct tree *tree)
{
    if (!has_result(task, tree))
        return false;
    task->posted = task->completed = 0;
    /* The last child has the most ranks below it. */
    for (int i = tree->child_count - 1; i >= 0; i--)
        post_send(task, RESULT, tree->children[i]);
    if (task->out)
        memcpy(task->out, task_result(task), numbers_bytes(task->shape));
    return true;
}

static bool finish_scattering(struct task *task, const struct tree *tree)
{
    (void)tree;
    return all_have_ended(task);
}

void task_advance(struct task *task, enum stage limit)
{
    static bool (*const leave[])(struct task *, const struct tree *) = {
        [WAITING] = start_gathering,
        [GATHERING] = finish_gathering,
        [UPSTREAM] = start_scattering,
        [SCATTERING] = finish_scattering,
    };
    struct team *team = task->team;
    while (task->stage < limit && !team->error && leave[task->stage](task, &team->tree))
        task->stage++;
}

void task_abandon(struct task *task)
{
    if (task->stage < SCATTERING)
        task->error = task->team->error;
    for (; task->completed < task->posted; task->completed++) {
        MPI_Request *transfer = &task->transfers[task->completed];
        if (*transfer != MPI_REQUEST_NULL) {
            ompi_give_up(transfer);
            /* Open MPI may go on using the memory, so it is never freed. */
            task->messages = NULL;
        }
    }
    task->stage = DONE;
}

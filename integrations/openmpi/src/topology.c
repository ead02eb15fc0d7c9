/* Which ranks share a node, and the trees that join them. */

#include "coll_wiresum.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

bool spans_nodes(MPI_Comm comm)
{
    MPI_Group group;
    PMPI_Comm_group(comm, &group);
    bool spans = ompi_group_have_remote_peers(group);
    PMPI_Group_free(&group);
    return spans;
}

int next_world_rank(const comm_state *state)
{
    MPI_Group group, world;
    PMPI_Comm_group(state->comm, &group);
    PMPI_Comm_group(MPI_COMM_WORLD, &world);
    int next = (state->rank + 1) % state->size, found = next;
    /* Each translation searches the world, whose duplicates share its group. */
    for (int rank = 0, in_world; group != world && rank < state->size && found != NO_RANK; rank++) {
        PMPI_Group_translate_ranks(group, 1, &rank, world, &in_world);
        found = in_world == MPI_UNDEFINED ? NO_RANK : rank == next ? in_world : found;
    }
    PMPI_Group_free(&group);
    PMPI_Group_free(&world);
    return found;
}

/* Process ids mean the same only under one kernel and in one namespace. */
struct proc local_proc(void)
{
    struct {
        char name[256], boot[64], namespace[64];
    } node = {0};
    gethostname(node.name, sizeof node.name - 1);
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    bool known = file && fgets(node.boot, sizeof node.boot, file) &&
                 readlink("/proc/self/ns/pid", node.namespace, sizeof node.namespace) > 0;
    if (file)
        fclose(file);
    /* FNV-1a. */
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t i = 0; i < sizeof node; i++)
        hash = (hash ^ ((unsigned char *)&node)[i]) * 0x100000001b3;
    return (struct proc){(int64_t)hash, known ? getpid() : 0, world_rank};
}

struct tree binomial_tree(const int *ranks, int count, int index)
{
    struct tree tree = {.parent = NO_RANK};
    int parent = index & (index - 1);
    if (index > 0)
        tree.parent = ranks ? ranks[parent] : parent;
    for (int64_t step = 1; !(index & step) && index + step < count; step *= 2)
        tree.children[tree.child_count++] = ranks ? ranks[index + step] : (int)(index + step);
    return tree;
}

static bool share_a_node(const comm_state *state, int a, int b)
{
    return state->procs[a].node == state->procs[b].node;
}

int elect_node_leaders(comm_state *state)
{
    free(state->leaders);
    state->leaders = allocate((size_t)state->size * sizeof *state->leaders);
    state->leader_count = 0;
    for (int rank = 0; rank < state->size; rank++) {
        int leader = state->leader_count - 1;
        while (leader >= 0 && !share_a_node(state, state->leaders[leader], rank))
            leader--;
        if (leader < 0)
            state->leaders[state->leader_count++] = rank;
    }
    /* With one node, joining as one would leave the switch nothing to add. */
    if (state->leader_count == 1)
        for (; state->leader_count < state->size; state->leader_count++)
            state->leaders[state->leader_count] = state->leader_count;
    for (int leader = 0; leader < state->leader_count; leader++)
        if (state->leaders[leader] == state->rank)
            return leader;
    return NO_RANK;
}

struct tree node_tree(const comm_state *state)
{
    if (state->leader_count == state->size)
        return binomial_tree(NULL, 1, 0);
    int *ranks = allocate((size_t)state->size * sizeof *ranks), count = 0, index = 0;
    for (int rank = 0; rank < state->size; rank++) {
        if (rank == state->rank)
            index = count;
        if (share_a_node(state, rank, state->rank))
            ranks[count++] = rank;
    }
    struct tree tree = binomial_tree(ranks, count, index);
    free(ranks);
    return tree;
}

/* The state's letter from /proc, or 0. That folder may belong to another PID namespace. */
static char process_state(int pid)
{
    char text[128] = "";
    if (readlink("/proc/self", text, sizeof text - 1) < 0 || atoi(text) != getpid())
        return 0;
    snprintf(text, sizeof text, "/proc/%d/stat", pid);
    FILE *file = fopen(text, "re");
    if (!file)
        return 0;
    text[fread(text, 1, sizeof text - 1, file)] = 0;
    fclose(file);
    const char *name_end = strrchr(text, ')');
    return name_end && name_end[1] ? name_end[2] : 0;
}

enum liveness liveness_of(const comm_state *state, int rank)
{
    if (!state->procs || !share_a_node(state, rank, state->rank) || !state->procs[rank].pid)
        return PRESUMED_ALIVE;
    int pid = state->procs[rank].pid;
    char letter = process_state(pid);
    if (letter == 'Z' || (kill(pid, 0) != 0 && errno == ESRCH))
        return DEAD;
    return letter == 'T' ? STOPPED : PRESUMED_ALIVE;
}

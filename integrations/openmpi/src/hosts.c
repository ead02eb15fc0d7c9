/* Which ranks share a host, and the trees that join them. */

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "team.h"

/* Process numbers mean the same only under one kernel and in one namespace. */
struct seat own_seat(void)
{
    struct {
        char name[256], boot[64], namespace[64];
    } host = {0};
    gethostname(host.name, sizeof host.name - 1);
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    bool known = file && fgets(host.boot, sizeof host.boot, file) &&
                 readlink("/proc/self/ns/pid", host.namespace, sizeof host.namespace) > 0;
    if (file)
        fclose(file);
    /* FNV-1a. */
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t i = 0; i < sizeof host; i++)
        hash = (hash ^ ((unsigned char *)&host)[i]) * 0x100000001b3;
    return (struct seat){(int64_t)hash, known ? getpid() : 0, world_rank};
}

struct tree tree_over(const int *ranks, int count, int place)
{
    struct tree tree = {.parent = NOBODY};
    int parent = place & (place - 1);
    if (place > 0)
        tree.parent = ranks ? ranks[parent] : parent;
    for (int64_t step = 1; !(place & step) && place + step < count; step *= 2)
        tree.children[tree.child_count++] = ranks ? ranks[place + step] : (int)(place + step);
    return tree;
}

static bool share_a_host(const struct team *team, int a, int b)
{
    return team->seats[a].host == team->seats[b].host;
}

int choose_leaders(struct team *team)
{
    free(team->leaders);
    team->leaders = allocate((size_t)team->size * sizeof *team->leaders);
    team->members = 0;
    for (int rank = 0; rank < team->size; rank++) {
        int member = team->members - 1;
        while (member >= 0 && !share_a_host(team, team->leaders[member], rank))
            member--;
        if (member < 0)
            team->leaders[team->members++] = rank;
    }
    /* With one host, joining as one would leave the switch nothing to add. */
    if (team->members == 1)
        for (; team->members < team->size; team->members++)
            team->leaders[team->members] = team->members;
    for (int member = 0; member < team->members; member++)
        if (team->leaders[member] == team->rank)
            return member;
    return NOBODY;
}

struct tree host_tree(const struct team *team)
{
    if (team->members == team->size)
        return tree_over(NULL, 1, 0);
    int *ranks = allocate((size_t)team->size * sizeof *ranks), count = 0, place = 0;
    for (int rank = 0; rank < team->size; rank++) {
        if (rank == team->rank)
            place = count;
        if (share_a_host(team, rank, team->rank))
            ranks[count++] = rank;
    }
    struct tree tree = tree_over(ranks, count, place);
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

enum health health_of(const struct team *team, int rank)
{
    if (!team->seats || !share_a_host(team, rank, team->rank) || !team->seats[rank].pid)
        return PRESUMED_ALIVE;
    int pid = team->seats[rank].pid;
    char state = process_state(pid);
    if (state == 'Z' || (kill(pid, 0) != 0 && errno == ESRCH))
        return DEAD;
    return state == 'T' ? STOPPED : PRESUMED_ALIVE;
}

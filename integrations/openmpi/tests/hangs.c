/* Programs that could leave a rank waiting for the switch. Many break MPI's rules.
 * The arguments are a name, the rank that behaves oddly, and how many barriers come first. */

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD

/* The most that are offloaded, by default, with 2 or 3 nodes. */
enum { INTS = 358 };

static int rank, ranks, odd_rank, is_odd;
static int ones[4 * INTS], sums[4 * INTS];

static void expect(int value, int right)
{
    if (value != right) {
        fprintf(stderr, "rank %d has a wrong result: %d for %d\n", rank, value, right);
        MPI_Abort(WORLD, 3);
    }
}

/* Ranks wait for each other outside MPI through files in TMPDIR. */
static const char *flag_path(const char *name)
{
    static char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("TMPDIR"), name);
    return path;
}

static void raise_flag(const char *name)
{
    fclose(fopen(flag_path(name), "w"));
}

static void await_flag(const char *name)
{
    while (access(flag_path(name), F_OK))
        usleep(1000);
}

static void length(void)
{
    MPI_Allreduce(ones, sums, INTS + is_odd, MPI_INT, MPI_SUM, WORLD);
}

static void length_with_errors_returned(void)
{
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    length();
}

/* The odd rank comes back to MPI only once rank 0 has ended its call. */
static void length_without_blocking(void)
{
    MPI_Request request;
    MPI_Iallreduce(ones, sums, INTS + is_odd, MPI_INT, MPI_SUM, WORLD, &request);
    if (is_odd)
        await_flag("ended");
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (rank == 0)
        raise_flag("ended");
}

static void length_without_blocking_with_errors_returned(void)
{
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    length_without_blocking();
    /* The mpirun of Open MPI 4.1 can crash on an abort while other ranks are in MPI_Finalize. */
    MPI_Bcast(ones, 1, MPI_INT, odd_rank, WORLD);
}

/* The odd rank frees the communicator, and then waits for rank 0 to end its call. */
static void length_on_a_freed_communicator(int blocks)
{
    MPI_Comm comm;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Comm_dup(WORLD, &comm);
    if (blocks) {
        MPI_Reduce(ones, sums, INTS + is_odd, MPI_INT, MPI_SUM, 0, comm);
    } else {
        MPI_Barrier(comm);
        MPI_Iallreduce(ones, sums, INTS + is_odd, MPI_INT, MPI_SUM, comm, &request);
    }
    if (is_odd) {
        MPI_Comm_free(&comm);
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (rank == 0)
        MPI_Send(NULL, 0, MPI_INT, odd_rank, 0, WORLD);
}

static void length_of_a_reduce(void)
{
    MPI_Reduce(ones, sums, INTS + is_odd, MPI_INT, MPI_SUM, 0, WORLD);
    MPI_Barrier(WORLD);
}

static void freed_after_reduce(void)
{
    length_on_a_freed_communicator(1);
}

static void freed_after_iallreduce(void)
{
    length_on_a_freed_communicator(0);
}

static void type(void)
{
    MPI_Allreduce(MPI_IN_PLACE, sums, 1, is_odd ? MPI_LONG_DOUBLE : MPI_DOUBLE, MPI_SUM, WORLD);
}

static void keep(void *in, void *total, int *count, MPI_Datatype *type)
{
    (void)in, (void)total, (void)count, (void)type;
}

static void operation(void)
{
    MPI_Op own;
    MPI_Op_create(keep, 1, &own);
    MPI_Allreduce(ones, sums, 1, MPI_INT, is_odd ? own : MPI_SUM, WORLD);
}

static void collective(void)
{
    if (is_odd)
        MPI_Barrier(WORLD);
    else
        MPI_Allreduce(ones, sums, 4 * INTS, MPI_INT, MPI_SUM, WORLD);
}

static void never_waited_for(void)
{
    MPI_Request request;
    MPI_Iallreduce(ones, sums, 1, MPI_INT, MPI_SUM, WORLD, &request);
}

/* The rest are correct. Here ranks are late in turn, and far apart among offloaded calls and
 * others, on communicators that are freed at once. */
static void stragglers(void)
{
    for (int round = 0; round < 4; round++) {
        MPI_Comm comm;
        MPI_Request requests[2];
        MPI_Comm_dup(WORLD, &comm);
        if (round % 2)
            MPI_Barrier(comm);
        if (rank == (odd_rank + round) % ranks)
            usleep(150000);
        MPI_Iallreduce(ones, sums + INTS, INTS + 1, MPI_INT, MPI_SUM, comm, &requests[0]);
        MPI_Iallreduce(ones, sums, 1, MPI_INT, MPI_SUM, comm, &requests[1]);
        MPI_Allreduce(ones, sums + 2 * INTS + 1, INTS + 1, MPI_INT, MPI_SUM, comm);
        if (rank == (odd_rank + round + 1) % ranks)
            usleep(150000);
        MPI_Allreduce(ones, sums + 1, 1, MPI_INT, MPI_SUM, comm);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        MPI_Comm_free(&comm);
        expect(sums[0] + sums[1] + sums[INTS], 3 * ranks);
    }
}

/* The root comes only once the odd rank is past its calls, and that one then waits for it. */
static void reduce_then_wait_outside(void)
{
    enum { CALLS = 20 };
    if (rank == 0)
        await_flag("left");
    for (int i = 0; i < CALLS; i++)
        MPI_Reduce(ones, sums + i, 1, MPI_INT, MPI_SUM, 0, WORLD);
    if (is_odd) {
        raise_flag("left");
        await_flag("ended");
    } else if (rank == 0) {
        for (int i = 0; i < CALLS; i++)
            expect(sums[i], ranks);
        raise_flag("ended");
    }
}

/* The odd rank, a leaf of Open MPI's tree, starts its calls before rank 0, and comes back to MPI
 * only once that one has their results. */
static void iallreduce_then_wait_outside(void)
{
    enum { CALLS = 50 };
    MPI_Request requests[CALLS];
    if (rank == 0)
        await_flag("left");
    for (int i = 0; i < CALLS; i++)
        MPI_Iallreduce(ones, sums + i, 1, MPI_INT, MPI_SUM, WORLD, &requests[i]);
    if (is_odd) {
        raise_flag("left");
        await_flag("ended");
    }
    MPI_Waitall(CALLS, requests, MPI_STATUSES_IGNORE);
    if (rank == 0)
        raise_flag("ended");
    for (int i = 0; i < CALLS; i++)
        expect(sums[i], ranks);
}

/* The child runs without the component. */
static void spawn(char **argv)
{
    MPI_Comm between, all;
    MPI_Comm_get_parent(&between);
    int is_child = between != MPI_COMM_NULL, size;
    char *command[] = {"OMPI_MCA_coll=^wiresum", argv[0], "spawn", "0", "0", NULL};
    if (!is_child)
        MPI_Comm_spawn("env", command, 1, MPI_INFO_NULL, 0, WORLD, &between, MPI_ERRCODES_IGNORE);
    MPI_Intercomm_merge(between, is_child, &all);
    MPI_Comm_size(all, &size);
    MPI_Allreduce(ones, sums, 1, MPI_INT, MPI_SUM, all);
    expect(sums[0], size);
    MPI_Comm_free(&all);
    MPI_Comm_disconnect(&between);
}

int main(int argc, char **argv)
{
    const struct {
        const char *name;
        void (*run)(void);
    } programs[] = {
        {"length", length},
        {"length_with_errors_returned", length_with_errors_returned},
        {"length_without_blocking", length_without_blocking},
        {"length_without_blocking_with_errors_returned",
         length_without_blocking_with_errors_returned},
        {"length_of_a_reduce", length_of_a_reduce},
        {"freed_after_reduce", freed_after_reduce},
        {"freed_after_iallreduce", freed_after_iallreduce},
        {"type", type},
        {"operation", operation},
        {"collective", collective},
        {"never_waited_for", never_waited_for},
        {"stragglers", stragglers},
        {"reduce_then_wait_outside", reduce_then_wait_outside},
        {"iallreduce_then_wait_outside", iallreduce_then_wait_outside},
    };
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    odd_rank = atoi(argv[2]);
    is_odd = rank == odd_rank;
    for (int i = 0; i < 4 * INTS; i++)
        ones[i] = 1;
    for (int i = atoi(argv[3]); i > 0; i--)
        MPI_Barrier(WORLD);
    size_t i = 0, count = sizeof programs / sizeof *programs;
    while (i < count && strcmp(argv[1], programs[i].name))
        i++;
    if (i < count)
        programs[i].run();
    else if (!strcmp(argv[1], "spawn"))
        spawn(argv);
    else
        MPI_Abort(WORLD, 2);
    return MPI_Finalize();
}

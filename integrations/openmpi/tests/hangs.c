/* Programs that break MPI's rules in ways that could leave a rank waiting for the switch.
 * The arguments are a name, the rank that behaves oddly, and how many barriers come first. */

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD

/* The most that are offloaded by default. */
enum { INTS = 360 };

static int rank, ranks, odd_rank, is_odd;
static int ones[4 * INTS], sums[4 * INTS];

static void expect(int value, int right)
{
    if (value != right) {
        fprintf(stderr, "rank %d has a wrong result: %d for %d\n", rank, value, right);
        MPI_Abort(WORLD, 3);
    }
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

static void length_without_blocking(void)
{
    MPI_Request request;
    MPI_Iallreduce(ones, sums, INTS + is_odd, MPI_INT, MPI_SUM, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* The odd rank does not wait in the first call, and its second looks like the others' first. */
static void length_of_a_reduce(void)
{
    int root = (odd_rank + 1) % ranks;
    MPI_Reduce(ones, sums, INTS + is_odd, MPI_INT, MPI_SUM, root, WORLD);
    expect(sums[0], rank == root ? ranks : 0);
    ones[0] = 100;
    MPI_Allreduce(ones, sums, INTS, MPI_INT, MPI_SUM, WORLD);
    expect(sums[0], 100 * ranks);
}

static void length_on_a_freed_communicator(void)
{
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Reduce(ones, sums, INTS + is_odd, MPI_INT, MPI_SUM, (odd_rank + 1) % ranks, comm);
    MPI_Comm_free(&comm);
}

static void zero_length(void)
{
    MPI_Reduce(ones, sums, !is_odd, MPI_INT, MPI_SUM, odd_rank, WORLD);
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

static void finalize(void)
{
    if (!is_odd)
        MPI_Barrier(WORLD);
}

static void abort_(void)
{
    if (is_odd)
        MPI_Abort(WORLD, 7);
    MPI_Barrier(WORLD);
}

/* The root comes only once the others are past their calls. The last has none after it. */
static void reduce_then_send(void)
{
    for (int round = 1; round <= 3; round++) {
        for (int from = 1; is_odd && from < ranks; from++)
            MPI_Recv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, round, WORLD, MPI_STATUS_IGNORE);
        ones[0] = round;
        MPI_Reduce(ones, sums, 1, MPI_INT, MPI_SUM, odd_rank, WORLD);
        ones[0] = -1;
        if (!is_odd)
            MPI_Send(NULL, 0, MPI_INT, odd_rank, round, WORLD);
        expect(sums[0], is_odd ? round * ranks : 0);
    }
}

/* Each of two ranks is first the leaf of one communicator, and then the root of the other. */
static void crossed_reduces(void)
{
    MPI_Comm comms[2];
    MPI_Comm_dup(WORLD, &comms[0]);
    MPI_Comm_dup(WORLD, &comms[1]);
    MPI_Reduce(ones, sums, 1, MPI_INT, MPI_SUM, 1 - rank, comms[1 - rank]);
    MPI_Comm_free(&comms[1 - rank]);
    MPI_Reduce(ones, sums, 1, MPI_INT, MPI_SUM, rank, comms[rank]);
    MPI_Comm_free(&comms[rank]);
    expect(sums[0], 2);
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
    for (int round = 0; round < 8; round++) {
        MPI_Comm comm;
        MPI_Request requests[2];
        MPI_Comm_dup(WORLD, &comm);
        if (round % 2)
            MPI_Barrier(comm);
        if (rank == (odd_rank + round) % ranks)
            usleep(150000);
        MPI_Iallreduce(ones, sums + INTS, INTS + 1, MPI_INT, MPI_SUM, comm, &requests[0]);
        MPI_Iallreduce(ones, sums, 1, MPI_INT, MPI_SUM, comm, &requests[1]);
        MPI_Reduce(ones, sums + 2 * INTS + 1, INTS + 1, MPI_INT, MPI_SUM, 0, comm);
        MPI_Reduce(ones, sums + 1, 1, MPI_INT, MPI_SUM, 0, comm);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        if (round % 2 == 0)
            MPI_Barrier(comm);
        MPI_Comm_free(&comm);
        expect(sums[0] + sums[1] + sums[INTS], (rank ? 2 : 3) * ranks);
    }
}

/* After the call the others wait for the root outside MPI, through a file in TMPDIR. */
static void late_root(void)
{
    char flag[4096];
    snprintf(flag, sizeof flag, "%s/reduced", getenv("TMPDIR"));
    MPI_Allreduce(ones, sums, INTS + 1, MPI_INT, MPI_SUM, WORLD);
    if (is_odd)
        usleep(1500000);
    MPI_Reduce(ones, sums, 1, MPI_INT, MPI_SUM, odd_rank, WORLD);
    if (is_odd)
        fclose(fopen(flag, "w"));
    while (access(flag, F_OK))
        usleep(1000);
    expect(sums[0], ranks);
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
        {"length_of_a_reduce", length_of_a_reduce},
        {"length_on_a_freed_communicator", length_on_a_freed_communicator},
        {"zero_length", zero_length},
        {"type", type},
        {"operation", operation},
        {"collective", collective},
        {"finalize", finalize},
        {"abort", abort_},
        {"reduce_then_send", reduce_then_send},
        {"crossed_reduces", crossed_reduces},
        {"never_waited_for", never_waited_for},
        {"stragglers", stragglers},
        {"late_root", late_root},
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
